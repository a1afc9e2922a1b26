"""Listening sockets, and the asyncio protocol that joins each client to its state machine."""

import asyncio
import errno
import os
import socket
from typing import cast

from leveret.broker.amqp.connection import Connection
from leveret.broker.auth.login import Peer
from leveret.broker.server.machine import SPARE_DESCRIPTORS
from leveret.broker.server.proxies import Origin, is_loopback
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.settings import SettingsError
from leveret.broker.server.tls import certificate_name

BACKLOG = 4096
_MAX_BEING_REFUSED = SPARE_DESCRIPTORS // 4


def format_address(address: tuple[str, int]) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bind_sockets(bind: str, port: int) -> list[socket.socket]:
    """A listening socket for each address, all on one port. Raises SettingsError."""
    sockets: list[socket.socket] = []
    try:
        for family, host, optional in _resolve(bind):
            try:
                sockets.append(socket.create_server((host, port), family=family, backlog=BACKLOG))
            except OSError as error:
                if optional and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    continue
                cause = os.strerror(error.errno) if error.errno else str(error)
                raise SettingsError(
                    f"cannot listen on {format_address((host, port))}: {cause}"
                ) from None
            # Accepted sockets inherit it. Without heartbeats, nothing else finds a dead peer.
            sockets[-1].setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            port = sockets[-1].getsockname()[1]
    except SettingsError:
        for each in sockets:
            each.close()
        raise
    return sockets


def _resolve(bind: str) -> list[tuple[socket.AddressFamily, str, bool]]:
    """Families and hosts, and for each whether a machine without IPv6 may do without it."""
    found: dict[tuple[socket.AddressFamily, str], bool] = {}
    for name in bind.split(","):
        name = name.strip().strip("[]").lower()  # noqa: PLW2901
        if name in ("localhost", "*"):
            ipv4, ipv6 = ("0.0.0.0", "::") if name == "*" else ("127.0.0.1", "::1")
            found |= {(socket.AF_INET, ipv4): False, (socket.AF_INET6, ipv6): True}
            continue
        try:
            infos = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise SettingsError(f"cannot resolve the bind address {name!r}: {error}") from None
        found |= {(family, str(address[0])): False for family, _, _, _, address in infos}
    return [(family, host, optional) for (family, host), optional in found.items()]


def room_for_sockets(runtime: Runtime) -> int:
    """A few clients over the limit are told so. Any more would take the store's descriptors."""
    return runtime.hub.limits.max_connections + _MAX_BEING_REFUSED - len(runtime.hub.connections)


class AmqpProtocol(asyncio.Protocol):
    def __init__(
        self,
        runtime: Runtime,
        login_from: str = "distinguished_name",
        origin: Origin | None = None,
        peer: Peer | None = None,
    ) -> None:
        """The socket cannot tell who is behind a proxy (`origin`), or in this process (`peer`)."""
        self._origin = origin
        self._peer = peer
        self._login_from = login_from
        self._runtime = runtime
        self._connection: Connection | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        stream = cast("asyncio.Transport", transport)
        hub = self._runtime.hub
        peer = self._peer or self._identify(stream)
        is_full = room_for_sockets(self._runtime) <= 0
        if peer is None or is_full or hub.node.stopping or self._runtime.failure:
            stream.abort()
            return
        self._runtime.run(self._connect, stream, peer)

    def _connect(self, stream: asyncio.Transport, peer: Peer) -> None:
        self._connection = Connection(self._runtime.hub, stream, peer)

    def _identify(self, stream: asyncio.Transport) -> Peer | None:
        """None if the client has already gone."""
        remote, local = stream.get_extra_info("peername"), stream.get_extra_info("sockname")
        if remote is None:
            return None
        origin = self._origin or Origin(remote, local, is_loopback(remote[0]))
        name = f"{format_address(origin.remote)} -> {format_address(origin.local)}"
        certified = certificate_name(stream.get_extra_info("peercert"), self._login_from)
        is_tls = stream.get_extra_info("sslcontext") is not None
        return Peer(name, origin.is_loopback, certified, is_tls=is_tls)

    def data_received(self, data: bytes) -> None:
        if self._connection is not None:
            self._runtime.run(self._connection.receive, data)

    def pause_writing(self) -> None:
        if self._connection is not None:
            self._connection.pause_writing()

    def resume_writing(self) -> None:
        if self._connection is not None:
            self._runtime.run(self._connection.resume_writing)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._connection is not None:
            self._runtime.run(self._connection.lost)
            self._connection = None
