"""Accepting AMQP clients that have something to get through first: a PROXY header, or TLS."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from leveret.broker.server.proxies import HeaderError, Origin, Proxies, read_origin
from leveret.broker.server.tasks import spawn

log = logging.getLogger("leveret.connection")

MAX_HANDSHAKES = 512
_ACCEPT_RETRY_S = 0.1


class Acceptor:
    """Accepts clients itself, as asyncio's servers say nothing of a handshake until it succeeds.

    When there are too many handshakes the oldest gives way, so that clients that never finish
    cannot keep out those that would.
    """

    def __init__(
        self,
        protocol: Callable[[Origin | None], asyncio.Protocol],
        proxies: Proxies,
        room: Callable[[], int],
        timeout_ms: int,
    ) -> None:
        """`room` says how many more sockets the broker can afford."""
        self._proxies = proxies
        self._protocol = protocol
        self._room = room
        self._timeout_s = timeout_ms / 1000
        self._loop = asyncio.get_running_loop()
        self._accepting: list[asyncio.Task[None]] = []
        self._handshakes: set[asyncio.Task[None]] = set()
        self._waiting: dict[socket.socket, None] = {}

    def listen(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        listener.setblocking(False)
        self._accepting.append(spawn(None, self._accept(listener, tls)))

    async def close(self) -> None:
        for task in self._accepting:
            task.cancel()
        while self._waiting:
            self._cut_oldest()
        await asyncio.gather(*self._accepting, *self._handshakes, return_exceptions=True)

    async def _accept(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        while True:
            try:
                client, address = await self._loop.sock_accept(listener)
            except OSError as error:
                log.warning("cannot accept a client: %s", error.strerror)
                await asyncio.sleep(_ACCEPT_RETRY_S)
                continue
            self._waiting[client] = None
            if len(self._waiting) > min(MAX_HANDSHAKES, self._room()):
                self._cut_oldest()
            task = spawn(None, self._shake_hands(client, address[0], tls))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)
            await asyncio.sleep(0)  # Accepting does not yield while clients are queueing.

    def _cut_oldest(self) -> None:
        """Its handshake then fails, and closes the socket."""
        client = next(iter(self._waiting))
        del self._waiting[client]
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    async def _shake_hands(
        self, client: socket.socket, host: str, tls: ssl.SSLContext | None
    ) -> None:
        try:
            origin = await read_origin(client, self._timeout_s) if host in self._proxies else None
            host = origin.remote[0] if origin else host
            await self._loop.connect_accepted_socket(
                partial(self._protocol, origin),
                client,
                ssl=tls,
                ssl_handshake_timeout=self._timeout_s if tls else None,
            )
        except OSError as error:
            client.close()
            # A health check connects and leaves.
            level = logging.DEBUG if isinstance(error, ConnectionResetError) else logging.WARNING
            is_tls = tls and not isinstance(error, HeaderError)
            log.log(level, "%s: the %shandshake failed: %s", host, "TLS " if is_tls else "", error)
        finally:
            self._waiting.pop(client, None)
