"""The process and its limits, under RabbitMQ's names for a node's figures."""

import os
import resource
import time

import psutil

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.routing.exchange import FEDERATION_UPSTREAM, TYPES
from leveret.broker.management.monitoring.monitor import Monitor


def describe_node(monitor: Monitor) -> Json:
    runtime, process = monitor.server.runtime, psutil.Process()
    hub = runtime.hub
    return {
        "name": monitor.node_name,
        "type": "disc",
        "running": True,
        "being_drained": False,
        "partitions": [],
        "os_pid": str(os.getpid()),
        "uptime": int((time.monotonic() - monitor.started_s) * 1000),
        "processors": os.cpu_count(),
        "run_queue": len(runtime.node.scheduler.woken),
        "proc_used": process.num_threads(),
        "proc_total": process.num_threads(),
        "fd_used": process.num_fds(),
        "fd_total": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "sockets_used": len(hub.connections),
        "sockets_total": hub.limits.max_connections,
        "mem_used": hub.node.memory.used_bytes(),
        "mem_resident": process.memory_info().rss,
        "mem_limit": hub.limits.memory_bytes,
        "mem_alarm": hub.alarms.memory,
        "disk_free": runtime.store.space.free_bytes,
        "disk_free_limit": hub.limits.disk_free_bytes,
        "disk_free_alarm": hub.alarms.disk,
        "rates_mode": "basic",
        "enabled_plugins": ["rabbitmq_management", "rabbitmq_prometheus"],
        "exchange_types": exchange_types(),
    }


def exchange_types() -> list[Json]:
    return [{"name": name, "enabled": True} for name in TYPES if name != FEDERATION_UPSTREAM]
