"""The past of figures, spelt as RabbitMQ does: `samples`, `avg` and `avg_rate` beside a `rate`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.hub.connection import ClientConnection
from leveret.broker.hub.hub import Hub
from leveret.broker.management.monitoring import rates
from leveret.broker.management.monitoring.series import Columns, Series, between
from leveret.broker.management.pacing import paced

LENGTHS, MESSAGE_RATES, DATA_RATES, NODE_STATS = KINDS = (
    "lengths",
    "msg_rates",
    "data_rates",
    "node_stats",
)


class Span(NamedTuple):
    age_ms: int
    step_ms: int


class _Figures(NamedTuple):
    kind: str
    """Of the span that covers them."""
    places: dict[str, list[int]]
    """For each figure, those of the sampled counts that it is the sum of."""


def _figures(kind: str, counts: tuple[str, ...], **sums: tuple[str, ...]) -> _Figures:
    parts = {name: (name,) for name in counts} | sums
    return _Figures(kind, {name: list(map(counts.index, each)) for name, each in parts.items()})


_DEPTH = _figures(LENGTHS, rates.DEPTH, messages=rates.DEPTH)
_TRAFFIC = _figures(
    MESSAGE_RATES, rates.TRAFFIC, deliver_get=rates.DELIVERED, publish_in=("publish",)
)
_OCTETS = _figures(DATA_RATES, rates.OCTETS)
_USAGE = _figures(NODE_STATS, rates.USAGE)
_CHURN = _figures(NODE_STATS, rates.CHURN)


class Past:
    """For one request. Each method adds to the figures that a description has already."""

    def __init__(self, source: rates.Rates, spans: Mapping[str, Span], *, watches: bool) -> None:
        """It `watches` if the request names one thing, whose past is then kept by preference."""
        self.spans = spans
        self.covers_traffic = MESSAGE_RATES in spans
        self._rates = source
        self._watches = watches

    def of_queue(self, queue: Queue, described: Json) -> None:
        self._add(described, _DEPTH, queue)
        self._add_traffic(queue.traffic, described)

    def of_exchange(self, exchange: Exchange, described: Json) -> None:
        self._add_traffic(exchange.traffic, described)

    def of_channel(self, channel: ClientChannel, described: Json) -> None:
        self._add_traffic(channel.traffic, described)

    def of_connection(self, connection: ClientConnection, described: Json) -> None:
        self._add(described, _OCTETS, connection)

    def of_vhost(self, vhost: VirtualHost, described: Json) -> None:
        self._add(described, _DEPTH, vhost)
        self._add(described, _OCTETS, vhost.past_octets)
        self._add_traffic(vhost.traffic, described)

    def of_node(self, hub: Hub, described: Json) -> None:
        self._add(described, _USAGE, hub)
        self._add(described, _CHURN, hub.node.churn)

    def of_follower(self, name: str, described: Json) -> None:
        if self._rates.has_sampled(name):
            self._add(described, _USAGE, name)

    async def of_overview(self, node: Node, only: list[VirtualHost] | None, stats: Json) -> None:
        self._add(stats["churn_rates"], _CHURN, node.churn)
        if only is None:
            self._add(stats["queue_totals"], _DEPTH, node.store)
            self._add(stats["message_stats"], _TRAFFIC, node)
        else:
            await self._add_sum(stats["queue_totals"], _DEPTH, only)
            await self._add_sum(stats["message_stats"], _TRAFFIC, [each.traffic for each in only])

    def _add_traffic(self, traffic: Traffic, described: Json) -> None:
        self._add(described.get("message_stats", {}), _TRAFFIC, traffic)

    def _add(self, described: Json, figures: _Figures, holder: object) -> None:
        if figures.kind in self.spans and described:
            if self._watches:
                self._rates.history.watch(holder)
            series = self._rates.series_of(holder)
            samples = _Samples(self._rates, figures, self.spans[figures.kind], series.since_ms())
            samples.include(series)
            samples.describe(described)

    async def _add_sum(self, described: Json, figures: _Figures, holders: Iterable[object]) -> None:
        if figures.kind in self.spans:
            parts = [self._rates.series_of(holder) async for holder in paced(holders)]
            since_ms = max((series.since_ms() for series in parts), default=0)
            samples = _Samples(self._rates, figures, self.spans[figures.kind], since_ms)
            async for series in paced(parts):
                samples.include(series)
            samples.describe(described)


class _Samples:
    """The sums of some series over a span, newest first."""

    def __init__(self, source: rates.Rates, figures: _Figures, span: Span, since_ms: int) -> None:
        """A time of which nothing is known has no sample, and the first that is known has one."""
        self._figures = figures
        self._now_ms = rates.wall_ms()
        self._sampled_ms = min(source.sampled_ms, self._now_ms - 1)
        self._columns: Columns = {}
        since_ms = min(max(since_ms, source.started_ms), self._now_ms)
        # As in RabbitMQ, the newest length is that of now, and the newest count a whole step's.
        ahead_ms = span.step_ms - 1 if figures.kind == LENGTHS else 0
        last_ms = (self._now_ms + ahead_ms) // span.step_ms * span.step_ms
        steps = range(last_ms, last_ms - span.age_ms - 1, -span.step_ms)
        self._times = [each for each in steps if each > since_ms]
        if len(self._times) < len(steps):
            self._times.append(since_ms)
        for start_ms, end_ms in source.outages:
            if end_ms > steps[-1]:
                known = [each for each in self._times if not start_ms < each < end_ms]
                self._times = known or [end_ms]

    def include(self, series: Series) -> None:
        for place, values in series.at([*self._times, self._sampled_ms]).items():
            sums = self._columns.get(place)
            self._columns[place] = values if sums is None else _added([sums, values])

    def describe(self, described: Json) -> None:
        zeros = [0] * (len(self._times) + 1)
        for name, places in self._figures.places.items():
            if f"{name}_details" in described:
                *values, sampled = _added([self._columns.get(place, zeros) for place in places])
                samples = [
                    (time_ms, self._up_to_date(time_ms, value, sampled, described[name]))
                    for time_ms, value in zip(self._times, values, strict=True)
                ]
                described[f"{name}_details"] |= _details(samples)

    def _up_to_date(self, time_ms: int, value: int, sampled: int, current: int) -> int:
        """Since the last sample, a count has moved on to its current value."""
        if time_ms <= self._sampled_ms:
            return value
        done = (time_ms - self._sampled_ms) / (self._now_ms - self._sampled_ms)
        return between(sampled, current, min(1, done))


def _added(columns: list[list[int]]) -> list[int]:
    return columns[0] if len(columns) == 1 else list(map(sum, zip(*columns, strict=True)))


def _details(samples: list[tuple[int, int]]) -> Json:
    (last_ms, last), (first_ms, first) = samples[0], samples[-1]
    return {
        "samples": [{"sample": value, "timestamp": time_ms} for time_ms, value in samples],
        "avg": sum(value for _, value in samples) / len(samples),
        "avg_rate": (last - first) * 1000 / max(1, last_ms - first_ms),
    }
