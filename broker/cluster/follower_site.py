"""What a follower answers by itself over HTTP: probes, its metrics, and that there is no leader."""

import html
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import web

from leveret.broker.cluster.registry import Leader
from leveret.broker.management.api.metrics import as_response
from leveret.broker.management.http.probes import IN_SYNC, LEADER, probe_reply
from leveret.broker.management.http.site import serving, ui_file
from leveret.broker.management.monitoring.metrics import PATHS, of_follower
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.listeners import SCRAPED
from leveret.broker.server.server import Member
from leveret.broker.server.settings import Settings

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="5">
<title>No leader · Leveret</title>
<link rel="icon" href="{prefix}/ui/logo.svg">
<link rel="stylesheet" href="{prefix}/ui/css/base.css">
<link rel="stylesheet" href="{prefix}/ui/css/shell.css">
<main class="login">
  <img src="{prefix}/ui/logo.svg" alt="" width="52" height="52">
  <h1>Node {name} is waiting for a leader</h1>
  <p>{news}</p>
  <p class="muted">Its copy is {copy}.</p>
</main>
"""


class FollowerSite:
    def __init__(
        self,
        settings: Settings,
        certificates: Certificates,
        leader: Callable[[], Leader | None],
        status: Callable[[], Member],
        cluster_name: Callable[[], str],
    ) -> None:
        self._settings = settings
        self._certificates = certificates
        self._leader = leader
        self._status = status
        self._cluster_name = cluster_name

    def __call__(self, door: str) -> AbstractAsyncContextManager[web.Server]:
        site = web.Application()
        site.on_response_prepare.append(_say_close)
        site.add_routes([web.get(LEADER, self._check_leader), web.get(IN_SYNC, self._check_sync)])
        if door in (each.name for each in SCRAPED):
            site.add_routes(web.get(path, self.scrape) for path in PATHS)
            return serving(site)
        site.router.add_get(r"/ui/{file:.+\.(css|svg)}", ui_file)
        site.router.add_route("*", "/{path:api|metrics}{rest:.*}", self._refuse)
        site.router.add_route("*", "/{path:.*}", self._show_page)
        return serving(site, self._settings)

    async def scrape(self, request: web.Request) -> web.Response:
        me, cluster = self._status(), self._cluster_name()
        return as_response(of_follower(me, cluster, self._certificates, request.path))

    async def _check_leader(self, request: web.Request) -> web.Response:
        return probe_reply(None) if self._status().is_leader else await self._refuse(request)

    async def _check_sync(self, request: web.Request) -> web.Response:
        return probe_reply(None if self._status().is_in_sync else "this node is not in sync")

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
            news = f"It cannot reach the leader, which is {name}{link}."
        if me.etcd_error:
            news += " This node cannot reach etcd, so it cannot take over or learn of a new leader."
        page = _PAGE.format(
            prefix=self._settings.path_prefix(),
            name=html.escape(me.name),
            news=news,
            copy="in sync, so it may take over" if me.is_in_sync else "not in sync",
        )
        return web.Response(text=page, content_type="text/html", status=503)


async def _say_close(request: web.Request, response: web.StreamResponse) -> None:
    """The next request may find a leader."""
    response.force_close()
    response.headers["Connection"] = "close"
