"""The client ports of a node that does not lead: it turns clients away, and says who does."""

import asyncio
import html
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import msgspec
from aiohttp import web

from leveret.broker.cluster.registry import Leader
from leveret.broker.management import metrics
from leveret.broker.management.app import serving, ui_file
from leveret.broker.management.context import HTTP, HTTPS, PROMETHEUS, proxies_on
from leveret.broker.management.doorway import Doorway, Factory
from leveret.broker.management.service import MANAGEMENT
from leveret.broker.server.listener import format_address
from leveret.broker.server.machine import http_descriptors
from leveret.broker.server.server import Member, bind_ports
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Tasks
from leveret.broker.server.tls import server_context

log = logging.getLogger("leveret.cluster")

# By protocol: its port's setting, and what the log calls its listener.
_PORTS = {
    "amqp": ("port", "TCP"),
    "amqp/ssl": ("tls_port", "TLS (SSL)"),
    HTTP: ("management_port", "management"),
    HTTPS: ("management_tls_port", "management TLS"),
    PROMETHEUS: ("metrics_port", "metrics"),
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="5">
<title>Follower · Leveret</title>
<link rel="icon" href="/ui/logo.svg">
<link rel="stylesheet" href="/ui/css/base.css">
<link rel="stylesheet" href="/ui/css/shell.css">
<main class="login">
  <img src="/ui/logo.svg" alt="" width="52" height="52">
  <h1>Node {name} is a follower</h1>
  <p>{news}</p>
  <p class="muted">This node serves no clients. Its copy is {copy}.</p>
</main>
"""


class _Refusal(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class Porter:
    def __init__(
        self,
        settings: Settings,
        leader: Callable[[], Leader | None],
        standing: Callable[[], Member],
    ) -> None:
        self.settings = settings
        """With each port that was left to chance fixed, once it has been bound."""
        self._leader = leader
        self._standing = standing
        self._has_announced = False

    @asynccontextmanager
    async def on_duty(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            bound, tasks = bind_ports(stack, self.settings, [MANAGEMENT]), Tasks()
            doorway = Doorway(http_descriptors(self.settings), partial(tasks.spawn, None))
            stack.callback(doorway.close)
            sites = await stack.enter_async_context(AsyncExitStack())
            stack.push_async_callback(tasks.cancel)
            for kind, sockets in bound.items():
                for each in sockets:
                    self._note_port(kind, each)
                    if kind.startswith("amqp"):
                        stack.callback((await loop.create_server(_Refusal, sock=each)).close)
                        continue
                    site = await sites.enter_async_context(serving(self._site(kind)))
                    tls = server_context(self.settings) if kind == HTTPS else None
                    proxies = proxies_on(kind, self.settings)
                    tasks.spawn(None, doorway.accept(each, partial(_ready, site), tls, proxies))
            if not self._has_announced:
                self._has_announced = True
                log.info("Server startup complete")
            yield

    def _note_port(self, kind: str, listener: socket.socket) -> None:
        setting, title = _PORTS[kind]
        address = listener.getsockname()
        self.settings = msgspec.structs.replace(self.settings, **{setting: address[1]})
        if not self._has_announced:
            log.info("started %s listener on %s", title, format_address(address))

    def _site(self, kind: str) -> web.Application:
        site = web.Application()
        site.on_response_prepare.append(_say_close)
        if kind == PROMETHEUS:
            site.add_routes(web.get(path, self._scrape) for path in metrics.PATHS)
        else:
            site.router.add_get(r"/ui/{file:.+\.(css|svg)}", ui_file)
            site.router.add_route("*", "/{path:api|metrics}{rest:.*}", self._refuse)
            site.router.add_route("*", "/{path:.*}", self._show_page)
        return site

    async def _scrape(self, request: web.Request) -> web.Response:
        return metrics.scrape_follower(self._standing())

    async def _refuse(self, request: web.Request) -> web.Response:
        reason = "this node is a follower; there is no leader now"
        if leader := self._leader():
            place = f", at {leader.management_url}" if leader.management_url else ""
            reason = f"this node is a follower; the leader is {leader.name}{place}"
        return web.json_response(
            {"status": "failed", "error": "not_leader", "reason": reason}, status=503
        )

    async def _show_page(self, request: web.Request) -> web.Response:
        me, news = self._standing(), "There is no leader now."
        if leader := self._leader():
            name, url = html.escape(leader.name), html.escape(leader.management_url or "")
            link = f', at <a href="{url}">{url}</a>' if url.startswith("http") else ""
            news = f"The leader is {name}{link}."
        page = _PAGE.format(
            name=html.escape(me.name),
            news=news,
            copy="in sync, so it may take over" if me.is_in_sync else "not in sync",
        )
        return web.Response(text=page, content_type="text/html", status=503)


async def _say_close(request: web.Request, response: web.StreamResponse) -> None:
    """The next request may find this node leading."""
    response.force_close()
    response.headers["Connection"] = "close"


async def _ready(protocol: Factory) -> Factory:
    return protocol
