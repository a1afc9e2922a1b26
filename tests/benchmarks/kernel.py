"""Leveret's rate as a fraction of that of `bare-relay`, which only moves and syncs the bytes."""

from functools import partial

from benchmarks.rates import WORKLOADS, take_turns
from support.ports import free_ports

TARGETS = dict.fromkeys(("small", "realistic", "durable"))
TARGETS |= dict.fromkeys(("confirm-each", "round-trip", "large"), 0.75)


def fraction(bench, name):
    port, relay = free_ports(1), bench.client("bare-relay")
    with bench.leveret() as daemon, relay.running(port, str(daemon.home / "relay.log")):
        ports = {"Leveret": daemon.start().port, "relay": port}
        title, options = f"{name}, of the kernel's limit", WORKLOADS[name].options
        yield take_turns(bench, title, bench.load, ports, options, TARGETS[name])


CASES = {name: partial(fraction, name=name) for name in TARGETS}
