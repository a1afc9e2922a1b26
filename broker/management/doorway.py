"""Accepting HTTP clients, within a share of the process's file descriptors.

When it is full the longest unused connection gives way, and one that has never logged in goes
before any that has. So clients that connect and say nothing cannot keep an operator out.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from leveret.broker.server.proxies import HeaderError, Origin, Proxies, read_origin

log = logging.getLogger("leveret.management")

_ACCEPT_RETRY_S = 0.1
_HANDSHAKE_S = 10.0

Factory = Callable[[], asyncio.Protocol]


class Doorway:
    def __init__(self, room: int, spawn: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        self._room = room
        self._spawn = spawn
        # Sockets by descriptor, longest unused first. Closed ones go at the next accept.
        self._strangers: dict[int, socket.socket] = {}
        self._known: dict[int, socket.socket] = {}
        self._origins: dict[socket.socket, Origin] = {}

    async def accept(
        self,
        listener: socket.socket,
        protocol: Callable[[], Awaitable[Factory]],
        tls: ssl.SSLContext | None,
        proxies: Proxies,
    ) -> None:
        listener.setblocking(False)
        while True:
            try:
                client, address = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                log.warning("cannot accept an HTTP client: %s", error.strerror)
                await asyncio.sleep(_ACCEPT_RETRY_S)
                continue
            self._make_room()
            self._strangers[client.fileno()] = client
            self._spawn(self._serve(client, await protocol(), tls, address[0] in proxies))
            await asyncio.sleep(0)  # Accepting does not yield while clients are queueing.

    def note_login(self, transport: asyncio.BaseTransport) -> None:
        number = transport.get_extra_info("socket").fileno()
        client = self._strangers.pop(number, None) or self._known.pop(number, None)
        if client is not None:
            self._known[number] = client

    def origin(self, transport: asyncio.BaseTransport | None) -> Origin | None:
        """Whom a proxy's connection is for. None once it has ended, or been cut."""
        if transport is None or transport.is_closing():
            return None
        number = transport.get_extra_info("socket").fileno()
        client = self._strangers.get(number) or self._known.get(number)
        return self._origins.get(client) if client else None

    def close(self) -> None:
        for client in (*self._strangers.values(), *self._known.values()):
            _cut(client)

    def _make_room(self) -> None:
        self._strangers, self._known = _still_open(self._strangers), _still_open(self._known)
        self._origins = {each: it for each, it in self._origins.items() if each.fileno() >= 0}
        if len(self._strangers) + len(self._known) >= self._room:
            clients = self._strangers or self._known
            _cut(clients.pop(next(iter(clients))))

    async def _serve(
        self, client: socket.socket, protocol: Factory, tls: ssl.SSLContext | None, is_proxy: bool
    ) -> None:
        try:
            if is_proxy:
                origin = await read_origin(client, _HANDSHAKE_S)
                self._origins[client] = origin
            await _connect(client, protocol, tls)
        except OSError as error:
            client.close()
            level = logging.WARNING if isinstance(error, HeaderError) else logging.DEBUG
            log.log(level, "an HTTP client's handshake failed: %s", error)
        except asyncio.CancelledError:
            client.close()
            raise


async def _connect(client: socket.socket, protocol: Factory, tls: ssl.SSLContext | None) -> None:
    """Cancelled, uvloop would close the transport without telling the protocol."""
    connecting = asyncio.create_task(
        asyncio.get_running_loop().connect_accepted_socket(
            protocol, client, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_S if tls else None
        )
    )
    try:
        await asyncio.shield(connecting)
    except asyncio.CancelledError:
        _cut(client)  # So that a TLS handshake ends at once.
        with suppress(OSError):
            transport, _ = await connecting
            transport.abort()
        raise


def _still_open(clients: dict[int, socket.socket]) -> dict[int, socket.socket]:
    return {number: client for number, client in clients.items() if client.fileno() == number}


def _cut(client: socket.socket) -> None:
    """Its transport then finds it ended, and closes it."""
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
