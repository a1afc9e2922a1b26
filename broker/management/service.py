"""The management ports of a running broker.

aiohttp costs a fifth of a second and a third of an idle broker's memory, so nothing here imports
it. That happens on a thread, when the first HTTP client connects.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from leveret.broker.links.service import Links
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.ports import serving_http
from leveret.broker.server.listeners import SCRAPED, Listener
from leveret.broker.server.server import Server
from leveret.broker.server.tasks import Tasks


@asynccontextmanager
async def serving_management(server: Server, links: Links) -> AsyncIterator[None]:
    context, tasks = Context(server, links), Tasks()
    async with serving_http(context.acceptor, server.listeners, partial(_site, context)):
        if server.settings.management:
            tasks.spawn(server.runtime, context.rates.keep_sampling())
        try:
            yield
        finally:
            await tasks.cancel()


@asynccontextmanager
async def _site(
    context: Context, listener: Listener
) -> AsyncIterator[Callable[[], asyncio.Protocol]]:
    def load() -> AbstractAsyncContextManager[Callable[[], asyncio.Protocol]]:
        from leveret.broker.management.app import running

        return running(context, for_scrapers=listener in SCRAPED)

    async with await asyncio.to_thread(load) as protocol:
        yield protocol
