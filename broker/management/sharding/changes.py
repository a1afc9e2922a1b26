"""Requests that involve both the directory and what other shards hold."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from urllib.parse import quote

import msgspec
from aiohttp import web

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.node.placements import NOWHERE, Placement
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import streamed
from leveret.broker.management.http.parts import ADMITTED_HEADER
from leveret.broker.management.http.replies import Refusal, encode, report, wants_report
from leveret.broker.management.http.routes import Handler
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.sharding.asking import (
    agreed,
    all_shards,
    ask,
    director_of,
    present_shards,
    relay,
    target_of,
)
from leveret.broker.server.tasks import within
from leveret.protocol.content.strings import to_bytes

_PATIENCE_S = 10.0


async def at_owner(call: Call, handler: Handler) -> object:
    """For a path that names a virtual host."""
    shard = await _owner(call)
    if shard == 0:
        return await handler(call)
    [part] = await ask(call, [shard], method=call.request.method)
    return await relay(call, part)


async def put_vhost(call: Call, handler: Handler) -> object:
    """A new one is made on shard 0, and then moves."""
    is_new = not call.node.has_vhost(call.path["vhost"])
    async with call.context.placing_lock if is_new else nullcontext():
        answer = await at_owner(call, handler)
    await _await_settled(call, [call.path["vhost"]])
    return answer


async def delete_vhost(call: Call, handler: Handler) -> object:
    """Its owner makes the checks. Shard 0 then marks it, and the owner follows the mark."""
    name = call.path["vhost"]
    async with director_of(call).steady(name):
        if (shard := await _owner(call)) == 0:
            answer = await handler(call)
            await call.runtime.until(lambda: not call.node.catalog.unsaved)
            return answer
        [part] = await ask(call, [shard])
        answer = await part.response()
        if part.status < 300 or part.status == 404:
            director_of(call).delete(name)
    await _await_settled(call, [name])
    return answer


async def delete_user(call: Call, handler: Handler) -> object:
    """Or preview that. Its clients on other shards go too, with their temporary queues."""
    if call.request.method != "DELETE" or Loss.is_wanted(call):
        path = target_of(call).partition("?")[0].rstrip("/")
        preview = f"{path}/preview" if call.request.method == "DELETE" else path
        lost: Counter[str] = Counter()
        for part in await ask(call, present_shards(call)[1:], preview, "GET"):
            lost.update((await part.json()).get("counts", {}))
        call.lost_elsewhere = {kind: count for kind, count in lost.items() if kind != "permissions"}
    return await handler(call)


async def export_definitions(call: Call, _: Handler) -> object:
    async with director_of(call).steady():
        parts = await agreed(await ask(call, all_shards(call)))
    kind = dict[str, msgspec.Raw]
    return streamed(_as_one([msgspec.json.decode(await e.read_all(), type=kind) for e in parts]))


async def preview_import(call: Call, _: Handler) -> object:
    async with director_of(call).steady():
        parts = await agreed(await ask(call, all_shards(call)))
    return _reports_as_one([await part.json() for part in parts])


async def import_definitions(call: Call, handler: Handler) -> object:
    """Every shard rehearses its part before any applies one."""
    director, others = director_of(call), all_shards(call)[1:]
    # The import may change the importer's own password or tags.
    admitted = {ADMITTED_HEADER: quote(to_bytes(call.user.name))} if call.is_stored_user() else {}
    async with call.context.placing_lock, director.steady():
        await agreed(await ask(call, others, "/api/definitions-preview"))
        earlier = set(call.node.vhosts)
        own = await handler(call)
        await call.runtime.until(lambda: not call.node.catalog.unsaved)
        await director.await_others()
        try:
            parts = await agreed(await ask(call, others, headers=admitted))
        finally:  # Only now, or a shard might take a new one's entries a second time.
            new = [n for n in call.node.vhosts if n not in earlier and call.node.owns(n)]
            director.place(name for name in new if call.node.placements.of(name).is_settled())
    await _await_settled(call, new)
    if not (wants_report(call.request) and isinstance(own, web.Response)):
        return own
    assert isinstance(own.body, bytes)
    return report(
        _reports_as_one([msgspec.json.decode(own.body), *[await e.json() for e in parts]])
    )


async def _owner(call: Call) -> int:
    name, placements = call.path["vhost"], call.node.placements
    if not await _wait(call, lambda: _is_in_service(placements.of(name))):
        raise Refusal(503, "service_unavailable", f"vhost '{name}' is moving or being deleted")
    await director_of(call).await_others()
    return max(0, placements.of(name).shard)


def _is_in_service(placement: Placement) -> bool:
    return placement.target == NOWHERE and placement.shard != NOWHERE


async def _await_settled(call: Call, names: list[str]) -> None:
    """If that takes long, it goes on after the answer."""
    await _wait(call, lambda: all(call.node.placements.of(name).is_settled() for name in names))


async def _wait(call: Call, condition: Callable[[], bool]) -> bool:
    await within(_PATIENCE_S, call.runtime.until(condition))
    return condition()


async def _as_one(documents: list[dict[str, msgspec.Raw]]) -> AsyncIterator[bytes]:
    separator = b"{"
    for key in dict.fromkeys(key for each in documents for key in each):
        values = [bytes(each[key]) for each in documents if key in each]
        if values[0].startswith(b"["):
            value = b"[%b]" % b",".join(filter(None, (each[1:-1] for each in values)))
        else:
            value = b"true" if b"true" in values else values[0]
        yield b"%b%b:%b" % (separator, encode(key), value)
        separator = b","
    yield b"}"


def _reports_as_one(reports: list[Json]) -> Json:
    """Each field is a list or a count."""
    first, *others = reports
    return {key: sum((each[key] for each in others), value) for key, value in first.items()}
