"""How long after it was due a message arrives, at a fixed rate that both brokers can keep up.

A publisher that falls behind does not skip, so a pause counts against every message that it delays.
"""

from functools import partial

from benchmarks.figures import Figure
from benchmarks.rates import WORKLOADS

RATE = 5000
PERCENTILES = ("p50", "p99", "p99.9")


def percentiles(bench, name):
    options = f"{WORKLOADS[name].options} -R {RATE}"
    count = round(RATE * bench.seconds * bench.rounds * 2)
    with bench.leveret() as daemon:
        reports = []
        for broker in daemon.start(), bench.rabbitmq:
            bench.load.run(broker.port, f"{options} -n {RATE}")
            reports.append(bench.load.run(broker.port, f"{options} -n {count}"))
    for percentile in PERCENTILES:
        ours, theirs = (report[f"{percentile}_us"] for report in reports)
        title = f"{name} at {RATE:,} a second, {percentile}"
        yield Figure(title, ours, "µs", at_most=theirs, details={"RabbitMQ": theirs})


CASES = {name: partial(percentiles, name=name) for name in ("realistic", "durable")}
