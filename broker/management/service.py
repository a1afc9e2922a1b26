"""The management ports of a running broker.

aiohttp costs a fifth of a second and a third of an idle broker's memory, so nothing here imports
it. That happens on a thread, when the first HTTP client connects.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from leveret.broker.links.service import Links
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.ports import serving_http
from leveret.broker.server.control import Accept
from leveret.broker.server.listeners import SCRAPED, Listener
from leveret.broker.server.server import Server


@asynccontextmanager
async def serving_management(server: Server, links: Links) -> AsyncIterator[Accept]:
    """Gives the way in for clients of the control socket, who are served whatever the settings."""
    context = Context(server, links)
    async with serving_http(context.acceptor, server.listeners, partial(_site, context)):
        if server.settings.management:
            context.tasks.spawn(server.runtime, context.rates.keep_sampling())
        try:
            async with _serving_owner(context) as accept:
                yield accept
        finally:
            await context.tasks.cancel()


@asynccontextmanager
async def _serving_owner(context: Context) -> AsyncIterator[Accept]:
    """Its site too is started for the first client."""
    starting = asyncio.Lock()
    protocol: Callable[[], asyncio.Protocol] | None = None

    def load() -> AbstractAsyncContextManager[Callable[[], asyncio.Protocol]]:
        from leveret.broker.management.app import running_for_owner

        return running_for_owner(context)

    async def accept(stream: socket.socket) -> None:
        nonlocal protocol
        with stream:
            async with starting:
                if protocol is None:
                    site = await asyncio.to_thread(load)
                    if context.server.runtime.node.stopping:  # The stack may have been left.
                        return
                    protocol = await stack.enter_async_context(site)
            await asyncio.get_running_loop().connect_accepted_socket(protocol, stream.dup())

    async with AsyncExitStack() as stack:
        yield accept


@asynccontextmanager
async def _site(
    context: Context, listener: Listener
) -> AsyncIterator[Callable[[], asyncio.Protocol]]:
    def load() -> AbstractAsyncContextManager[Callable[[], asyncio.Protocol]]:
        from leveret.broker.management.app import running

        return running(context, for_scrapers=listener in SCRAPED)

    async with await asyncio.to_thread(load) as protocol:
        yield protocol
