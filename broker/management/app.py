"""The aiohttp applications of the management port and of the metrics port."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from aiohttp import web

from leveret.broker import RABBITMQ_VERSION
from leveret.broker.management.api import (
    audit,
    backups,
    bindings,
    browsing,
    connections,
    dead_letters,
    definitions,
    exchanges,
    explaining,
    features,
    health,
    history,
    holders,
    jobs,
    links,
    logins,
    messages,
    metrics,
    mqtt,
    nodes,
    oauth,
    overview,
    parameters,
    queues,
    status,
    transfers,
    users,
    vhosts,
)
from leveret.broker.management.http import guard
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.dispatch import dispatch, dispatch_for_owner, middleware
from leveret.broker.management.http.routes import ApiRoute
from leveret.broker.management.http.site import serving, ui_file
from leveret.broker.management.monitoring.metrics import PATHS

_MODULES = (
    *(audit, backups, dead_letters, history, holders, transfers),
    *(bindings, browsing, connections, definitions, exchanges, explaining, features, health, jobs),
    *(links, logins, messages, metrics, nodes, overview, parameters, queues, users, vhosts),
    *(mqtt, status),
)
ROUTES: list[ApiRoute] = [route for module in _MODULES for route in module.routes]


@asynccontextmanager
async def running(context: Context, *, for_scrapers: bool) -> AsyncIterator[web.Server]:
    """Gives the protocol factory for the management port, or for the metrics port."""
    app = web.Application(middlewares=[middleware(context.server.runtime)])
    if for_scrapers:
        for path in PATHS:
            app.router.add_get(path, partial(_scrape, context))
    else:
        app.router.add_get("/", ui_file)
        app.router.add_get("/ui/{file:.+}", ui_file)
        app.router.add_get("/api/health/checks/leader", partial(_is_leading, context))
        app.router.add_get(backups.DOWNLOAD, partial(backups.download, context), allow_head=False)
        app.router.add_get("/api/version", _tell_version)
        app.add_routes(oauth.WebLogins(context).routes())
        for route in ROUTES:
            for path in _spellings(route.path):
                app.add_routes([web.route(route.method, path, partial(dispatch, context, route))])
    async with serving(app, None if for_scrapers else context.server.settings) as protocol:
        yield protocol


def running_for_owner(context: Context) -> AbstractAsyncContextManager[web.Server]:
    """Gives the protocol factory for the control socket."""
    app = web.Application(middlewares=[middleware(context.server.runtime)])
    app.add_routes(
        web.route(route.method, path, partial(dispatch_for_owner, context, route))
        for route in ROUTES
        for path in _spellings(route.path)
    )
    return serving(app)


def _spellings(path: str) -> tuple[str, str]:
    """Names may hold braces, the default exchange's may be left empty, and a slash may follow."""
    path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", path)
    path = path.replace("{exchange:[^/]+}/", "{exchange:[^/]*}/")
    return path, path + "/"


async def _tell_version(request: web.Request) -> web.StreamResponse:
    """As in RabbitMQ, it needs no login. AMQP's handshake tells anyone as much."""
    return web.json_response(RABBITMQ_VERSION)


async def _is_leading(context: Context, request: web.Request) -> web.StreamResponse:
    """For load balancers, so it needs no login. A cluster's followers do not serve this API."""
    if context.server.runtime.node.stopping:
        return web.json_response({"status": "failed", "reason": "stopping"}, status=503)
    return web.json_response({"status": "ok"})


async def _scrape(context: Context, request: web.Request) -> web.StreamResponse:
    guard.check_origin(context, request, needs_login=False)
    path = request.path
    if context.server.settings.metrics_per_object and path == "/metrics":
        path = "/metrics/per-object"
    return metrics.answer_scrape(context, request, path)
