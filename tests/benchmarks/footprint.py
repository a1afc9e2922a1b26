"""Start time and memory."""

import time
from statistics import median

from benchmarks.bench import new_rabbitmq, resident_mb, seconds_to_serve
from benchmarks.figures import Figure

SETTLE_S = 2


def start(bench):
    ours = []
    for _ in range(bench.rounds):
        with bench.leveret() as daemon:
            ours.append(seconds_to_serve(daemon))
    with new_rabbitmq() as node:
        theirs = seconds_to_serve(node)
    details = {"Leveret s": median(ours), "RabbitMQ s": theirs}
    ratio = median(ours) / theirs
    yield Figure("start time over RabbitMQ's", ratio, "x", at_most=0.15, details=details)


def memory(bench):
    with bench.leveret() as daemon:
        idle, more = _idle_and_more_mb(bench, daemon.start())
    their_idle, their_more = _idle_and_more_mb(bench, bench.rabbitmq)
    yield Figure("resident when idle", idle, "MB", at_most=60, details={"RabbitMQ": their_idle})
    name = "more for 1,000 connections with a queue each"
    yield Figure(name, more, "MB", at_most=30, details={"RabbitMQ": their_more})


def _idle_and_more_mb(bench, broker):
    time.sleep(SETTLE_S)
    idle = resident_mb(broker)
    with bench.chores.running(broker.port, "-n 1000 idle-queues"):
        time.sleep(SETTLE_S)
        return idle, resident_mb(broker) - idle


CASES = {"start": start, "memory": memory}
