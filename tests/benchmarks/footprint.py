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
    yield Figure("start time over RabbitMQ's", ratio, "x", at_most=0.1, details=details)


def memory(bench):
    with bench.leveret() as daemon:
        idle, more = _idle_and_more_mb(bench, daemon.start())
    their_idle, their_more = _idle_and_more_mb(bench, bench.rabbitmq)
    yield Figure("resident when idle", idle, "MB", at_most=40, details={"RabbitMQ": their_idle})
    name, details = "with 1,000 connections and their queues", {"RabbitMQ": their_idle + their_more}
    yield Figure(name, idle + more, "MB", at_most=55, details=details)


def _idle_and_more_mb(bench, broker):
    time.sleep(SETTLE_S)
    idle = resident_mb(broker)
    with bench.chores.running(broker.port, "-n 1000 idle-queues"):
        time.sleep(SETTLE_S)
        return idle, resident_mb(broker) - idle


CASES = {"start": start, "memory": memory}
