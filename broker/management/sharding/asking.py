"""Sending a request on to shards. Shard 0 asks itself in the same way as the others."""

from collections.abc import Iterable, Mapping

from aiohttp import web

from leveret.broker.auth.login import Detour
from leveret.broker.management.http import guard
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.parts import Part, open_part
from leveret.broker.server.doors import OWNER
from leveret.broker.server.shard import Director, Shard


class Refused(Exception):
    """A shard's refusal, which is the answer to the whole request."""

    def __init__(self, response: web.Response) -> None:
        self.response = response


def shard_of(call: Call) -> Shard:
    assert call.runtime.shard is not None
    return call.runtime.shard


def director_of(call: Call) -> Director:
    director = call.context.director()
    if director is None:
        raise ConnectionRefusedError("shard 0 is starting or stopping")
    return director


def all_shards(call: Call) -> range:
    return range(shard_of(call).count)


def present_shards(call: Call) -> list[int]:
    absent = director_of(call).absent()
    return [number for number in all_shards(call) if number not in absent]


def target_of(call: Call, *dropped: str) -> str:
    """The request's own path and query, less any prefix, and less these fields of the query."""
    url = call.request.rel_url
    url = url.without_query_params(*dropped) if dropped else url
    return url.raw_path_qs.removeprefix(call.prefix())


async def send(
    call: Call,
    number: int,
    target: str | None = None,
    method: str | None = None,
    headers: Mapping[str, str] = {},
) -> Part:
    """By default the request as it is. Raises OSError."""
    peer = OWNER if call.is_owner else guard.peer_of(call.context, call.request)
    detour = Detour(guard.node_reached(call.context), {})
    part = await open_part(shard_of(call), number, peer._replace(detour=detour))
    part.send(call.request, target or target_of(call), call.data, method, headers)
    return part


async def ask(
    call: Call,
    shards: Iterable[int],
    target: str | None = None,
    method: str | None = None,
    headers: Mapping[str, str] = {},
) -> list[Part]:
    """They work side by side. Their bodies are yet to be read."""
    method = method or call.request.method.replace("HEAD", "GET")
    parts = [await send(call, number, target, method, headers) for number in shards]
    for part in parts:
        await part.await_head()
    return parts


async def agreed(parts: list[Part]) -> list[Part]:
    """Raises Refused unless all have succeeded."""
    for part in parts:
        if part.status >= 300:
            raise Refused(await part.response())
    return parts


async def relay(call: Call, part: Part) -> web.StreamResponse:
    """If it fails on the way, the connection is cut, so that no part passes for the whole."""
    first = await part.read()
    if not (second := await part.read()):
        return web.Response(status=part.status, headers=part.headers, body=first)
    response = web.StreamResponse(status=part.status, headers=part.headers)
    try:
        await response.prepare(call.request)
        await response.write(first + second)
        async for piece in part.pieces():
            await response.write(piece)
    except OSError:
        if call.request.transport is not None:
            call.request.transport.abort()
    return response
