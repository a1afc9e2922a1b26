"""A running broker as the layers above see it, and the ports of its messaging clients."""

import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import NamedTuple

from leveret.broker.server.acceptor import Acceptor
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.client_protocol import admit, client_protocol
from leveret.broker.server.doors import Door
from leveret.broker.server.listeners import BoundListener
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.proxies import Address
from leveret.broker.server.runtime import IS_COMPILED, Runtime
from leveret.broker.server.settings import Settings
from leveret.storage.errors import StorageError

log = logging.getLogger("leveret.connection")

BUILD = "compiled" if IS_COMPILED else "interpreted, which is several times slower than compiled"
_MAX_HANDSHAKES = 1024


class Member(NamedTuple):
    """A node of a cluster, as its leader sees it."""

    name: str
    is_leader: bool
    is_connected: bool
    is_in_sync: bool
    lag_bytes: int
    management_url: str | None = None
    etcd_error: str | None = None
    """Why it cannot reach etcd. A node knows this only of itself."""
    stats: NodeStats | None = None
    """What a follower last reported, while it is connected. One of release 0.1 reports none."""


Members = Callable[[], list[Member]]


class Server(NamedTuple):
    runtime: Runtime
    settings: Settings
    """With the ports that were picked."""
    listeners: list[BoundListener]
    certificates: Certificates
    members: Members | None
    """None unless this is a cluster's leader."""
    started_s: float
    """On the monotonic clock. A cluster's node may have followed since long before it led."""
    acceptor: Acceptor
    """That of its messaging clients."""
    doors: dict[str, Door]
    """By name. Whatever serves a listener adds one for it."""


def client_acceptor(settings: Settings, room: Callable[[], int]) -> Acceptor:
    timeout_s = settings.handshake_timeout / 1000
    return Acceptor(lambda: min(_MAX_HANDSHAKES, room()), timeout_s, _log_failure)


@asynccontextmanager
async def serving_clients(server: Server) -> AsyncIterator[None]:
    runtime, settings, acceptor = server.runtime, server.settings, server.acceptor
    try:
        for bound in server.listeners:
            if kind := bound.listener.connection_type:
                connection_type = kind(settings)
                server.doors[bound.listener.name] = partial(admit, runtime, connection_type)
                protocol = partial(client_protocol, runtime, connection_type, settings.login_name())
                await acceptor.listen(bound.sockets, protocol, bound.tls, bound.proxies)
        yield
    finally:
        await acceptor.close()


def _log_failure(address: Address, error: OSError) -> None:
    # A health check connects and leaves.
    level = logging.DEBUG if isinstance(error, ConnectionResetError) else logging.WARNING
    kind = "TLS " if isinstance(error, ssl.SSLError | ConnectionAbortedError) else ""
    log.log(level, "%s: the %shandshake failed: %s", address[0], kind, error)


@contextmanager
def naming_the_folder(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot use data folder {settings.data_dir}: {error}") from error
