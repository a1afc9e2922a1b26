"""Instructions for each message, by valgrind. Unlike a rate, that repeats on a busy machine.

It is the difference between a short run of `turns.py` and a long one, so the start cancels out.
"""

import os
import re
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.turns import WORKLOADS

_VALGRIND = ("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null")
_SHORT, _LONG = 2000, 12_000
_ALSO_NARROW = ("small", "topics", "new-topics")


def per_message(bench, name):
    usual = _per_message(bench, name)
    yield Figure(f"instructions, {name}", usual, "")
    if name in _ALSO_NARROW:
        narrow = _per_message(bench, name, "narrow")
        title, details = f"narrow permissions against .*, {name}", {"instructions": narrow}
        yield Figure(title, narrow / usual, "x", at_most=1.1, details=details)


def _per_message(bench, name, *options):
    short, long = (_count(bench, name, str(count), *options) for count in (_SHORT, _LONG))
    return (long - short) / (_LONG - _SHORT)


def _count(bench, *arguments):
    command = [*_VALGRIND, bench.program.with_name("python"), "-m", "benchmarks.turns", *arguments]
    env, tests = os.environ | {"PYTHONHASHSEED": "0"}, Path(__file__).parents[1]
    run = subprocess.run(command, env=env, cwd=tests, capture_output=True, text=True, check=True)
    return int(re.search(r"I\s+refs:\s+([\d,]+)", run.stderr)[1].replace(",", ""))


CASES = {name: partial(per_message, name=name) for name in WORKLOADS}
