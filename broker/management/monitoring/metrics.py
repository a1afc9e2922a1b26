"""Prometheus's text format, under RabbitMQ's metric names.

It is written here, and not by prometheus-client, so that a scrape of many queues goes in slices.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.links.link import Link, LinkState
from leveret.broker.management.monitoring.monitor import Monitor
from leveret.broker.management.monitoring.node import describe_node
from leveret.broker.management.monitoring.rates import DELIVERED, TRAFFIC, node_traffic
from leveret.broker.management.pacing import paced
from leveret.broker.server.runtime import PLATFORM
from leveret.broker.server.server import Member

PATHS = ("/metrics", "/metrics/per-object", "/metrics/detailed")

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_LINES_PER_CHUNK = 1000


class Sample(NamedTuple):
    value: float
    labels: dict[str, str] = {}  # noqa: RUF012
    suffix: str = ""


class Metric(NamedTuple):
    name: str
    """Without `rabbitmq_`. One that ends in `_total` is a counter."""
    about: str
    samples: Iterable[Sample]
    kind: str = "gauge"


_OF_THE_NODE = {
    # Dashboards compare this with the limit, so it is the alarm's figure, as it is in RabbitMQ.
    "process_resident_memory_bytes": ("mem_used", "Memory that counts towards the limit"),
    "process_rss_bytes": ("mem_resident", "The resident size of the whole process"),
    "resident_memory_limit_bytes": ("mem_limit", "Memory above which publishers are blocked"),
    "disk_space_available_bytes": ("disk_free", "Free disk space"),
    "disk_space_available_limit_bytes": ("disk_free_limit", "Free space that must remain"),
    "process_open_fds": ("fd_used", "Open file descriptors"),
    "process_max_fds": ("fd_total", "The limit on file descriptors"),
    "process_open_tcp_sockets": ("sockets_used", "Open AMQP sockets"),
    "process_max_tcp_sockets": ("sockets_total", "The limit on AMQP sockets"),
    "alarms_memory_used_watermark": ("mem_alarm", "1 during a memory alarm"),
    "alarms_free_disk_space_watermark": ("disk_free_alarm", "1 during a disk alarm"),
}
_CHURN = {
    "connections_opened": "connection_created",
    "connections_closed": "connection_closed",
    "channels_opened": "channel_created",
    "channels_closed": "channel_closed",
    "queues_declared": "queue_declared",
    "queues_created": "queue_created",
    "queues_deleted": "queue_deleted",
}
_MESSAGES = {
    "received": ("Messages published", "publish"),
    "received_confirm": ("Messages published in confirm mode", "publish_confirmed"),
    "routed": ("Messages routed, once for each queue", "publish_out"),
    "confirmed": ("Messages confirmed", "confirm"),
    "unroutable_dropped": ("Unroutable messages dropped", "drop_unroutable"),
    "unroutable_returned": ("Unroutable messages returned", "return_unroutable"),
    "delivered": ("Messages delivered", *DELIVERED),
    "delivered_consume_manual_ack": ("Deliveries to consumers that ack", "deliver"),
    "delivered_consume_auto_ack": ("Deliveries to consumers that do not ack", "deliver_no_ack"),
    "delivered_get_manual_ack": ("Gets to be acked", "get"),
    "delivered_get_auto_ack": ("Gets not to be acked", "get_no_ack"),
    "redelivered": ("Messages redelivered", "redeliver"),
    "acknowledged": ("Messages acknowledged", "ack"),
    "get_empty": ("Gets that found nothing", "get_empty"),
}
_OF_QUEUES: dict[str, tuple[str, Callable[[Queue], int]]] = {
    "queue_messages_ready": ("Messages ready", lambda queue: queue.reported_count()),
    "queue_messages_unacked": ("Messages unacknowledged", attrgetter("unacked")),
    "queue_messages": ("Ready and unacknowledged", lambda q: q.reported_count() + q.unacked),
    "queue_messages_ready_bytes": ("Size of ready bodies", lambda queue: queue.ready_bytes()),
    "queue_messages_unacked_bytes": ("Size of unacknowledged bodies", attrgetter("unacked_bytes")),
    "queue_messages_retrying": ("Messages waiting for a retry", lambda q: q.retrying_count()),
    "queue_consumers": ("Consumers", lambda queue: len(queue.consumers.all)),
}
# Summed, these would fall when a queue is deleted.
_OF_EACH_QUEUE: dict[str, tuple[str, Callable[[Queue], int]]] = {
    "queue_messages_published_total": ("Messages enqueued", attrgetter("traffic.publish")),
    "queue_messages_acked_total": ("Messages acknowledged", attrgetter("traffic.ack")),
    "queue_messages_deduplicated_total": (
        "Repeats dropped",
        lambda queue: queue.deduplicator.repeats if queue.deduplicator else 0,
    ),
}
_OF_MEMBERS = {
    "cluster_node_leader": ("is_leader", "1 for the leader, and 0 for a follower"),
    "cluster_node_connected": ("is_connected", "1 if it leads, or is linked to the leader"),
    "cluster_node_in_sync": ("is_in_sync", "1 if confirms wait for it, and it may be elected"),
    "cluster_node_lag_bytes": ("lag_bytes", "Bytes of the leader's log that it has yet to sync"),
}
_DELAYED = "exchange_messages_delayed", "Messages that are not yet due"
_OF_LINKS: dict[str, tuple[str, Callable[[Link], int]]] = {
    "link_up": ("1 while a link is connected", lambda link: int(link.state is LinkState.RUNNING)),
    "link_held_up": (
        "1 while its destination takes nothing",
        lambda link: int(bool(link.relay.hindrance)),
    ),
    "link_messages_pending": ("Messages that await a confirm", attrgetter("pending")),
    "link_messages_forwarded_total": ("Messages forwarded", attrgetter("relay.forwarded")),
    "link_failures_total": ("Connections that were lost or not made", attrgetter("failures")),
}


def _one(name: str, about: str, value: float) -> Metric:
    return Metric(name, about, [Sample(value)])


def _node(monitor: Monitor) -> Iterator[Metric]:
    versions = {"rabbitmq_version": RABBITMQ_VERSION, "erlang_version": PLATFORM}
    yield Metric("build_info", "Versions", [Sample(1, versions | {"leveret_version": __version__})])
    described = describe_node(monitor)
    yield _one("erlang_uptime_seconds", "Time since the start", described["uptime"] / 1000)
    for name, (field, about) in _OF_THE_NODE.items():
        yield _one(name, about, int(described[field]))


def _clients(monitor: Monitor) -> Iterator[Metric]:
    hub = monitor.server.runtime.hub
    channels = [channel for each in hub.connections for channel in each.list_channels()]
    consumers = sum(len(channel.deliveries.consumers) for channel in channels)
    publishers = sum(channel.traffic.publish > 0 for channel in channels)
    yield _one("connections", "Open connections", len(hub.connections))
    yield _one("channels", "Open channels", len(channels))
    yield _one("consumers", "Consumers", consumers)
    yield _one("global_consumers", "Consumers", consumers)
    yield _one("global_publishers", "Open channels that have published", publishers)
    yield _one("queues", "Queues", sum(len(vhost.queues) for vhost in hub.node.vhosts.values()))
    for name, field in _CHURN.items():
        about = name.replace("_", " ").capitalize()
        yield _one(f"{name}_total", about, getattr(hub.node.churn, field))


def _messages(monitor: Monitor) -> Iterator[Metric]:
    node = monitor.server.runtime.node
    counts = dict(zip(TRAFFIC, node_traffic(node), strict=True))
    for name, (about, *fields) in _MESSAGES.items():
        yield _one(f"global_messages_{name}_total", about, sum(counts[each] for each in fields))
    sizes = node.body_sizes
    within = accumulate(bucket.count for bucket in sizes.buckets)
    bounds = {str(b.limit_bytes): count for b, count in zip(sizes.buckets, within, strict=True)}
    samples = [
        Sample(n, {"le": le}, "_bucket") for le, n in (bounds | {"+Inf": sizes.count}).items()
    ]
    samples += [Sample(sizes.count, suffix="_count"), Sample(sizes.total_bytes, suffix="_sum")]
    yield Metric("message_size_bytes", "Sizes of published bodies", samples, "histogram")


def _links(monitor: Monitor) -> Iterator[Metric]:
    links = list(monitor.links)
    if links:
        for name, (about, read) in _OF_LINKS.items():
            yield Metric(name, about, [Sample(read(link), link.labels()) for link in links])
        errors = [link.labels() | {"error": link.last_error} for link in links if link.last_error]
        yield Metric("link_last_error_info", "Its last error", [Sample(1, e) for e in errors])


def _of_members(members: list[Member]) -> Iterator[Metric]:
    for name, (field, about) in _OF_MEMBERS.items() if members else ():
        samples = [Sample(int(getattr(each, field)), {"node": each.name}) for each in members]
        yield Metric(name, about, samples)


SOURCES: list[Callable[[Monitor], Iterable[Metric]]] = [
    _node,
    lambda monitor: _of_members(monitor.members()),
    _clients,
    _messages,
    _links,
]


def of_broker(monitor: Monitor, path: str, vhosts: list[str]) -> AsyncIterator[bytes]:
    view = path.removeprefix("/metrics").strip("/") or "aggregated"
    return _text(_gather(monitor, view, vhosts))


def of_follower(member: Member) -> AsyncIterator[bytes]:
    return _text(paced(_of_members([member])))


async def _gather(monitor: Monitor, view: str, vhosts: list[str]) -> AsyncIterator[Metric]:
    identity = {
        "rabbitmq_node": monitor.node_name,
        "rabbitmq_cluster": monitor.server.runtime.hub.cluster_name(),
        "rabbitmq_endpoint": view,
    }
    yield Metric("identity_info", "The node and its cluster", [Sample(1, identity)])
    for source in SOURCES if view != "detailed" else []:
        for metric in source(monitor):
            yield metric
    known = monitor.server.runtime.node.vhosts
    chosen = [vhost for name, vhost in known.items() if not vhosts or name in vhosts]
    queues = [queue for vhost in chosen for queue in vhost.queues.values()]
    delayed = [
        Sample(each.delay_queue.ready_count(), {"vhost": vhost.name, "exchange": each.name})
        for vhost in chosen
        for each in vhost.exchanges.values()
        if each.delay_queue is not None
    ]
    if view == "aggregated":
        yield _one(*_DELAYED, sum(sample.value for sample in delayed))
        for name, (about, read) in _OF_QUEUES.items():
            yield _one(name, about, sum([read(queue) async for queue in paced(queues)]))
        return
    prefix = "detailed_" if view == "detailed" else ""
    yield Metric(prefix + _DELAYED[0], _DELAYED[1], delayed)
    for name, (about, read) in (_OF_QUEUES | _OF_EACH_QUEUE).items():
        samples = (Sample(read(q), {"vhost": q.vhost.name, "queue": q.name}) for q in queues)
        yield Metric(prefix + name, about, samples)


async def _text(metrics: AsyncIterator[Metric]) -> AsyncIterator[bytes]:
    lines = []
    async for metric in metrics:
        name = f"rabbitmq_{metric.name}"
        kind = "counter" if name.endswith("_total") else metric.kind
        lines += [f"# HELP {name} {metric.about}\n", f"# TYPE {name} {kind}\n"]
        async for value, labels, suffix in paced(metric.samples):
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
            lines.append(f"{name}{suffix}{pairs and '{' + pairs + '}'} {value}\n")
            if len(lines) >= _LINES_PER_CHUNK:
                yield _encode(lines)
                lines = []
    yield _encode(lines)


def _encode(lines: list[str]) -> bytes:
    """A name that is not UTF-8 stays distinct, or Prometheus would find duplicate series."""
    text = "".join(lines)
    return _STRAY_BYTE.sub(lambda match: rf"\\x{ord(match[0]) & 0xFF:02x}", text).encode()
