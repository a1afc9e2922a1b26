"""The management ports of a running broker.

aiohttp costs a fifth of a second and a third of an idle broker's memory, so nothing here imports
it. That happens on a thread, when the first HTTP client connects.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial

from leveret.broker.links.service import Links
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.ports import Sites
from leveret.broker.server.control import Accept
from leveret.broker.server.doors import CONTROL
from leveret.broker.server.listeners import HTTP, HTTPS, PROMETHEUS
from leveret.broker.server.server import Server
from leveret.broker.server.shard import PART


@asynccontextmanager
async def serving_management(server: Server, links: Links) -> AsyncIterator[Accept]:
    """Gives the way in for clients of the control socket, who are served whatever the settings."""
    context = Context(server, links)
    sites = Sites(context.acceptor, partial(_site, context))

    async def accept_owner(stream: socket.socket) -> None:
        with stream, suppress(ConnectionAbortedError):
            protocol = await sites.protocol(CONTROL)
            await asyncio.get_running_loop().connect_accepted_socket(protocol, stream.dup())

    async with sites.serving(server.listeners):
        names = [CONTROL, PART, PROMETHEUS.name]
        names += [HTTP.name, HTTPS.name] if server.settings.management else []
        server.doors.update({name: partial(sites.admit, name) for name in names})
        if server.settings.management:
            context.tasks.spawn(server.runtime, context.rates.keep_sampling())
        try:
            yield accept_owner
        finally:
            await context.tasks.cancel()


@asynccontextmanager
async def _site(context: Context, door: str) -> AsyncIterator[Callable[[], asyncio.Protocol]]:
    def load() -> AbstractAsyncContextManager[Callable[[], asyncio.Protocol]]:
        from leveret.broker.management.app import running

        return running(context, door)

    async with await asyncio.to_thread(load) as protocol:
        yield protocol
