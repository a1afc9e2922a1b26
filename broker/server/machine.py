"""What the machine allows this process, and the limits that follow from that and the settings."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from leveret.broker.hub.limits import Limits
from leveret.broker.server.settings import Settings

SPARE_DESCRIPTORS = 64
"""Kept from clients, for the store's files and for telling those over the limit so."""

MEMORY_SHARE = 0.4
_MAX_HTTP_CONNECTIONS = 256

if sys.platform == "win32":
    import psutil

    def descriptor_limit() -> int:
        """The most sockets that `select` takes there."""
        return 512

    def _physical_memory_bytes() -> int:
        return psutil.virtual_memory().total

else:
    import resource

    def descriptor_limit() -> int:
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    def _physical_memory_bytes() -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def http_descriptors(settings: Settings) -> int:
    """Set aside for HTTP clients, so that they and AMQP's cannot crowd each other out."""
    if not settings.management and settings.metrics_port is settings.metrics_tls_port is None:
        return 0
    return min(_MAX_HTTP_CONNECTIONS, descriptor_limit() // 16)


def limits_for(settings: Settings) -> Limits:
    """Those of one shard, which has an equal part of the node's memory."""
    descriptors = descriptor_limit() - http_descriptors(settings)
    memory_bytes = int(settings.memory_limit or available_memory_bytes() * MEMORY_SHARE)
    memory_bytes, audit_bytes = (
        int(n) // settings.shards for n in (memory_bytes, settings.audit_log_size)
    )
    return Limits(
        max_connections=min(settings.max_connections, max(1, descriptors - SPARE_DESCRIPTORS)),
        logins=settings.logins(),
        default_vhost=settings.default_vhost,
        channel_max=settings.channel_max,
        heartbeat_s=settings.heartbeat,
        max_message_bytes=int(settings.max_message_size),
        max_transaction_bytes=int(settings.max_transaction_size),
        max_transaction_operations=settings.max_transaction_operations,
        handshake_timeout_ms=settings.handshake_timeout,
        body_timeout_ms=settings.body_timeout,
        consumer_timeout_ms=settings.consumer_timeout,
        memory_bytes=memory_bytes,
        audit_bytes=audit_bytes if settings.data_dir else min(audit_bytes, memory_bytes // 32),
        mqtt_session_expiry_s=settings.mqtt.max_session_expiry,
        disk_free_bytes=int(settings.disk_free_limit),
    )


def available_memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the tightest limit on this process's cgroups if that is less."""
    limits = [_physical_memory_bytes()]
    for path in _cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # Absent, or "max".
            limits.append(int(path.read_text()))
    return min(limits)


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        relative = PurePosixPath(group.lstrip("/"))
        for ancestor in (relative, *relative.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / ancestor / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / ancestor / "memory.limit_in_bytes"


def default_cluster_name() -> str:
    return f"leveret@{socket.gethostname()}"
