"""Counts and their rates, spelt as RabbitMQ does: `ack`, and `ack_details.rate` beside it."""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from operator import itemgetter

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.monitoring.rates import (
    ANSWERS,
    CHURN,
    DELIVERED,
    DEPTH,
    DISCARDS,
    INTERVAL_S,
    OUTGOING,
    TRAFFIC,
    Rates,
    churn_counts,
    depth_counts,
    traffic_counts,
)
from leveret.broker.management.pacing import paced

_IN_AND_OUT = ("publish", *OUTGOING, "deliver_get")
QUEUE_STATS = (*_IN_AND_OUT, *DISCARDS)
CHANNEL_STATS = (*_IN_AND_OUT, *ANSWERS)
VHOST_STATS = (*CHANNEL_STATS, *DISCARDS)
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


def message_stats(
    rates: Rates, traffic: Traffic, names: Iterable[str], *, even_if_none: bool = False
) -> Json:
    """As in RabbitMQ, there is no such key until there has been a message."""
    counts = traffic_counts(traffic)
    if not (even_if_none or any(counts)):
        return {}
    stats = traffic_figures(counts, rates.of(traffic, len(TRAFFIC)))
    return {"message_stats": {key: stats[key] for n in names for key in (n, f"{n}_details")}}


def by_partner(*names: str) -> Json:
    """RabbitMQ fills these lists only if `rates_mode` is `detailed`, which it never is here."""
    return {name: [] for name in names}


def idle_since(rates: Rates, traffic: Traffic, since_ms: int) -> Json:
    """There is no such key while messages are passing."""
    used_s = rates.changed_s(traffic, traffic_counts(traffic)) or since_ms / 1000
    if time.time() - used_s <= 2 * INTERVAL_S:
        return {}
    return {"idle_since": datetime.fromtimestamp(used_s, UTC).isoformat("T", "milliseconds")}


def churn_figures(rates: Rates, node: Node) -> Json:
    return figures(CHURN, churn_counts(node.churn), rates.of(node.churn, len(CHURN)))


def consumer_capacity(queue: Queue) -> float:
    """1 if its consumers keep up just now. 0 if it has none, or messages wait for their room."""
    consumers = queue.consumers
    return float(bool(consumers.all) and (consumers.any_awake() or not queue.ready_count()))


def depth_figures(counts: Sequence[float], rates: Sequence[float]) -> Json:
    return figures((*DEPTH, "messages"), (*counts, sum(counts)), (*rates, sum(rates)))


async def depth_of(vhost: VirtualHost) -> tuple[int, int]:
    ready = unacked = 0
    async for queue in paced(list(vhost.queues.values())):
        counts = depth_counts(queue)
        ready, unacked = ready + counts[0], unacked + counts[1]
    return ready, unacked
