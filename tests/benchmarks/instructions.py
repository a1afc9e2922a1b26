"""Instructions for each message, by valgrind. Unlike a rate, that repeats on a busy machine.

It is the difference between a short run and a long one, so the start and the stop cancel out. On a
slow machine, set AMQP_TIMEOUT to give the start more seconds.
"""

import re
from functools import partial

from benchmarks.bench import scratch
from benchmarks.figures import Figure
from benchmarks.rates import MESSAGE_WORKLOADS
from support.daemon import Daemon

# name: messages in the short run
_COUNTS = {"small": 40_000, "realistic": 20_000, "durable": 20_000, "round-trip": 2000}
_VALGRIND = ("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null")


def per_message(bench, name):
    count, options = _COUNTS[name], MESSAGE_WORKLOADS[name][0]
    short, long = (_count(bench, f"-n {each} {options}") for each in (count, 4 * count))
    yield Figure(f"instructions, {name}", (long - short) / (3 * count), "a message")


def _count(bench, options):
    with scratch() as home:
        env = {"PYTHONHASHSEED": "0"}
        daemon = Daemon(home, program=bench.program, wrapper=_VALGRIND, env=env).start()
        try:
            bench.load.run(daemon.port, options)
        finally:
            daemon.stop()
        return int(re.search(r"I\s+refs:\s+([\d,]+)", daemon.log)[1].replace(",", ""))


CASES = {name: partial(per_message, name=name) for name in _COUNTS}
