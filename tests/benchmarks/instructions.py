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


def per_message(bench, name):
    short, long = (_count(bench, name, count) for count in (_SHORT, _LONG))
    yield Figure(f"instructions, {name}", (long - short) / (_LONG - _SHORT), "")


def _count(bench, name, count):
    command = [
        *_VALGRIND,
        bench.program.with_name("python"),
        "-m",
        "benchmarks.turns",
        name,
        str(count),
    ]
    env, tests = os.environ | {"PYTHONHASHSEED": "0"}, Path(__file__).parents[1]
    run = subprocess.run(command, env=env, cwd=tests, capture_output=True, text=True, check=True)
    return int(re.search(r"I\s+refs:\s+([\d,]+)", run.stderr)[1].replace(",", ""))


CASES = {name: partial(per_message, name=name) for name in WORKLOADS}
