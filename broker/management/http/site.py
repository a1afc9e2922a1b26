"""Running an aiohttp application, with the headers of every reply and the UI's files."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from leveret.broker.management.http import cors
from leveret.broker.server.backend_settings.oauth import MAX_TOKEN_BYTES, OAUTH
from leveret.broker.server.settings import Settings

_UI = Path(__file__).parents[1] / "ui"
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
_ROOM_FOR_A_TOKEN: dict[str, Any] = {"max_field_size": MAX_TOKEN_BYTES + 64, "max_headers": 64}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for a client that does not speak HTTP, or leaves mid-reply."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, (HttpProcessingError, ConnectionError))


_server_log = logging.getLogger("leveret.management.http")
_server_log.addFilter(_is_our_fault)


@asynccontextmanager
async def serving(
    app: web.Application, settings: Settings | None = None, *, takes_tokens: bool = False
) -> AsyncIterator[web.Server]:
    """Give the settings for the management port, which alone they are about."""
    if settings is not None:
        if prefix := settings.path_prefix():
            app = _under(prefix, app)
        app.middlewares.insert(0, cors.preflights(settings))
    app.on_response_prepare.append(partial(_add_headers, settings))
    takes_tokens |= settings is not None and OAUTH in settings.auth.names()
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=_server_log,
        auto_decompress=False,
        keepalive_timeout=_KEEP_ALIVE_S,
        shutdown_timeout=_SHUTDOWN_S,
        **(_ROOM_FOR_A_TOKEN if takes_tokens else {}),
    )
    await runner.setup()
    assert runner.server is not None
    try:
        yield runner.server
    finally:
        await runner.cleanup()


def _under(prefix: str, app: web.Application) -> web.Application:
    async def lead_in(request: web.Request) -> web.StreamResponse:
        """The UI's links are relative, so its address must end in a slash."""
        return web.Response(status=302, headers={"Location": f"{prefix}/"})

    outer = web.Application()
    outer.add_routes(web.get(path, lead_in) for path in ("/", prefix))
    outer.add_subapp(prefix, app)
    return outer


async def _add_headers(
    settings: Settings | None, request: web.Request, response: web.StreamResponse
) -> None:
    response.headers.update(_HEADERS)
    if settings is not None:  # A browser enforces each of several content security policies.
        response.headers.extend(settings.http_headers())
        response.headers.extend(cors.reply_headers(settings, request))


def _ui_files() -> dict[str, Path]:
    return {path.relative_to(_UI).as_posix(): path for path in _UI.rglob("*") if path.is_file()}


async def ui_file(request: web.Request) -> web.StreamResponse:
    files = await asyncio.to_thread(_ui_files)
    path = files.get(request.match_info.get("file", "index.html"))
    if path is None:
        raise web.HTTPNotFound
    return web.FileResponse(path)
