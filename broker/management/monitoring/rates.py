"""Rates, as the difference between the last two samples of the engine's counters.

Each change also goes into the history. A sample is skipped if nothing has happened since the one
before, so an idle broker stays idle however many queues it has.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import TypeVar

from leveret.broker.engine.node.node import Node
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.hub import Hub
from leveret.broker.management.monitoring.rate_history import Rank, RateHistory
from leveret.broker.management.monitoring.series import Series
from leveret.broker.management.pacing import paced
from leveret.broker.server.node_stats import NodeStats
from leveret.storage.sizes import NEVER

INTERVAL_S = 2.0
_OUTAGE_MS = 7000
_MOST_OUTAGES = 64
_SAMPLE_BYTES = 200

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
reported_usage = attrgetter(*USAGE)
octet_counts = attrgetter("received_bytes", "outbox.sent_bytes")
past_octets = attrgetter("past_octets.received", "past_octets.sent")


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


def depth_counts(queue: Queue) -> Counts:
    return queue.reported_count(), queue.unacked


def usage_counts(hub: Hub) -> Counts:
    return hub.node.memory.used_bytes(), hub.node.store.space.free_bytes, len(hub.connections)


def total(parts: Iterable[Sequence[N]], width: int) -> tuple[N, ...]:
    return tuple(map(sum, zip((0,) * width, *parts, strict=True)))


@cache
def _zeros(width: int) -> Counts:
    return (0,) * width


def node_traffic(node: Node) -> Counts:
    parts = [node.past_traffic, *(vhost.traffic for vhost in node.vhosts.values())]
    return total([traffic_counts(part) for part in parts], len(TRAFFIC))


class Rates:
    """Each thing's counts are sampled under the object that holds them.

    The node's traffic is under the node, its depth under its store, and its usage under its hub.
    A follower's usage is under its name.
    """

    def __init__(self, hub: Hub, followers: Callable[[], dict[str, NodeStats]] = dict) -> None:
        self.history = RateHistory(hub.node.memory)
        self.started_ms = NEVER
        """When the history begins. Like all its times, this is on the wall clock."""
        self.sampled_ms = NEVER
        self.outages: deque[tuple[int, int]] = deque(maxlen=_MOST_OUTAGES)
        """From when until when the process stood still."""
        self._hub = hub
        self._followers = followers
        self._activity: object = None
        self._usages: dict[object, Counts] = {}
        self._counts: dict[object, Counts] = {}
        self._earlier: dict[object, Counts] = {}  # Of those that changed in the last interval.
        self._elapsed_s = INTERVAL_S
        self._changed_ms: dict[object, int] = {}

    def of(self, holder: object, width: int) -> tuple[float, ...]:
        """The changes a second in each of its counts."""
        if holder not in self._earlier:
            return (0.0,) * width
        earlier = self._earlier[holder]
        changes = zip(self._counts.get(holder) or _zeros(len(earlier)), earlier, strict=True)
        return tuple((new - was) / self._elapsed_s for new, was in changes)

    def has_sampled(self, holder: object) -> bool:
        return holder in self._changed_ms

    def series_of(self, holder: object) -> Series:
        """If it has none, all that is known is that it has stood still since its last change."""
        return self.history.get(holder) or Series(*self._standing(holder))

    def reset(self) -> None:
        """Forget the past. Every rate is zero until the next sample."""
        self._earlier = {}
        self.history.clear()
        self.started_ms = self.sampled_ms

    def changed_s(self, holder: object, counts: Counts) -> float | None:
        """When its counts last changed, on the wall clock, or None if they never have."""
        if any(counts) and counts != self._counts.get(holder):
            return time.time()
        return self._changed_ms[holder] / 1000 if holder in self._changed_ms else None

    async def keep_sampling(self) -> None:
        while True:
            await self.sample(wall_ms())
            asleep_ms = wall_ms()
            await asyncio.sleep(INTERVAL_S)
            if wall_ms() - asleep_ms > _OUTAGE_MS:
                self.outages.append((asleep_ms, wall_ms()))

    async def sample(self, now_ms: int) -> None:
        node, before = self._hub.node, self._activity
        self._usages = self._read_usages(now_ms)
        work = node.scheduler.tasks_run, churn_counts(node.churn), node_traffic(node)
        self._activity = work, set(self._usages)
        if now_ms <= self.sampled_ms:  # It is the first, or the clock has been set back.
            await self._start(now_ms)
        elif self._activity != before:
            await self._sample_all(now_ms)
        else:
            self._earlier = {}
            self._sample_usage(now_ms)
        self.sampled_ms = now_ms
        node.memory.sample_bytes = _SAMPLE_BYTES * (len(self._counts) + len(self._earlier))

    async def _start(self, now_ms: int) -> None:
        """What a queue holds at the start is no change."""
        readings = paced(self._readings())
        self._counts = {holder: counts async for holder, _, counts in readings if any(counts)}
        self._changed_ms = dict.fromkeys(self._counts, now_ms)
        self.sampled_ms = now_ms
        self.outages.clear()
        self.reset()

    async def _sample_all(self, now_ms: int) -> None:
        latest, earlier, changed_ms = {}, {}, {}
        async for holder, rank, counts in paced(self._readings()):
            old = self._counts.get(holder) or _zeros(len(counts))
            if counts != old:
                earlier[holder], changed_ms[holder] = old, now_ms
                self._record(holder, rank, now_ms, counts)
            elif holder in self._changed_ms:
                changed_ms[holder] = self._changed_ms[holder]
            if any(counts):
                latest[holder] = counts if holder in earlier else old
        self._counts, self._earlier, self._changed_ms = latest, earlier, changed_ms
        self._elapsed_s = (now_ms - self.sampled_ms) / 1000
        await self.history.tidy(changed_ms, now_ms)

    def _sample_usage(self, now_ms: int) -> None:
        """Others fill the disk too, and memory is given back some time after the work."""
        for holder, counts in self._usages.items():
            if counts != self._counts.get(holder):
                self._record(holder, Rank.TOTAL, now_ms, counts)
                self._counts[holder], self._changed_ms[holder] = counts, now_ms

    def _read_usages(self, now_ms: int) -> dict[object, Counts]:
        """A follower's past begins when it joins, and what it has then is no change."""
        usages: dict[object, Counts] = {self._hub: usage_counts(self._hub)}
        for name, stats in self._followers().items():
            usages[name] = reported_usage(stats)
            if name not in self._counts:
                self._counts[name], self._changed_ms[name] = usages[name], now_ms
        return usages

    def _record(self, holder: object, rank: Rank, now_ms: int, counts: Counts) -> None:
        self.history.add(holder, rank, self._standing(holder), (self.sampled_ms, now_ms, counts))

    def _standing(self, holder: object) -> tuple[int, Counts]:
        return self._changed_ms.get(holder, self.started_ms), self._counts.get(holder, ())

    def _readings(self) -> Iterator[tuple[object, Rank, Counts]]:
        node = self._hub.node
        yield node, Rank.TOTAL, node_traffic(node)
        for holder, counts in self._usages.items():
            yield holder, Rank.TOTAL, counts
        yield node.churn, Rank.TOTAL, churn_counts(node.churn)
        depths, octets = [], defaultdict(list)
        for vhost in list(node.vhosts.values()):
            yield vhost.traffic, Rank.TOTAL, traffic_counts(vhost.traffic)
            ready = unacked = 0
            for queue in list(vhost.queues.values()):
                depth = depth_counts(queue)
                ready, unacked = ready + depth[0], unacked + depth[1]
                yield queue, Rank.RESOURCE, depth
                yield queue.traffic, Rank.RESOURCE, traffic_counts(queue.traffic)
            depths.append((ready, unacked))
            yield vhost, Rank.TOTAL, depths[-1]
            for exchange in list(vhost.exchanges.values()):
                yield exchange.traffic, Rank.RESOURCE, traffic_counts(exchange.traffic)
        yield node.store, Rank.TOTAL, total(depths, len(DEPTH))
        for vhost in node.vhosts.values():  # With the list, so that none is counted twice.
            octets[vhost].append(past_octets(vhost))
        for connection in list(self._hub.connections):
            yield connection, Rank.CLIENT, octet_counts(connection)
            if connection.session is not None:
                octets[connection.session.vhost].append(octet_counts(connection))
            for channel in connection.list_channels():
                yield channel.traffic, Rank.CLIENT, traffic_counts(channel.traffic)
        for vhost, parts in octets.items():
            yield vhost.past_octets, Rank.TOTAL, total(parts, len(OCTETS))
