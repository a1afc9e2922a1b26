"""The metrics, on the management port and so behind a login."""

from collections.abc import AsyncIterator

from aiohttp import web

from leveret.broker.management.http.call import Call
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.metrics import PATHS, of_broker

routes = ApiRoutes()


@routes.get(PATHS[0], Level.MONITORING)
@routes.get(PATHS[1], Level.MONITORING)
@routes.get(PATHS[2], Level.MONITORING)
async def scrape(call: Call) -> object:
    return answer_scrape(call.context, call.request, call.local_path())


def answer_scrape(context: Context, request: web.Request, path: str) -> web.Response:
    vhosts, families = (request.query.getall(name, []) for name in ("vhost", "family"))
    return as_response(of_broker(context, path, vhosts, families))


def as_response(text: AsyncIterator[bytes]) -> web.Response:
    content_type = "text/plain; version=0.0.4; charset=utf-8"
    return web.Response(body=text, headers={"Content-Type": content_type})
