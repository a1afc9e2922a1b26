"""The aiohttp applications, and the one path that every request takes to its handler."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from leveret.broker.management import guard, metrics
from leveret.broker.management.api import (
    bindings,
    browsing,
    connections,
    definitions,
    exchanges,
    explaining,
    health,
    jobs,
    links,
    messages,
    overview,
    parameters,
    queues,
    users,
    vhosts,
)
from leveret.broker.management.call import Call
from leveret.broker.management.context import Context
from leveret.broker.management.replies import Refusal, not_found, refusal_for, reply
from leveret.broker.management.routes import Level, Route
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import Waking
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.strings import printable
from leveret.storage.errors import StorageError

log = logging.getLogger("leveret.management")

_MODULES = (
    *(bindings, browsing, connections, definitions, exchanges, explaining, health, jobs, links),
    *(messages, metrics, overview, parameters, queues, users, vhosts),
)
ROUTES: list[Route] = [route for module in _MODULES for route in module.routes]

_UI = Path(__file__).with_name("ui")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Server": "Leveret",
    "X-Content-Type-Options": "nosniff",
}
_KEEP_ALIVE_S = 75
_SHUTDOWN_S = 0.5


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for a client that does not speak HTTP, or leaves mid-reply."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, (HttpProcessingError, ConnectionError))


_server_log = log.getChild("http")
_server_log.addFilter(_is_our_fault)


@asynccontextmanager
async def running(context: Context, *, for_scrapers: bool) -> AsyncIterator[web.Server]:
    """Gives the protocol factory for the management port, or for the metrics port."""
    runtime = context.server.runtime

    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        return await Waking(runtime, _answer_errors(runtime, request, handler))

    app = web.Application(middlewares=[answer])
    if for_scrapers:
        for path in metrics.PATHS:
            app.router.add_get(path, partial(_scrape, context))
    else:
        app.router.add_get("/", ui_file)
        app.router.add_get("/ui/{file:.+}", ui_file)
        app.router.add_get("/api/health/checks/leader", partial(_is_leading, context))
        for route in ROUTES:
            for path in _spellings(route.path):
                app.router.add_route(route.method, path, partial(_dispatch, context, route))
    async with serving(app) as protocol:
        yield protocol


@asynccontextmanager
async def serving(app: web.Application) -> AsyncIterator[web.Server]:
    app.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=_server_log,
        auto_decompress=False,
        keepalive_timeout=_KEEP_ALIVE_S,
        shutdown_timeout=_SHUTDOWN_S,
    )
    await runner.setup()
    assert runner.server is not None
    try:
        yield runner.server
    finally:
        await runner.cleanup()


def _spellings(path: str) -> tuple[str, str]:
    """Names may hold braces, the default exchange's may be left empty, and a slash may follow."""
    path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", path)
    path = path.replace("{exchange:[^/]+}/", "{exchange:[^/]*}/")
    return path, path + "/"


async def _is_leading(context: Context, request: web.Request) -> web.StreamResponse:
    """For load balancers, so it needs no login. A cluster's followers do not serve this API."""
    if context.server.runtime.node.stopping:
        return web.json_response({"status": "failed", "reason": "stopping"}, status=503)
    return web.json_response({"status": "ok"})


async def _dispatch(context: Context, route: Route, request: web.Request) -> web.StreamResponse:
    guard.check_origin(context, request)
    user = guard.log_in(context, request)
    guard.authorise(user, route, request.match_info.get("vhost"))
    context.acceptor.note_login(request.transport)
    data = b""
    if request.body_exists:
        data = await _read(context, request.clone(client_max_size=route.max_body_bytes))
        user = guard.log_in(context, request)  # Its rights may have gone while it was sending.
        guard.authorise(user, route, request.match_info.get("vhost"))
    call = Call(context, request, user, data)
    result = await route.handler(call)
    if route.method != "GET":
        await call.runtime.commit(call.node.catalog.position)
        # Changes are worth a line. The POSTs that anyone may send are mostly publishes and gets.
        is_routine = route.method == "POST" and route.level == Level.MANAGEMENT
        level = logging.DEBUG if is_routine else logging.INFO
        path = printable(request.rel_url.raw_path)
        host = guard.peer_of(context, request).name
        log.log(level, "%s: user %r: %s %s", host, user.name, route.method, path)
    if isinstance(result, web.StreamResponse):
        return result
    return web.Response(status=204) if result is None else reply(result)


async def _scrape(context: Context, request: web.Request) -> web.StreamResponse:
    guard.check_origin(context, request)
    if context.server.settings.metrics_per_object and request.path == "/metrics":
        request = request.clone(rel_url=request.rel_url.with_path("/metrics/per-object"))
    return metrics.scrape(context, request)


async def _read(context: Context, request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(context.server.settings.body_timeout / 1000):
            return await request.read()
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise web.HTTPBadRequest from None


async def _answer_errors(
    runtime: Runtime, request: web.Request, handler: Handler
) -> web.StreamResponse:
    try:
        return await handler(request)
    except guard.LoginFailed as refusal:
        response = refusal.response()
        if "X-Requested-With" not in request.headers:  # The UI has a login form of its own.
            response.headers["WWW-Authenticate"] = 'Basic realm="Leveret", charset="UTF-8"'
        return response
    except Refusal as refusal:
        return refusal.response()
    except AmqpError as error:
        return refusal_for(error).response()
    except web.HTTPNotFound:
        return not_found("there is no such route").response()
    except web.HTTPError as error:
        name = error.reason.lower().replace(" ", "_")
        response = Refusal(error.status, name, error.text or error.reason).response()
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except StorageError as error:
        return Refusal(503, "service_unavailable", str(error)).response()
    except Exception as bug:
        if request.method != "GET":  # That changes nothing, and so leaves nothing half done.
            runtime.fail_if_fatal(bug)
        log.exception("%s %s: internal error", request.method, printable(request.rel_url.raw_path))
        return Refusal(500, "internal_error", "see the broker's log").response()


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _ui_files() -> dict[str, Path]:
    return {path.relative_to(_UI).as_posix(): path for path in _UI.rglob("*") if path.is_file()}


async def ui_file(request: web.Request) -> web.StreamResponse:
    files = await asyncio.to_thread(_ui_files)
    path = files.get(request.match_info.get("file", "index.html"))
    if path is None:
        raise web.HTTPNotFound
    return web.FileResponse(path)
