"""The process and its limits, under RabbitMQ's names for a node's figures."""

import gc
import os
import ssl
import sys
import time

import psutil

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.routing.exchange import FEDERATION_UPSTREAM, TYPES
from leveret.broker.management.monitoring.figures import churn_figures, figures
from leveret.broker.management.monitoring.monitor import Monitor
from leveret.broker.management.monitoring.rates import USAGE, usage_counts
from leveret.broker.server.listeners import LISTENERS, SCRAPED
from leveret.broker.server.machine import descriptor_limit
from leveret.broker.server.plugins import BUILT_IN_PLUGINS
from leveret.broker.server.runtime import PLATFORM

VERSIONS = {
    "rabbitmq_version": RABBITMQ_VERSION,
    "erlang_version": PLATFORM,
    "erlang_full_version": PLATFORM,
    "crypto_lib_version": ssl.OPENSSL_VERSION,
}

_ERLANG_MEMORY = (
    *("allocated_unused", "atom", "code", "metadata_store_ets", "metrics", "mnesia"),
    *("other_proc", "other_system", "plugins", "queue_procs", "quorum_ets"),
    *("quorum_queue_dlx_procs", "quorum_queue_procs", "stream_queue_coordinator_procs"),
    *("stream_queue_procs", "stream_queue_replica_reader_procs"),
)
"""Erlang's processes and tables, of which there are none. Tools require the fields."""


def describe_node(monitor: Monitor) -> Json:
    runtime, settings, process = monitor.server.runtime, monitor.server.settings, psutil.Process()
    hub = runtime.hub
    followers = [each for each in monitor.members() if each.is_connected and not each.is_leader]
    return {
        "name": monitor.node_name,
        "type": "disc",
        "running": True,
        "being_drained": hub.node.stopping,
        "partitions": [],
        "cluster_links": [{"name": each.name} for each in followers],
        **VERSIONS,
        "applications": [{"name": "leveret", "description": "Leveret", "version": __version__}],
        "enabled_plugins": BUILT_IN_PLUGINS,
        "exchange_types": exchange_types(),
        "auth_mechanisms": [
            _offered(name, f"SASL {name}") for name in hub.limits.logins.mechanisms
        ],
        "contexts": contexts(monitor),
        "db_dir": settings.data_dir and str(settings.data_dir.absolute()),
        "log_files": ["<stderr>"],
        "os_pid": str(os.getpid()),
        "uptime": int((time.monotonic() - monitor.started_s) * 1000),
        "processors": os.cpu_count(),
        "run_queue": len(runtime.node.scheduler.woken),
        "proc_used": process.num_threads(),
        "proc_total": process.num_threads(),
        "context_switches": sum(process.num_ctx_switches()),
        "gc_num": sum(generation["collections"] for generation in gc.get_stats()),
        "fd_used": _descriptors(process),
        "fd_total": descriptor_limit(),
        "sockets_total": hub.limits.max_connections,
        "mem_resident": process.memory_info().rss,
        "mem_limit": hub.limits.memory_bytes,
        "mem_alarm": hub.alarms.memory,
        "mem_calculation_strategy": "allocated",
        "disk_free_limit": hub.limits.disk_free_bytes,
        "disk_free_alarm": hub.alarms.disk,
        "rates_mode": "basic",
        **figures(USAGE, usage_counts(hub), monitor.rates.of(hub, len(USAGE))),
        **churn_figures(monitor.rates, hub.node),
    }


def memory_by_use(monitor: Monitor) -> dict[str, int]:
    """The account of memory under RabbitMQ's headings, and the rest of the process in the last."""
    runtime = monitor.server.runtime
    memory, resident = runtime.node.memory, psutil.Process().memory_info().rss
    return dict.fromkeys(_ERLANG_MEMORY, 0) | {
        "binary": runtime.store.memory_bytes(),
        "connection_readers": memory.input_bytes + memory.held_bytes,
        "connection_writers": memory.output_bytes,
        "connection_channels": memory.delivery_bytes,
        "connection_other": memory.client_bytes,
        "metadata_store": memory.definition_bytes,
        "mgmt_db": memory.rate_bytes,
        "msg_index": memory.index_bytes,
        "other_ets": memory.route_bytes,
        "reserved_unallocated": max(0, resident - memory.used_bytes()),
    }


def alarms(monitor: Monitor) -> list[str]:
    raised = monitor.server.runtime.hub.alarms
    states = {"memory": raised.memory, "disk": raised.disk, "cluster": raised.cluster}
    return [name for name, is_set in states.items() if is_set]


def listeners(monitor: Monitor) -> list[Json]:
    return [
        {
            "node": monitor.node_name,
            "protocol": listener.name,
            "ip_address": host,
            "port": port,
            "tls": listener.is_tls,
        }
        for listener, sockets, *_ in monitor.server.listeners
        for host, port, *_ in (each.getsockname() for each in sockets)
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
