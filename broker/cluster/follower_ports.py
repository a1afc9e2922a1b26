"""The client ports of a node that does not lead: it turns clients away, and says who does."""

import asyncio
import html
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from aiohttp import web

from leveret.broker.cluster.registry import Leader
from leveret.broker.management.api.metrics import as_response
from leveret.broker.management.http.ports import http_acceptor, serving_http
from leveret.broker.management.http.site import serving, ui_file
from leveret.broker.management.monitoring.metrics import PATHS, of_follower
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.listeners import (
    SCRAPED,
    Listener,
    announce,
    bind_listeners,
    with_ports,
)
from leveret.broker.server.server import Member
from leveret.broker.server.settings import Settings

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="5">
<title>Follower · Leveret</title>
<link rel="icon" href="{prefix}/ui/logo.svg">
<link rel="stylesheet" href="{prefix}/ui/css/base.css">
<link rel="stylesheet" href="{prefix}/ui/css/shell.css">
<main class="login">
  <img src="{prefix}/ui/logo.svg" alt="" width="52" height="52">
  <h1>Node {name} is a follower</h1>
  <p>{news}</p>
  <p class="muted">This node serves no clients. Its copy is {copy}.</p>
</main>
"""


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class FollowerPorts:
    def __init__(
        self,
        settings: Settings,
        certificates: Certificates,
        leader: Callable[[], Leader | None],
        status: Callable[[], Member],
        cluster_name: Callable[[], str],
    ) -> None:
        self.settings = settings
        """With each port that was left to chance fixed, once it has been bound."""
        self._certificates = certificates
        self._leader = leader
        self._status = status
        self._cluster_name = cluster_name
        self._has_announced = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            listeners = bind_listeners(stack, self.settings, self._certificates)
            self.settings = with_ports(self.settings, listeners)
            acceptor = http_acceptor(self.settings)
            await stack.enter_async_context(serving_http(acceptor, listeners, self._site))
            for each in listeners:
                if each.listener.connection_type is not None:
                    await acceptor.listen(each.sockets, lambda _: _HangUp())
            if not self._has_announced:
                self._has_announced = True
                announce(listeners)
            yield

    def _site(self, listener: Listener) -> AbstractAsyncContextManager[web.Server]:
        site = web.Application()
        site.on_response_prepare.append(_say_close)
        if listener in SCRAPED:
            site.add_routes(web.get(path, self._scrape) for path in PATHS)
            return serving(site)
        site.router.add_get(r"/ui/{file:.+\.(css|svg)}", ui_file)
        site.router.add_route("*", "/{path:api|metrics}{rest:.*}", self._refuse)
        site.router.add_route("*", "/{path:.*}", self._show_page)
        return serving(site, self.settings)

    async def _scrape(self, request: web.Request) -> web.Response:
        me, cluster = self._status(), self._cluster_name()
        return as_response(of_follower(me, cluster, self._certificates, request.path))

    async def _refuse(self, request: web.Request) -> web.Response:
        reason = "this node is a follower; there is no leader now"
        if leader := self._leader():
            place = f", at {leader.management_url}" if leader.management_url else ""
            reason = f"this node is a follower; the leader is {leader.name}{place}"
        return web.json_response(
            {"status": "failed", "error": "not_leader", "reason": reason}, status=503
        )

    async def _show_page(self, request: web.Request) -> web.Response:
        me, news = self._status(), "There is no leader now."
        if leader := self._leader():
            name, url = html.escape(leader.name), html.escape(leader.management_url or "")
            link = f', at <a href="{url}">{url}</a>' if url.startswith("http") else ""
            news = f"The leader is {name}{link}."
        if me.etcd_error:
            news += " This node cannot reach etcd, so it cannot take over or learn of a new leader."
        page = _PAGE.format(
            prefix=self.settings.path_prefix(),
            name=html.escape(me.name),
            news=news,
            copy="in sync, so it may take over" if me.is_in_sync else "not in sync",
        )
        return web.Response(text=page, content_type="text/html", status=503)


async def _say_close(request: web.Request, response: web.StreamResponse) -> None:
    """The next request may find this node leading."""
    response.force_close()
    response.headers["Connection"] = "close"
