"""The HTTP ports, within a share of the process's file descriptors. It imports no aiohttp."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from leveret.broker.server.acceptor import Acceptor
from leveret.broker.server.listeners import BoundListener, Listener
from leveret.broker.server.machine import http_descriptors
from leveret.broker.server.proxies import Address, HeaderError
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Tasks

log = logging.getLogger("leveret.management")

Site = Callable[[Listener], AbstractAsyncContextManager[Callable[[], asyncio.Protocol]]]
"""Runs the application behind a listener, and gives its protocol."""

_HANDSHAKE_S = 10.0


def http_acceptor(settings: Settings) -> Acceptor:
    room = http_descriptors(settings)
    return Acceptor(lambda: room, _HANDSHAKE_S, _log_failure)


@asynccontextmanager
async def serving_http(
    acceptor: Acceptor, listeners: list[BoundListener], site: Site
) -> AsyncIterator[None]:
    """Serve those that are for HTTP. Each site is started when its first client connects."""

    async def start(bound: BoundListener) -> None:
        await _first_client(bound.sockets)
        protocol = await sites.enter_async_context(site(bound.listener))
        await acceptor.listen(
            bound.sockets, lambda _: protocol(), bound.tls, bound.proxies, holds=True
        )

    async with AsyncExitStack() as stack:
        stack.push_async_callback(acceptor.close)
        sites, starting = await stack.enter_async_context(AsyncExitStack()), Tasks()
        stack.push_async_callback(acceptor.stop)
        stack.push_async_callback(starting.cancel)
        for bound in listeners:
            if bound.listener.connection_type is None:
                starting.spawn(None, start(bound))
        yield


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
