"""The asyncio protocol that joins a client's socket to its connection, whatever that speaks."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol, cast

from leveret.broker.auth.login import Peer
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import SMALL_WRITE_BYTES
from leveret.broker.hub.outbox import Transport
from leveret.broker.server.doors import adopt
from leveret.broker.server.machine import SPARE_DESCRIPTORS
from leveret.broker.server.protocol_choice import ProtocolChoice
from leveret.broker.server.proxies import Origin, is_loopback
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.sockets import format_address
from leveret.broker.server.x509 import LoginName


class Receiver(Protocol):
    """A `ClientConnection`, or a WebSocket that has one inside."""

    def receive(self, data: bytes, /) -> None: ...
    def pause_writing(self) -> None: ...
    def resume_writing(self) -> None: ...
    def lost(self) -> None: ...


ConnectionType = Callable[[Hub, Transport, Peer], Receiver]

_MAX_BEING_REFUSED = SPARE_DESCRIPTORS // 4
FULL_READ_BYTES = 256_000  # uvloop's own buffer.
_LEAST_READ_BYTES = 4096
_BY_SUBJECT = LoginName()


def room_for_sockets(runtime: Runtime) -> int:
    """A few clients over the limit are told so. Any more would take the store's descriptors."""
    return runtime.hub.limits.max_connections + _MAX_BEING_REFUSED - len(runtime.hub.connections)


def client_protocol(
    runtime: Runtime,
    connection_type: ConnectionType,
    login_from: LoginName,
    origin: Origin | None = None,
) -> asyncio.BaseProtocol:
    return _protocol_type(runtime)(runtime, connection_type, login_from, origin)


async def admit(
    runtime: Runtime,
    connection_type: ConnectionType,
    stream: asyncio.Transport,
    peer: Peer,
    early: bytes,
) -> None:
    """Given its first two arguments, it is a `Door`."""
    protocol = _protocol_type(runtime)(runtime, connection_type, peer=peer)
    if adopt(stream, protocol) and early:
        protocol.data_received(early)


def identify(
    stream: asyncio.Transport, origin: Origin | None, login_from: LoginName
) -> Peer | None:
    """None if the client has already gone."""
    remote, local = stream.get_extra_info("peername"), stream.get_extra_info("sockname")
    if remote is None:
        return None
    origin = origin or Origin(remote, local, is_loopback(remote[0]))
    name = f"{format_address(origin.remote)} -> {format_address(origin.local)}"
    certified = login_from.of(stream.get_extra_info("ssl_object"))
    is_tls = stream.get_extra_info("sslcontext") is not None
    return Peer(name, origin.is_loopback, certified, is_tls=is_tls)


def read_bytes(quarter_bytes: int, sockets: int) -> int:
    """Each may have one read in hand, so the more there are, the less they read at once."""
    return min(max(quarter_bytes // 2 // (1 + sockets), _LEAST_READ_BYTES), FULL_READ_BYTES)


def _read_bytes(runtime: Runtime) -> int:
    return read_bytes(runtime.node.memory.quarter_bytes, len(runtime.hub.connections))


def _protocol_type(runtime: Runtime) -> type["_Joint"]:
    return _SparingProtocol if _read_bytes(runtime) < FULL_READ_BYTES else ClientProtocol


class _Joint(asyncio.BaseProtocol):
    def __init__(
        self,
        runtime: Runtime,
        connection_type: ConnectionType,
        login_from: LoginName = _BY_SUBJECT,
        origin: Origin | None = None,
        peer: Peer | None = None,
    ) -> None:
        """The socket cannot tell who is behind a proxy (`origin`), or was accepted elsewhere."""
        self._connection_type = connection_type
        self._origin = origin
        self._peer = peer
        self._login_from = login_from
        self._runtime = runtime
        self._connection: Receiver | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        stream = cast("asyncio.Transport", transport)
        hub = self._runtime.hub
        peer = self._peer or identify(stream, self._origin, self._login_from)
        is_full = room_for_sockets(self._runtime) <= 0
        if peer is None or is_full or hub.node.stopping or self._runtime.failure:
            stream.abort()
            return
        stream.set_write_buffer_limits(SMALL_WRITE_BYTES)  # What it holds is counted from then on.
        self._runtime.run(self._connect, stream, peer)

    def _connect(self, stream: asyncio.Transport, peer: Peer) -> None:
        self._connection = self._connection_type(self._runtime.hub, stream, peer)
        if isinstance(self._connection, ProtocolChoice):
            self._connection.on_chosen = partial(setattr, self, "_connection")

    def data_received(self, data: bytes) -> None:
        """As `Runtime.run` would, without the cost of one more call."""
        if self._connection is not None:
            self._runtime.wake()
            try:
                self._connection.receive(data)
            except Exception as error:  # noqa: BLE001 - `Runtime.close` raises it
                self._runtime.fail(error)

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


class ClientProtocol(_Joint, asyncio.Protocol):
    """It reads as much as the event loop's own buffer holds."""


class _SparingProtocol(_Joint, asyncio.BufferedProtocol):
    _buffer = bytearray()

    def get_buffer(self, sizehint: int) -> bytearray:
        self._buffer = bytearray(_read_bytes(self._runtime))
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        data, self._buffer = bytes(memoryview(self._buffer)[:nbytes]), bytearray()
        self.data_received(data)
