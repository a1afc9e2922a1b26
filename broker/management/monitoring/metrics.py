"""The metrics of the node as a whole, under RabbitMQ's names."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import accumulate
from operator import attrgetter

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.auth.attempts import Tally
from leveret.broker.engine.node.audit_log import CATEGORIES
from leveret.broker.links.link import Link, LinkState
from leveret.broker.management.monitoring.certificates import certificate_metrics
from leveret.broker.management.monitoring.exposition import Metric, Sample, exposition, one
from leveret.broker.management.monitoring.monitor import Monitor
from leveret.broker.management.monitoring.mqtt import mqtt_metrics
from leveret.broker.management.monitoring.node import own_stats
from leveret.broker.management.monitoring.object_metrics import of_objects
from leveret.broker.management.monitoring.rates import DELIVERED, TRAFFIC, node_traffic
from leveret.broker.management.pacing import paced
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.runtime import PLATFORM
from leveret.broker.server.server import Member

PATHS = ("/metrics", "/metrics/per-object", "/metrics/detailed")

_OF_THE_NODE = {
    # Dashboards compare this with the limit, so it is the alarm's figure, as it is in RabbitMQ.
    "process_resident_memory_bytes": ("mem_used", "Memory that counts towards the limit"),
    "process_rss_bytes": ("mem_resident", "The resident size of the whole process"),
    "resident_memory_limit_bytes": ("mem_limit", "Memory above which publishers are blocked"),
    "disk_space_available_bytes": ("disk_free", "Free disk space"),
    "disk_space_available_limit_bytes": ("disk_free_limit", "Free space that must remain"),
    "process_open_fds": ("fd_used", "Open file descriptors"),
    "process_max_fds": ("fd_total", "The limit on file descriptors"),
    "erlang_gc_runs_total": ("gc_num", "Garbage collections"),
    "erlang_scheduler_run_queue": ("run_queue", "Tasks that are waiting to run"),
    "process_open_tcp_sockets": ("sockets_used", "Open sockets of clients"),
    "process_max_tcp_sockets": ("sockets_total", "The limit on sockets of clients"),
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
    # As in RabbitMQ, these four count whether or not there is a dead-letter exchange.
    "dead_lettered_expired": ("Messages that expired", "expired"),
    "dead_lettered_maxlen": ("Messages pushed out by a length limit", "dropped"),
    "dead_lettered_rejected": ("Messages rejected without a requeue", "rejected"),
    "dead_lettered_delivery_limit": ("Messages past a delivery limit", "delivery_limit"),
    "refused": ("Publishes that a full queue did not take", "refused"),
}
_OLDER_NAMES = {
    "channel_messages_published": "received",
    "channel_messages_confirmed": "confirmed",
    "channel_messages_unroutable_dropped": "unroutable_dropped",
    "channel_messages_unroutable_returned": "unroutable_returned",
    "channel_messages_delivered_ack": "delivered_consume_manual_ack",
    "channel_messages_delivered": "delivered_consume_auto_ack",
    "channel_messages_redelivered": "redelivered",
    "channel_messages_acked": "acknowledged",
    "channel_get_ack": "delivered_get_manual_ack",
    "channel_get": "delivered_get_auto_ack",
    "channel_get_empty": "get_empty",
}
"""Alert rules still use these. Unlike RabbitMQ's, they do not fall when a channel closes."""
_OF_LOGINS: dict[str, tuple[str, Callable[[Tally], int]]] = {
    "auth_attempts_total": ("Logins tried", lambda tally: tally.succeeded + tally.failed),
    "auth_attempts_succeeded_total": ("Logins accepted", attrgetter("succeeded")),
    "auth_attempts_failed_total": ("Logins refused", attrgetter("failed")),
}
_OF_BACKENDS = {
    "auth_backend_requests_total": ("calls", "Logins and rights that a backend was asked about"),
    "auth_backend_errors_total": ("errors", "Those that it failed on, or was too slow for"),
    "auth_backend_requests_in_flight": ("in_flight", "Those that are waiting for it"),
}
_OF_MEMBERS = {
    "cluster_node_leader": ("is_leader", "1 for the leader, and 0 for a follower"),
    "cluster_node_connected": ("is_connected", "1 if it leads, or is linked to the leader"),
    "cluster_node_in_sync": ("is_in_sync", "1 if confirms wait for it, and it may be elected"),
    "cluster_node_lag_bytes": ("lag_bytes", "Bytes of the leader's log that it has yet to sync"),
}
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


def _of_stats(stats: NodeStats) -> Iterator[Metric]:
    versions = {"rabbitmq_version": RABBITMQ_VERSION, "erlang_version": PLATFORM}
    yield Metric("build_info", "Versions", [Sample(1, versions | {"leveret_version": __version__})])
    yield one("erlang_uptime_seconds", "Time since the start", stats.uptime / 1000)
    for name, (field, about) in _OF_THE_NODE.items():
        yield one(name, about, int(getattr(stats, field)))
    is_full = stats.sockets_used >= stats.sockets_total
    yield one("alarms_file_descriptor_limit", "1 while no more clients fit", int(is_full))


def _clients(monitor: Monitor) -> Iterator[Metric]:
    hub = monitor.server.runtime.hub
    channels = [channel for each in hub.connections for channel in each.list_channels()]
    consumers = sum(len(channel.deliveries.consumers) for channel in channels)
    publishers = sum(channel.traffic.publish > 0 for channel in channels)
    yield one("connections", "Open connections", len(hub.connections))
    spoken = Counter(each.describe().protocol for each in hub.connections if each.session)
    samples = [Sample(count, {"protocol": name}) for name, count in sorted(spoken.items())]
    yield Metric("protocol_connections", "Connections that have logged in", samples)
    yield one("channels", "Open channels", len(channels))
    links = [channel.count_links() for channel in channels]
    ways = enumerate(("incoming", "outgoing"))
    samples = [Sample(sum(each[n] for each in links), {"direction": way}) for n, way in ways]
    yield Metric("amqp10_links", "Attached links of AMQP 1.0", samples)
    yield one("consumers", "Consumers", consumers)
    yield one("global_consumers", "Consumers", consumers)
    yield one("global_publishers", "Open channels that have published", publishers)
    unacked = sum(len(channel.deliveries.unacked) for channel in channels)
    unconfirmed = sum(channel.confirms.unconfirmed() for channel in channels if channel.confirms)
    yield one("channel_messages_unacked", "Deliveries that await an acknowledgement", unacked)
    yield one("channel_messages_unconfirmed", "Publishes that await a confirm", unconfirmed)
    yield one("queues", "Queues", sum(len(vhost.queues) for vhost in hub.node.vhosts.values()))
    for name, field in _CHURN.items():
        about = name.replace("_", " ").capitalize()
        yield one(f"{name}_total", about, getattr(hub.node.churn, field))


def _logins(monitor: Monitor) -> Iterator[Metric]:
    tallies = list(monitor.server.runtime.hub.login_attempts.by_protocol.items())
    for name, (about, read) in _OF_LOGINS.items():
        yield Metric(name, about, [Sample(read(each), {"protocol": key}) for key, each in tallies])
    backends = monitor.server.runtime.hub.login_attempts.by_backend.items()
    for name, (field, about) in _OF_BACKENDS.items():
        samples = [Sample(getattr(each, field), {"backend": key}) for key, each in backends]
        yield Metric(name, about, samples)


def _messages(monitor: Monitor) -> Iterator[Metric]:
    node = monitor.server.runtime.node
    counts = dict(zip(TRAFFIC, node_traffic(node), strict=True))
    names = {f"global_messages_{key}": key for key in _MESSAGES} | _OLDER_NAMES
    for name, key in names.items():
        about, *fields = _MESSAGES[key]
        yield one(f"{name}_total", about, sum(counts[each] for each in fields))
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


def _audit_log(monitor: Monitor) -> Iterator[Metric]:
    kept = map(monitor.server.runtime.node.audit_log.coverage, CATEGORIES)
    samples = [Sample(each.dropped, {"category": each.category}) for each in kept]
    yield Metric("audit_entries_dropped_total", "Entries that made room for newer ones", samples)


def _of_members(members: list[Member]) -> Iterator[Metric]:
    """A follower lists only itself, so for it the one that is out of reach is its leader."""
    absent = sum(not member.is_connected for member in members)
    yield one("unreachable_cluster_peers_count", "Nodes that are not linked to this one", absent)
    for name, (field, about) in _OF_MEMBERS.items() if members else ():
        samples = [Sample(int(getattr(each, field)), {"node": each.name}) for each in members]
        yield Metric(name, about, samples)


SOURCES: list[Callable[[Monitor], Iterable[Metric]]] = [
    lambda monitor: _of_stats(own_stats(monitor)),
    lambda monitor: _of_members(monitor.members()),
    _clients,
    _logins,
    _messages,
    _links,
    _audit_log,
    lambda monitor: certificate_metrics(monitor.certificates()),
]


def of_broker(
    monitor: Monitor, path: str, vhosts: list[str], families: list[str]
) -> AsyncIterator[bytes]:
    return exposition(_gather(monitor, _view(path), vhosts, families))


def of_follower(
    member: Member, cluster_name: str, certificates: Certificates, path: str
) -> AsyncIterator[bytes]:
    metrics = [_identity(member.name, cluster_name, _view(path))]
    if _view(path) != "detailed":
        metrics += _of_stats(member.stats) if member.stats else []
        metrics += [*_of_members([member]), *certificate_metrics(certificates.in_use())]
    return exposition(paced(metrics))


def _view(path: str) -> str:
    return path.removeprefix("/metrics").strip("/") or "aggregated"


def _identity(node: str, cluster: str, view: str) -> Metric:
    labels = {"rabbitmq_node": node, "rabbitmq_cluster": cluster, "rabbitmq_endpoint": view}
    return Metric("identity_info", "The node and its cluster", [Sample(1, labels)])


async def _gather(
    monitor: Monitor, view: str, vhosts: list[str], families: list[str]
) -> AsyncIterator[Metric]:
    yield _identity(monitor.node_name, monitor.server.runtime.hub.cluster_name(), view)
    for source in SOURCES if view != "detailed" else []:
        for metric in source(monitor):
            yield metric
    if view != "detailed":
        async for metric in mqtt_metrics(list(monitor.server.runtime.node.mqtt.all.values())):
            yield metric
    async for metric in of_objects(monitor, view, vhosts, families):
        yield metric
