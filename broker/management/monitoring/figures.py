"""Counts and their rates, spelt as RabbitMQ does: `ack`, and `ack_details.rate` beside it."""

from collections.abc import Iterable, Sequence
from operator import itemgetter

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.monitoring.rates import (
    ANSWERS,
    DELIVERED,
    DEPTH,
    OUTGOING,
    TRAFFIC,
    Rates,
    depth_counts,
    traffic_counts,
)
from leveret.broker.management.pacing import paced

QUEUE_STATS = ("publish", *OUTGOING, "deliver_get")
CLIENT_STATS = (*QUEUE_STATS, *ANSWERS)
_DELIVERIES = itemgetter(*map(TRAFFIC.index, DELIVERED))


def figures(names: Iterable[str], counts: Iterable[float], rates: Iterable[float]) -> Json:
    described: Json = {}
    for name, count, rate in zip(names, counts, rates, strict=True):
        described[name] = count
        described[f"{name}_details"] = {"rate": round(rate, 1)}
    return described


def traffic_figures(counts: Sequence[float], rates: Sequence[float]) -> Json:
    return figures(
        (*TRAFFIC, "deliver_get"),
        (*counts, sum(_DELIVERIES(counts))),
        (*rates, sum(_DELIVERIES(rates))),
    )


def message_stats(rates: Rates, traffic: Traffic, names: Iterable[str]) -> Json:
    """As in RabbitMQ, there is no such key until there has been a message."""
    counts = traffic_counts(traffic)
    if not any(counts):
        return {}
    stats = traffic_figures(counts, rates.of(traffic, len(TRAFFIC)))
    return {"message_stats": {key: stats[key] for n in names for key in (n, f"{n}_details")}}


def depth_figures(counts: Sequence[float], rates: Sequence[float]) -> Json:
    return figures((*DEPTH, "messages"), (*counts, sum(counts)), (*rates, sum(rates)))


async def depth_of(vhost: VirtualHost) -> tuple[int, int]:
    ready = unacked = 0
    async for queue in paced(list(vhost.queues.values())):
        counts = depth_counts(queue)
        ready, unacked = ready + counts[0], unacked + counts[1]
    return ready, unacked
