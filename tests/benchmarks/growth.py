"""What ten times as much of something costs, and what a busy or an idle broker is like."""

import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.bench import cpu_seconds
from benchmarks.figures import Figure
from benchmarks.rates import warm_up

FEW, MANY = 1_000, 10_000
TRAFFIC = "-s 256"
ACKED = "-a 1000"
# name: the options of amqp-load that make a number of them. Idle connections have another client.
THINGS = {
    "queues": ACKED + " -q {}",
    "bindings": ACKED + " -t 100000 -b {}",
    "connections": ACKED,
    "consumers": ACKED + " -C {}",
    "unacked": "-a 20000 -u {}",
}
MOST_COST_RATIO = 1.2
MOST_CREATION_RATIO = 2
"""For each one created. Linear time makes that 1, and quadratic time 10."""
IDLE_S = 5


def tenfold(bench, thing):
    with bench.leveret() as daemon:
        count = warm_up(bench.load, daemon.start().port, f"{TRAFFIC} {ACKED}", bench.seconds / 2)
    rounds = [[_run(bench, thing, n, count) for n in (FEW, MANY)] for _ in range(bench.rounds)]

    few, many = (median(run[side]["broker_cpu_us"] for run in rounds) for side in (0, 1))
    details = {f"µs with {FEW:,}": few, f"µs with {MANY:,}": many}
    name = f"{thing}: CPU per message"
    yield Figure(name, many / few, "x", at_most=MOST_COST_RATIO, details=details)

    few, many = (1000 * median(run[side]["setup_s"] for run in rounds) for side in (0, 1))
    details = {f"ms for {FEW:,}": few, f"ms for {MANY:,}": many}
    ratio = (many / MANY) / (few / FEW)
    name = f"{thing}: time to create each"
    yield Figure(name, ratio, "x", at_most=MOST_CREATION_RATIO, details=details)


def _run(bench, thing, amount, count):
    with bench.leveret() as daemon, ExitStack() as idlers:
        port = daemon.start().port
        created = {}
        if thing == "connections":
            idle = idlers.enter_context(bench.chores.running(port, f"-n {amount} idle"))
            created["setup_s"] = idle.report["setup_s"]
        options = f"{TRAFFIC} {THINGS[thing].format(amount)} -n {count} -B {daemon.pid}"
        return bench.load.run(port, options) | created


def neighbour(bench):
    """A quiet client's round trip while another publishes as fast as it can."""
    for name, options in {
        "small messages": "-s 16",
        "durable messages": "-s 1024 -p -a 1000 -d -c 1000",
        "a growing backlog": "-s 256 -m fill",
    }.items():
        with bench.leveret() as daemon:
            count = warm_up(bench.load, daemon.start().port, options, 2 * bench.seconds)
            with bench.chores.running(daemon.port, "probe") as probe:
                bench.load.run(daemon.port, f"-n {count} {options}")
        p99 = probe.report.pop("p99_ms")
        yield Figure(
            f"quiet client's p99 beside {name}", p99, "ms", at_most=10, details=probe.report
        )


def idle(bench):
    with bench.leveret() as daemon, bench.chores.running(daemon.start().port, "-n 100 idle-queues"):
        before = cpu_seconds(daemon)
        time.sleep(IDLE_S)
        percent = 100 * (cpu_seconds(daemon) - before) / IDLE_S
    # The kernel counts in ticks of 10 ms, so less than this cannot be told from nothing.
    yield Figure("CPU when idle, with 100 connections", percent, "%", at_most=0.5)


CASES = {thing: partial(tenfold, thing=thing) for thing in THINGS}
CASES |= {"neighbour": neighbour, "idle-cpu": idle}
