"""A node's process and its limits, under RabbitMQ's names for those figures."""

import gc
import os
import ssl
import sys
import time
from contextlib import suppress

import psutil
from msgspec.structs import asdict, replace

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.routing.exchange import FEDERATION_UPSTREAM, TYPES
from leveret.broker.hub.limits import Limits
from leveret.broker.management.monitoring.figures import churn_figures, figures
from leveret.broker.management.monitoring.monitor import Monitor
from leveret.broker.management.monitoring.rates import USAGE, reported_usage
from leveret.broker.server.listeners import LISTENERS, SCRAPED
from leveret.broker.server.machine import descriptor_limit
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.plugins import BUILT_IN_PLUGINS
from leveret.broker.server.runtime import PLATFORM
from leveret.broker.server.server import Member
from leveret.storage.store import Store

VERSIONS = {
    "rabbitmq_version": RABBITMQ_VERSION,
    "erlang_version": PLATFORM,
    "erlang_full_version": PLATFORM,
    "crypto_lib_version": ssl.OPENSSL_VERSION,
}

_ERLANG_MEMORY = (
    *("allocated_unused", "atom", "code", "metadata_store_ets", "metrics", "mnesia"),
    *("other_system", "plugins", "queue_procs", "quorum_ets"),
    *("quorum_queue_dlx_procs", "quorum_queue_procs", "stream_queue_coordinator_procs"),
    *("stream_queue_procs", "stream_queue_replica_reader_procs"),
)
"""Erlang's processes and tables, of which there are none. Tools require the fields."""


def own_stats(monitor: Monitor) -> NodeStats:
    hub = monitor.server.runtime.hub
    return replace(
        _measure(hub.node.store, hub.limits, monitor.server.started_s),
        run_queue=len(hub.node.scheduler.woken),
        sockets_used=len(hub.connections),
        mem_used=hub.node.memory.used_bytes(),
        mem_alarm=hub.alarms.memory,
        disk_free_alarm=hub.alarms.disk,
    )


def follower_stats(store: Store, limits: Limits, started_s: float) -> NodeStats | None:
    """None if they cannot be read just now, as that takes a file descriptor."""
    with suppress(OSError, psutil.Error):
        return _measure(store, limits, started_s)
    return None


def _measure(store: Store, limits: Limits, started_s: float) -> NodeStats:
    """Of a process with only a store. Its alarms are those that it would raise as the leader."""
    process, space = psutil.Process(), store.space
    with process.oneshot():
        return NodeStats(
            version=__version__,
            rabbitmq_version=RABBITMQ_VERSION,
            erlang_version=PLATFORM,
            os_pid=str(process.pid),
            uptime=int((time.monotonic() - started_s) * 1000),
            processors=os.cpu_count() or 1,
            proc_used=process.num_threads(),
            context_switches=sum(process.num_ctx_switches()),
            gc_num=sum(generation["collections"] for generation in gc.get_stats()),
            fd_used=_descriptors(process),
            fd_total=descriptor_limit(),
            sockets_total=limits.max_connections,
            mem_used=store.memory_bytes(),
            mem_resident=process.memory_info().rss,
            mem_limit=limits.memory_bytes,
            mem_alarm=store.memory_bytes() > limits.memory_bytes,
            disk_free=space.free_bytes,
            disk_free_limit=limits.disk_free_bytes,
            disk_free_alarm=space.full or space.free_bytes < limits.disk_free_bytes,
        )


def describe_node(monitor: Monitor) -> Json:
    settings, hub = monitor.server.settings, monitor.server.runtime.hub
    followers = [each for each in monitor.members() if each.is_connected and not each.is_leader]
    return {
        "name": monitor.node_name,
        "type": "disc",
        "running": True,
        "being_drained": hub.node.stopping,
        "cluster_links": [{"name": each.name} for each in followers],
        **_describe_stats(own_stats(monitor), monitor.rates.of(hub, len(USAGE))),
        **VERSIONS,
        "enabled_plugins": BUILT_IN_PLUGINS,
        "exchange_types": exchange_types(),
        "auth_mechanisms": [
            _offered(name, f"SASL {name}") for name in hub.limits.logins.mechanisms
        ],
        "contexts": contexts(monitor),
        "db_dir": settings.data_dir and str(settings.data_dir.absolute()),
        "log_files": ["<stderr>"],
        **churn_figures(monitor.rates, hub.node),
    }


def describe_follower(monitor: Monitor, member: Member) -> Json:
    """As in RabbitMQ, one that is down has no figures."""
    described = {
        "name": member.name,
        "type": "disc",
        "running": member.is_connected,
        "being_drained": False,
        "cluster_links": [{"name": monitor.node_name}] if member.is_connected else [],
    }
    if member.stats is None:
        return described
    return described | _describe_stats(member.stats, monitor.rates.of(member.name, len(USAGE)))


def _describe_stats(stats: NodeStats, rates: tuple[float, ...]) -> Json:
    described = asdict(stats)
    application = {"name": "leveret", "description": "Leveret", "version": described.pop("version")}
    return described | {
        "applications": [application],
        "partitions": [],
        "proc_total": stats.proc_used,
        "mem_calculation_strategy": "allocated",
        "rates_mode": "basic",
        **figures(USAGE, reported_usage(stats), rates),
    }


def memory_by_use(monitor: Monitor, name: str) -> dict[str, int] | None:
    """A node's account of memory under RabbitMQ's headings, and the rest of it in the last."""
    if name == monitor.node_name:
        stats, uses = own_stats(monitor), _uses(monitor.server.runtime.node)
    elif reported := monitor.follower_stats().get(name):
        stats = reported
        uses = dict.fromkeys(_uses(monitor.server.runtime.node), 0) | {"binary": stats.mem_used}
    else:
        return None
    rest = {"reserved_unallocated": max(0, stats.mem_resident - stats.mem_used)}
    return dict.fromkeys(_ERLANG_MEMORY, 0) | uses | rest


def _uses(node: Node) -> dict[str, int]:
    memory = node.memory
    return {
        "binary": node.store.memory_bytes(),
        "connection_readers": memory.input_bytes + memory.held_bytes,
        "connection_writers": memory.output_bytes,
        "connection_channels": memory.delivery_bytes,
        "connection_other": memory.client_bytes,
        "metadata_store": memory.definition_bytes,
        "mgmt_db": memory.rate_bytes + memory.sample_bytes,
        "msg_index": memory.index_bytes + memory.lane_bytes(),
        "other_ets": memory.route_bytes + memory.unrouted_bytes + memory.right_bytes,
        "other_proc": memory.hash_bytes,
    }


def alarms(monitor: Monitor) -> list[str]:
    own, director = monitor.server.runtime.hub.alarms.names(), monitor.director()
    if director is None:
        return own
    return [
        *dict.fromkeys([*own, *sorted(director.alarms())]),
        *["shard"] * bool(director.absent()),
    ]


def listeners(monitor: Monitor) -> list[Json]:
    return [
        {
            "node": monitor.node_name,
            "protocol": listener.name,
            "ip_address": host,
            "port": port,
            "tls": listener.is_tls,
        }
        for listener, *_, addresses in monitor.server.listeners
        for host, port in addresses
    ]


def _descriptors(process: psutil.Process) -> int:
    if sys.platform == "win32":
        return process.num_handles()
    return process.num_fds()


def contexts(monitor: Monitor) -> list[Json]:
    """The HTTP listeners. RabbitMQ gives their ports as text."""
    protocols = {listener.name for listener in LISTENERS if listener.connection_type is None}
    scraped = {listener.name for listener in SCRAPED}
    prefix = monitor.server.settings.path_prefix()
    return [
        {
            "node": monitor.node_name,
            "description": "Metrics" if each["protocol"] in scraped else "Management",
            "protocol": each["protocol"],
            "path": "/" if each["protocol"] in scraped else prefix or "/",
            "ip": each["ip_address"],
            "port": str(each["port"]),
        }
        for each in listeners(monitor)
        if each["protocol"] in protocols
    ]


def exchange_types() -> list[Json]:
    return [_offered(name, f"The {name} exchange") for name in TYPES if name != FEDERATION_UPSTREAM]


def _offered(name: str, description: str) -> Json:
    return {"name": name, "description": description, "enabled": True}
