"""Searching a queue, and handling one of its messages. RabbitMQ has no routes for these."""

from collections.abc import AsyncIterator
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.messages.ids import format_id
from leveret.broker.engine.operations.finding import remove
from leveret.broker.engine.queues.browse import Browsed
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.selection import DEAD_LETTERING, DELAYED, READY, STATES, UNACKED
from leveret.broker.management.api.holders import Place, holders_of
from leveret.broker.management.http.annexes import describe_annex
from leveret.broker.management.http.bodies import ReplyShare, pieces_of
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.payloads import Payloads
from leveret.broker.management.http.replies import Refusal
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.scanning import browser_for, filter_in_query, find, scan
from leveret.broker.management.http.typed_headers import typed_headers
from leveret.broker.management.pacing import paced
from leveret.protocol.content.properties import Properties
from leveret.storage.sizes import MIB

routes = ApiRoutes()

_REPLY_BYTES = 8 * MIB
"""A page ends early, with the message that takes it past this."""

_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _View(Struct):
    truncate: _Count = 50_000
    typed_headers: bool = False


class _Page(Struct):
    offset: _Count | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


@routes.get("/api/queues/{vhost}/{queue}/messages", Level.MANAGEMENT)
async def browse_queue(call: Call) -> object:
    """A search looks wherever a message may be. Without a filter, only ready ones are shown."""
    page, view = call.query(_Page), call.query(_View)
    wanted = filter_in_query(call, _Page, _View)
    browser = browser_for(call, wanted, [READY] if wanted.is_empty() else STATES, page.offset or 0)
    total, share = browser.count(), ReplyShare(call.node.memory)
    messages: dict[Place, Json] = {}
    payloads, reply_bytes = Payloads(), 0

    def take(found: Browsed) -> bool:
        nonlocal reply_bytes
        messages[found.lane, found.seq] = _describe(found, view, payloads)
        reply_bytes += len(found.message.properties) + min(len(found.message.body), view.truncate)
        share.grow_to(reply_bytes)
        return len(messages) < page.limit and reply_bytes <= _REPLY_BYTES

    progress = await scan(call, browser, take)
    await _name_holders(call, browser.queue, messages)
    is_by_number = (
        wanted.is_empty() and page.offset is not None and "state" not in call.request.query
    )
    answer = {"total": total, "offset": page.offset or 0, "messages": list(messages.values())}
    return payloads.reply(answer if is_by_number else answer | progress)


@routes.get("/api/queues/{vhost}/{queue}/messages/{id}", Level.MANAGEMENT)
async def show_message(call: Call) -> object:
    found, payloads = await find(call), Payloads()
    ReplyShare(call.node.memory).hold(len(found.message.body))
    described = _describe(found, call.query(_View), payloads)
    await _name_holders(call, call.queue(), {(found.lane, found.seq): described})
    return payloads.reply(described)


@routes.get("/api/queues/{vhost}/{queue}/messages/{id}/body", Level.MANAGEMENT)
async def download_body(call: Call) -> object:
    """Never under the publisher's content type, which could make it a page of this site."""
    found = await find(call)
    body = found.message.body
    ReplyShare(call.node.memory).hold(len(body))

    async def pieces() -> AsyncIterator[bytes]:
        async for piece in paced(pieces_of(body)):
            yield piece

    headers = {"Content-Disposition": f'attachment; filename="{format_id(found.id())}.bin"'}
    return web.Response(body=pieces(), content_type="application/octet-stream", headers=headers)


@routes.delete("/api/queues/{vhost}/{queue}/messages/{id}", Level.MANAGEMENT)
async def delete_message(call: Call) -> None:
    """Like a purge, the answer waits until a crash cannot undo it."""
    session = call.session()
    queue, found = session.queue_to_read(call.path["queue"]), await find(call)
    await call.runtime.until(lambda: not queue.pauses or queue.deleted)
    if not remove(session, queue, found):
        raise Refusal(409, "conflict", await _why_it_stays(call, queue, await find(call)))
    subject = {"vhost": queue.vhost.name, "name": queue.name}
    call.audit("messages.deleted", **subject, messages=1, id=format_id(found.id()))
    await call.runtime.commit(call.node.store.barrier() if found.is_stored else 0)


async def _why_it_stays(call: Call, queue: Queue, found: Browsed) -> str:
    if found.state == DEAD_LETTERING:
        return "the message has died, and is on its way to the dead-letter exchange"
    if found.state == DELAYED:
        return "the message is due, and waits for room in a full queue"
    place = found.lane, found.seq
    holder = (await holders_of(call, queue, {place})).get(place)
    if holder is None:
        return "the message is being delivered or returned; try again"
    who = "a basic.get" if holder["kind"] == "get" else f"consumer '{holder['consumer_tag']}'"
    return (
        f"the message is unacknowledged, with {who} of user '{holder['user']}' on connection "
        f"'{holder['connection']}'; it can be deleted once that gives it back or is closed"
    )


async def _name_holders(call: Call, queue: Queue, messages: dict[Place, Json]) -> None:
    held = {place for place, message in messages.items() if message["state"] == UNACKED}
    for place, holder in (await holders_of(call, queue, held)).items():
        messages[place]["holder"] = holder


def _describe(found: Browsed, view: _View, payloads: Payloads) -> Json:
    message = found.message
    described = payloads.describe(message, view.truncate) | {
        "id": format_id(found.id()),
        "state": found.state,
        "position": found.position if found.state == READY else None,
        "redelivered": found.redelivered,
        "failures": found.failures,
        "truncated": len(message.body) > view.truncate,
        "enqueued_at": found.enqueued_ms,
        "due_at": found.due_ms,
        "holder": None,
    }
    if message.annex():
        described["amqp10"] = describe_annex(message, view.truncate)
    if view.typed_headers:
        described["typed_headers"] = typed_headers(Properties(message.properties))
    return described
