"""The HTTP ports, within a share of the process's file descriptors. It imports no aiohttp."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import ContextVar, copy_context

from leveret.broker.auth.login import Peer
from leveret.broker.server.acceptor import Acceptor
from leveret.broker.server.doors import CONTROL, adopt
from leveret.broker.server.listeners import BoundListener
from leveret.broker.server.machine import http_descriptors
from leveret.broker.server.proxies import Address, HeaderError
from leveret.broker.server.settings import Settings
from leveret.broker.server.shard import PART
from leveret.broker.server.tasks import Tasks

log = logging.getLogger("leveret.management")

Site = Callable[[str], AbstractAsyncContextManager[Callable[[], asyncio.Protocol]]]
"""Runs the application behind the door of this name, and gives its protocol."""

ADMITTED: ContextVar[Peer | None] = ContextVar("admitted", default=None)
"""A request's client, if that came by a door. The tasks of its connection inherit this."""

_HANDSHAKE_S = 10.0


def http_acceptor(settings: Settings) -> Acceptor:
    room = http_descriptors(settings)
    return Acceptor(lambda: room, _HANDSHAKE_S, _log_failure)


class Sites:
    """The applications behind the HTTP ports. Each is started for its first client."""

    def __init__(self, acceptor: Acceptor, site: Site) -> None:
        self._acceptor = acceptor
        self._site = site
        self._running: dict[str, Callable[[], asyncio.Protocol]] = {}
        self._starting = asyncio.Lock()
        self._stack: AsyncExitStack | None = None

    @asynccontextmanager
    async def serving(self, listeners: list[BoundListener]) -> AsyncIterator[None]:
        """Serve those that are for HTTP."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._acceptor.close)
            self._stack, listening = await stack.enter_async_context(AsyncExitStack()), Tasks()
            stack.push_async_callback(self._start_no_more)
            stack.push_async_callback(self._acceptor.stop)
            stack.push_async_callback(listening.cancel)
            for bound in listeners:
                if bound.listener.connection_type is None:
                    listening.spawn(None, self._listen(bound))
            yield

    async def protocol(self, name: str) -> Callable[[], asyncio.Protocol]:
        """By the name of its door. Raises OSError once the sites are stopping."""
        async with self._starting:
            if self._stack is None:
                raise ConnectionAbortedError("the broker is stopping")
            if name not in self._running:
                self._running[name] = await self._stack.enter_async_context(self._site(name))
        return self._running[name]

    async def admit(self, name: str, stream: asyncio.Transport, peer: Peer, early: bytes) -> None:
        """Given a name, it is a `Door`."""
        protocol, context = (await self.protocol(name))(), copy_context()
        context.run(ADMITTED.set, peer)
        if context.run(adopt, stream, protocol):
            if name not in (CONTROL, PART):
                self._acceptor.hold(stream)
            if early:
                protocol.data_received(early)

    async def _listen(self, bound: BoundListener) -> None:
        await _first_client(bound.sockets)
        protocol = await self.protocol(bound.listener.name)
        await self._acceptor.listen(
            bound.sockets, lambda _: protocol(), bound.tls, bound.proxies, holds=True
        )

    async def _start_no_more(self) -> None:
        async with self._starting:
            self._stack = None


async def _first_client(sockets: list[socket.socket]) -> None:
    loop, has_client = asyncio.get_running_loop(), asyncio.Event()
    for each in sockets:
        loop.add_reader(each, has_client.set)
    try:
        await has_client.wait()
    finally:
        for each in sockets:
            loop.remove_reader(each)


def _log_failure(_: Address, error: OSError) -> None:
    level = logging.WARNING if isinstance(error, HeaderError) else logging.DEBUG
    log.log(level, "an HTTP client's handshake failed: %s", error)
