"""Rates, as the difference between the last two samples of the engine's counters.

A sample is skipped if nothing has happened since the one before, so an idle broker stays idle
however many queues it has.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from leveret.broker.engine.node.node import Node
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.hub import Hub
from leveret.broker.management.pacing import paced

INTERVAL_S = 2.0

N = TypeVar("N", int, float)
Counts = tuple[int, ...]

DELIVERED = ("deliver", "deliver_no_ack", "get", "get_no_ack")
OUTGOING = (*DELIVERED, "get_empty", "redeliver", "ack")
ANSWERS = ("confirm", "return_unroutable", "drop_unroutable")
DISCARDS = ("expired", "dropped", "refused", "rejected", "delivery_limit", "dead_lettered")
TRAFFIC = ("publish", "publish_out", "publish_confirmed", *ANSWERS, *OUTGOING, *DISCARDS)
CHURN = (
    "connection_created",
    "connection_closed",
    "channel_created",
    "channel_closed",
    "queue_declared",
    "queue_created",
    "queue_deleted",
)
DEPTH = ("messages_ready", "messages_unacknowledged")
OCTETS = ("recv_oct", "send_oct")
USAGE = ("mem_used", "disk_free", "sockets_used")

traffic_counts = attrgetter(*TRAFFIC)
churn_counts = attrgetter(*CHURN)
octet_counts = attrgetter("received_bytes", "outbox.sent_bytes")


def depth_counts(queue: Queue) -> Counts:
    return queue.reported_count(), queue.unacked


def usage_counts(hub: Hub) -> Counts:
    return hub.node.memory.used_bytes(), hub.node.store.space.free_bytes, len(hub.connections)


def total(parts: Iterable[Sequence[N]], width: int) -> tuple[N, ...]:
    return tuple(map(sum, zip((0,) * width, *parts, strict=True)))


def node_traffic(node: Node) -> Counts:
    parts = [node.past_traffic, *(vhost.traffic for vhost in node.vhosts.values())]
    return total([traffic_counts(part) for part in parts], len(TRAFFIC))


class Rates:
    """Each thing's counts are sampled under the object that holds them."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._counts: dict[object, Counts] = {}
        self._rates: dict[object, tuple[float, ...]] = {}
        self._changed_s: dict[object, float] = {}

    def of(self, holder: object, width: int) -> tuple[float, ...]:
        """The changes a second in each of its counts."""
        return self._rates.get(holder) or (0.0,) * width

    def reset(self) -> None:
        """Every rate is zero until the next sample."""
        self._rates = {}

    def changed_s(self, holder: object, counts: Counts) -> float | None:
        """When its counts last changed, on the wall clock, or None if they never have."""
        if any(counts) and counts != self._counts.get(holder):
            return time.time()
        return self._changed_s.get(holder)

    async def keep_sampling(self) -> None:
        node = self._hub.node
        activity, sampled_s = None, time.monotonic()
        while True:
            before, before_s = activity, sampled_s
            activity = node.scheduler.tasks_run, churn_counts(node.churn), node_traffic(node)
            sampled_s = time.monotonic()
            if activity != before:
                await self._sample(sampled_s - before_s)
            if activity == before or before is None:
                self.reset()
            await asyncio.sleep(INTERVAL_S)

    async def _sample(self, elapsed_s: float) -> None:
        latest, rates, changed_s, now_s = {}, {}, {}, time.time()
        async for holder, counts in paced(self._readings()):
            old = self._counts.get(holder) or (0,) * len(counts)
            if counts != old:
                changes = zip(counts, old, strict=True)
                rates[holder] = tuple((new - was) / (elapsed_s or 1) for new, was in changes)
            if any(counts):
                latest[holder] = counts
                changed_s[holder] = now_s if counts != old else self._changed_s[holder]
        self._counts, self._rates, self._changed_s = latest, rates, changed_s

    def _readings(self) -> Iterator[tuple[object, Counts]]:
        node = self._hub.node
        yield node, node_traffic(node)
        yield self._hub, usage_counts(self._hub)
        yield node.churn, churn_counts(node.churn)
        for vhost in list(node.vhosts.values()):
            yield vhost.traffic, traffic_counts(vhost.traffic)
            ready = unacked = 0
            for queue in list(vhost.queues.values()):
                depth = depth_counts(queue)
                ready, unacked = ready + depth[0], unacked + depth[1]
                yield queue, depth
                yield queue.traffic, traffic_counts(queue.traffic)
            yield vhost, (ready, unacked)
            for exchange in list(vhost.exchanges.values()):
                yield exchange.traffic, traffic_counts(exchange.traffic)
        for connection in list(self._hub.connections):
            yield connection, octet_counts(connection)
            for channel in connection.list_channels():
                yield channel.traffic, traffic_counts(channel.traffic)
