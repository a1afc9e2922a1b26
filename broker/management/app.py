"""The aiohttp applications of the management port, the metrics port and the control socket."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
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
from leveret.broker.management.http.dispatch import (
    dispatch,
    dispatch_for_owner,
    dispatch_part,
    middleware,
)
from leveret.broker.management.http.probes import LEADER, PROBES, probe_reply
from leveret.broker.management.http.routes import ApiRoute
from leveret.broker.management.http.site import serving, ui_file
from leveret.broker.management.monitoring.metrics import PATHS
from leveret.broker.management.sharding.routing import across_shards
from leveret.broker.server.doors import CONTROL
from leveret.broker.server.listeners import SCRAPED
from leveret.broker.server.shard import PART

_MODULES = (
    *(audit, backups, dead_letters, history, holders, transfers),
    *(bindings, browsing, connections, definitions, exchanges, explaining, features, health, jobs),
    *(links, logins, messages, metrics, nodes, overview, parameters, queues, users, vhosts),
    *(mqtt, status),
)
ROUTES: list[ApiRoute] = [route for module in _MODULES for route in module.routes]
_Dispatch = Callable[[Context, ApiRoute, web.Request], Awaitable[web.StreamResponse]]


def running(context: Context, door: str) -> AbstractAsyncContextManager[web.Server]:
    """Gives the protocol factory for the door of this name."""
    app = web.Application(middlewares=[middleware(context.server.runtime)])
    if door == PART:
        app.add_routes(_api_routes(context, dispatch_part, ROUTES))
        return serving(app, takes_tokens=True)
    routes = ROUTES if context.server.runtime.shard is None else list(map(across_shards, ROUTES))
    if door == CONTROL:
        app.add_routes(_api_routes(context, dispatch_for_owner, routes))
        return serving(app)
    app.add_routes(web.get(path, partial(_answer_probe, context)) for path in PROBES)
    if door in (each.name for each in SCRAPED):
        app.add_routes(web.get(path, partial(_scrape, context)) for path in PATHS)
        return serving(app)
    app.router.add_get("/", ui_file)
    app.router.add_get("/ui/{file:.+}", ui_file)
    app.router.add_get(backups.DOWNLOAD, partial(backups.download, context), allow_head=False)
    app.router.add_get("/api/version", _tell_version)
    app.add_routes(oauth.WebLogins(context).routes())
    app.add_routes(_api_routes(context, dispatch, routes))
    return serving(app, context.server.settings)


def _api_routes(context: Context, handle: _Dispatch, routes: list[ApiRoute]) -> list[web.RouteDef]:
    return [
        web.route(route.method, path, partial(handle, context, route))
        for route in routes
        for path in _spellings(route.path)
    ]


def _spellings(path: str) -> tuple[str, str]:
    """Names may hold braces, the default exchange's may be left empty, and a slash may follow."""
    path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", path)
    path = path.replace("{exchange:[^/]+}/", "{exchange:[^/]*}/")
    return path, path + "/"


async def _tell_version(request: web.Request) -> web.StreamResponse:
    """As in RabbitMQ, it needs no login. AMQP's handshake tells anyone as much."""
    return web.json_response(RABBITMQ_VERSION)


async def _answer_probe(context: Context, request: web.Request) -> web.StreamResponse:
    """A client that another node has forwarded is asking about that one."""
    if context.server.runtime.node.stopping:
        return probe_reply("stopping")
    name = guard.node_reached(context)
    if name == context.node_name:
        return probe_reply(None)
    if request.path.endswith(LEADER):
        return probe_reply("this node is a follower")
    is_in_sync = any(each.name == name and each.is_in_sync for each in context.members())
    return probe_reply(None if is_in_sync else "this node is not in sync")


async def _scrape(context: Context, request: web.Request) -> web.StreamResponse:
    guard.check_origin(context, request, needs_login=False)
    path = request.path
    if context.server.settings.metrics_per_object and path == "/metrics":
        path = "/metrics/per-object"
    return metrics.answer_scrape(context, request, path)
