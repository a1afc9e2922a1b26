"""Which pages of other origins may call the API, and the headers that tell a browser so.

A page of a listed origin is trusted as the web UI is. One that only `*` admits must bring a
password of its own, as the browser is never told that it may add a remembered login.
"""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from leveret.broker.server.settings import Settings

ANY = "*"
_METHODS = "GET, HEAD, PUT, POST, DELETE"


def admitted_as(settings: Settings, request: web.BaseRequest) -> str | None:
    """The entry of `management_origins` that admits the request's origin."""
    origin, listed = request.headers.get("Origin", "null"), settings.origins()
    if origin in listed:
        return origin
    return ANY if ANY in listed and origin != "null" else None


def needed_preflight(request: web.Request) -> bool:
    """Of the requests that change something, a browser sends only a form's POST without one."""
    return request.method != "POST" or request.content_type == "application/json"


def reply_headers(settings: Settings, request: web.BaseRequest) -> dict[str, str]:
    admitted = admitted_as(settings, request)
    if admitted is None:
        return {}
    logins = {} if admitted == ANY else {"Access-Control-Allow-Credentials": "true"}
    return {"Access-Control-Allow-Origin": admitted, "Vary": "Origin", **logins}


def preflights(settings: Settings) -> Middleware:
    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method != "OPTIONS" or admitted_as(settings, request) is None:
            return await handler(request)
        wanted = request.headers.get("Access-Control-Request-Headers", "")
        headers = {
            "Access-Control-Allow-Methods": _METHODS,
            "Access-Control-Allow-Headers": wanted if wanted.isascii() else "",
            "Access-Control-Max-Age": str(settings.management_preflight_age),
        }
        return web.Response(status=204, headers=headers)

    return answer
