"""Accepting clients on any port: a PROXY header, then TLS, and then the port's own protocol.

An acceptor has room for so many clients. When it is full, the longest unused connection is evicted,
and one that has never logged in goes before any that has. So clients that connect and say nothing
cannot keep out those that would.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from leveret.broker.server.proxies import Address, Origin, Proxies, read_origin
from leveret.broker.server.sockets import BACKLOG
from leveret.broker.server.tasks import Pace, Tasks, Work, spawn

log = logging.getLogger("leveret.connection")

ProtocolFactory = Callable[[Origin | None], asyncio.BaseProtocol]
"""Takes whom a proxy is calling for, if the client is one."""

_ACCEPT_RETRY_S = 0.1
_LEAST_TIME_S = 0.001
_NO_PROXIES = Proxies()


@dataclass
class _Accepted:
    stream: socket.socket
    origin: Origin | None = None
    has_logged_in: bool = False
    adopted: asyncio.Transport | None = None
    """Its transport, if something else has accepted it. That lends only a view of its socket."""

    def descriptor(self) -> int:
        return _descriptor(self.adopted) if self.adopted else self.stream.fileno()

    def cut(self) -> None:
        """Its handshake or its transport then finds it ended, and closes it."""
        if self.adopted:
            self.adopted.abort()
        else:
            with suppress(OSError):
                self.stream.shutdown(socket.SHUT_RDWR)


class Acceptor:
    def __init__(
        self,
        room: Callable[[], int],
        timeout_s: float,
        on_failure: Callable[[Address, OSError], None],
    ) -> None:
        """`timeout_s` is for each handshake, and `on_failure` hears of those that fail."""
        self._room = room
        self._timeout_s = timeout_s
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._servers: list[asyncio.Server] = []
        self._accepting = Tasks()
        self._pace = Pace()
        self._handshakes: dict[asyncio.Task[None], _Accepted] = {}
        self._clients: dict[int, _Accepted] = {}
        """By descriptor, the longest unused first. Closed ones stay until there is no room."""

    async def listen(
        self,
        sockets: list[socket.socket],
        protocol: ProtocolFactory,
        tls: ssl.SSLContext | None = None,
        proxies: Proxies = _NO_PROXIES,
        *,
        holds: bool = False,
    ) -> None:
        """A client takes up room during its handshakes, or with `holds` until it is released."""
        for each in sockets:
            if tls or proxies or holds:  # asyncio's servers say nothing of a failing handshake.
                each.setblocking(False)
                connect = partial(self._connect, protocol, tls, proxies, holds)
                self._accepting.spawn(None, self._accept(each, connect))
            else:
                direct = partial(protocol, None)
                server = await self._loop.create_server(direct, sock=each, backlog=BACKLOG)
                self._servers.append(server)

    def origin(self, transport: asyncio.BaseTransport | None) -> Origin | None:
        """Whom a proxy's held connection is for. None once it has ended, or been evicted."""
        client = self._clients.get(_descriptor(transport))
        return client.origin if client else None

    def hold(self, transport: asyncio.Transport) -> None:
        """Count a client that was accepted elsewhere."""
        self._take(transport.get_extra_info("socket")).adopted = transport

    def note_login(self, transport: asyncio.BaseTransport | None) -> None:
        if client := self._clients.pop(number := _descriptor(transport), None):
            client.has_logged_in = True
            self._clients[number] = client

    def release(self, transport: asyncio.BaseTransport) -> None:
        self._clients.pop(_descriptor(transport), None)

    async def stop(self) -> None:
        """Take no more clients."""
        for server in self._servers:
            server.close()
        await self._accepting.cancel()
        # Cancelled, uvloop would close a socket without telling the protocol that has it.
        for client in self._handshakes.values():
            client.cut()
        await asyncio.gather(*self._handshakes, return_exceptions=True)

    async def close(self) -> None:
        """Stop, and cut off those that are held."""
        await self.stop()
        for client in self._clients.values():
            client.cut()

    async def _accept(
        self, listener: socket.socket, connect: Callable[[_Accepted, Address], Work[None]]
    ) -> None:
        while True:
            try:
                stream, address = await self._loop.sock_accept(listener)
            except OSError as error:
                log.warning("cannot accept a client: %s", error.strerror)
                await asyncio.sleep(_ACCEPT_RETRY_S)
                continue
            client = self._take(stream)
            handshake = spawn(None, connect(client, address))
            self._handshakes[handshake] = client
            handshake.add_done_callback(self._handshakes.pop)
            await asyncio.sleep(0)  # Accepting does not yield while clients are queueing.

    def _take(self, stream: socket.socket) -> _Accepted:
        self._clients.pop(stream.fileno(), None)
        self._make_room()
        client = self._clients[stream.fileno()] = _Accepted(stream)
        return client

    def _make_room(self) -> None:
        room = max(1, self._room())
        if len(self._clients) >= room:
            self._clients = {n: c for n, c in self._clients.items() if c.descriptor() == n}
        if len(clients := self._clients) >= room:
            clients.pop(min(clients, key=lambda number: clients[number].has_logged_in)).cut()

    async def _connect(
        self,
        protocol: ProtocolFactory,
        tls: ssl.SSLContext | None,
        proxies: Proxies,
        holds: bool,
        client: _Accepted,
        address: Address,
    ) -> None:
        try:
            if address[0] in proxies:
                client.origin = await read_origin(client.stream, self._timeout_s)
            time_left_s = await self._await_hello(client.stream) if tls else None
            transport, _ = await self._loop.connect_accepted_socket(
                partial(protocol, client.origin),
                client.stream,
                ssl=tls,
                ssl_handshake_timeout=time_left_s,
            )
        except OSError as error:
            client.stream.close()
            self._on_failure(client.origin.remote if client.origin else address, error)
        else:
            if not holds:
                self.release(transport)

    async def _await_hello(self, stream: socket.socket) -> float:
        """Its answer takes a millisecond, so clients take turns. Returns the time that is left."""
        has_come, start_s = asyncio.Event(), self._loop.time()
        self._loop.add_reader(stream.fileno(), has_come.set)
        try:
            async with asyncio.timeout(self._timeout_s):
                await has_come.wait()
        except TimeoutError:
            raise ConnectionAbortedError("it began no TLS handshake in time") from None
        finally:
            self._loop.remove_reader(stream.fileno())
        time_left_s = max(self._timeout_s - (self._loop.time() - start_s), _LEAST_TIME_S)
        await self._pace.turn()
        return time_left_s


def _descriptor(transport: asyncio.BaseTransport | None) -> int:
    if transport is None or transport.is_closing():
        return -1
    return int(transport.get_extra_info("socket").fileno())
