"""The metrics of queues, exchanges and virtual hosts, in RabbitMQ's families."""

from collections.abc import AsyncIterator, Callable, Iterator
from operator import attrgetter

from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.monitoring.contents import Heads, oldest_age_ms
from leveret.broker.management.monitoring.exposition import Metric, Sample, one
from leveret.broker.management.monitoring.figures import consumer_capacity
from leveret.broker.management.monitoring.monitor import Monitor, queues_of
from leveret.broker.management.pacing import paced

_Rows = dict[str, tuple[str, Callable[[Queue], float]]]


def _counts(rows: dict[str, tuple[str, str]]) -> _Rows:
    return {
        f"queue_{name}_total": (about, attrgetter(f"traffic.{counter}"))
        for name, (about, counter) in rows.items()
    }


_DEPTHS: _Rows = {
    "queue_messages_ready": ("Messages ready", lambda queue: queue.reported_count()),
    "queue_messages_unacked": ("Messages unacknowledged", attrgetter("unacked")),
    "queue_messages": ("Ready and unacknowledged", lambda q: q.reported_count() + q.unacked),
}
_CONSUMERS: _Rows = {"queue_consumers": ("Consumers", lambda queue: len(queue.consumers.all))}
_CONTENTS: _Rows = {
    "queue_messages_bytes": ("Size of bodies", lambda q: q.ready_bytes() + q.unacked_bytes),
    "queue_messages_ready_bytes": ("Size of ready bodies", lambda queue: queue.ready_bytes()),
    "queue_messages_unacked_bytes": ("Size of unacknowledged bodies", attrgetter("unacked_bytes")),
    "queue_messages_retrying": ("Messages waiting for a retry", lambda q: q.retrying_count()),
}
_AGE: _Rows = {
    "queue_oldest_message_age_seconds": (
        "How long the oldest message has waited",
        lambda queue: (oldest_age_ms(queue) or 0) / 1000,
    )
}
_CAPACITY: _Rows = dict.fromkeys(
    ("queue_consumer_capacity", "queue_consumer_utilisation"),
    ("1 while its consumers keep up", consumer_capacity),
)
_DISCARDS = _counts(
    {
        "messages_expired": ("Messages that expired", "expired"),
        "messages_dropped": ("Messages pushed out by a length limit", "dropped"),
        "messages_refused": ("Publishes not taken because it was full", "refused"),
        "messages_rejected": ("Messages rejected without a requeue", "rejected"),
        "messages_delivery_limit": ("Messages past the delivery limit", "delivery_limit"),
        "messages_dead_lettered": ("Dead letters that another queue took", "dead_lettered"),
    }
) | {
    "queue_messages_deduplicated_total": (
        "Repeats dropped",
        lambda queue: queue.deduplicator.repeats if queue.deduplicator else 0,
    ),
}
_PUBLISHES = _counts({"messages_published": ("Messages enqueued", "publish")})
_DELIVERIES = _counts(
    {
        "messages_delivered_ack": ("Deliveries to consumers that ack", "deliver"),
        "messages_delivered": ("Deliveries to consumers that do not ack", "deliver_no_ack"),
        "get_ack": ("Gets to be acked", "get"),
        "get": ("Gets not to be acked", "get_no_ack"),
        "get_empty": ("Gets that found nothing", "get_empty"),
        "messages_redelivered": ("Messages redelivered", "redeliver"),
        "messages_acked": ("Messages acknowledged", "ack"),
    }
)

_SUMMED = _DEPTHS | _CONSUMERS | _CONTENTS
"""A sum of counters would fall when a queue is deleted."""
_QUEUE_FAMILIES = {
    "queue_coarse_metrics": _DEPTHS,
    "queue_consumer_count": _CONSUMERS,
    "queue_metrics": _CONSUMERS | _CONTENTS | _AGE | _CAPACITY | _DISCARDS,
    "queue_delivery_metrics": _DELIVERIES,
    "queue_exchange_metrics": _PUBLISHES,
}
_DELAYED = "exchange_messages_delayed", "Messages that are not yet due"


async def of_objects(
    monitor: Monitor, view: str, vhost_names: list[str], families: list[str]
) -> AsyncIterator[Metric]:
    """With no names or no families, all of them. Only the detailed view has families."""
    node = monitor.server.runtime.node
    names = [name for name in node.vhosts if not vhost_names or name in vhost_names]
    vhosts = [node.vhosts[name] for name in names if node.owns(name)]
    queues = queues_of(vhosts)
    exchanges = [exchange for vhost in vhosts for exchange in vhost.exchanges.values()]
    if view == "aggregated":
        yield one(*_DELAYED, sum(sample.value for sample in _delayed(exchanges)))
        for name, (about, read) in _SUMMED.items():
            yield one(name, about, sum([read(queue) async for queue in paced(queues)]))
        waiting = [queue for queue in queues if not queue.type.is_log]
        for name, (about, read) in _AGE.items():
            yield one(name, about, max([0, *[read(queue) async for queue in paced(waiting)]]))
        return
    prefix = "detailed_" if view == "detailed" else ""
    chosen = families if families and prefix else [*_QUEUE_FAMILIES, "exchange_metrics"]
    async for metric in _of_each(monitor, queues, exchanges, chosen):
        yield metric._replace(name=prefix + metric.name)
    for metric in _of_topology(vhosts, exchanges, chosen):
        yield metric


async def _of_each(
    monitor: Monitor, queues: list[Queue], exchanges: list[Exchange], families: list[str]
) -> AsyncIterator[Metric]:
    rows = {name: row for each in families for name, row in _QUEUE_FAMILIES.get(each, {}).items()}
    for name, (about, read) in rows.items():
        yield Metric(name, about, (Sample(read(queue), _labels(queue)) for queue in queues))
    if rows:
        yield Metric("queue_info", "Its type", map(_queue_info, queues))
    if "queue_metrics" in families:
        heads = Heads(monitor.server.runtime, monitor.head_timestamps)
        stamps = [(queue, await heads.timestamp(queue)) async for queue in paced(queues)]
        samples = [Sample(stamp, _labels(queue)) for queue, stamp in stamps if stamp is not None]
        yield Metric("queue_head_message_timestamp", "That of its oldest message", samples)
    if "exchange_metrics" in families:
        yield Metric(*_DELAYED, _delayed(exchanges))
        published = (Sample(each.traffic.publish, _labels(each)) for each in exchanges)
        yield Metric("exchange_messages_published_total", "Messages published to it", published)


def _of_topology(
    vhosts: list[VirtualHost], exchanges: list[Exchange], families: list[str]
) -> Iterator[Metric]:
    named = [each for each in exchanges if each.name]
    if "vhost_status" in families:
        yield Metric(
            "cluster_vhost_status",
            "1 for each virtual host",
            (Sample(1, {"vhost": v.name}) for v in vhosts),
        )
    if "exchange_names" in families:
        yield Metric(
            "cluster_exchange_name",
            "1 for each exchange",
            (Sample(1, _typed(each)) for each in named),
        )
    if "exchange_bindings" in families:
        samples = (Sample(len(each.bindings), _typed(each)) for each in named)
        yield Metric("cluster_exchange_bindings", "Bindings from it", samples)


def _labels(resource: Queue | Exchange) -> dict[str, str]:
    return {"vhost": resource.vhost.name, resource.kind: resource.name}


def _typed(exchange: Exchange) -> dict[str, str]:
    return _labels(exchange) | {"type": exchange.type_name}


def _queue_info(queue: Queue) -> Sample:
    kind = f"rabbit_{queue.type.name}_queue"
    return Sample(1, _labels(queue) | {"queue_type": kind, "membership": "leader"})


def _delayed(exchanges: list[Exchange]) -> list[Sample]:
    return [
        Sample(each.delay_queue.ready_count(), _labels(each))
        for each in exchanges
        if each.delay_queue is not None
    ]
