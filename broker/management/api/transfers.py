"""Exporting a queue's messages to JSON Lines, and importing them."""

import re
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from leveret.broker.auth.principal import WRITE
from leveret.broker.engine.operations.publishing import claim_of
from leveret.broker.engine.queues.base import REFUSED
from leveret.broker.engine.queues.browse import Browser
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.selection import DELAYED, STATES
from leveret.broker.management.api.messages import check_alarm, check_size
from leveret.broker.management.http.asking import answered, until_answered
from leveret.broker.management.http.bodies import PIECE_BYTES, ReplyShare
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.long_lines import SHORT_LINE_BYTES
from leveret.broker.management.http.message_lines import read_line, write_line
from leveret.broker.management.http.replies import Refusal, bad_request, refusal_for
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.scanning import browser_for, filter_in_query, slices
from leveret.broker.management.pacing import paced
from leveret.protocol.content.errors import AmqpError, precondition_failed
from leveret.protocol.content.properties import Summary
from leveret.storage.errors import StorageError
from leveret.storage.formats.message import Message
from leveret.storage.sizes import MIB

routes = ApiRoutes()

_IMPORT_BYTES = 176 * MIB
"""Enough for a body of 128 MiB in base64."""
_IMPORT_COUNT = 100_000
_JSON_LINES = "application/jsonl"
_CONTENT = re.compile(rb"\S")


class _Import(Struct):
    first_line: Annotated[int, Meta(ge=1)] = 1
    """For a client that sends a file in parts, so that errors name the file's lines."""


@routes.get("/api/queues/{vhost}/{queue}/export", Level.MANAGEMENT)
async def export_messages(call: Call) -> object:
    """If it fails on the way, the connection is cut, so that no part passes for the whole."""
    wanted = filter_in_query(call)
    browser = browser_for(call, wanted, [state for state in STATES if state != DELAYED])
    if call.request.method == "HEAD":
        return web.Response(content_type=_JSON_LINES)
    response = web.StreamResponse(headers={"Content-Type": _JSON_LINES})
    response.enable_chunked_encoding()
    await response.prepare(call.request)
    try:
        async with aclosing(_lines(call, browser)) as pieces:
            async for piece in pieces:
                await response.write(piece)
    except (Refusal, AmqpError, StorageError, ConnectionError):
        if call.request.transport is not None:
            call.request.transport.abort()
    return response


@routes.post("/api/queues/{vhost}/{queue}/import", Level.MANAGEMENT, _IMPORT_BYTES)
async def import_messages(call: Call) -> object:
    """Every line is checked first. It then stops at the first message that cannot be taken."""
    session = call.session()
    session.access.check(WRITE, "queue", call.path["queue"])
    session.access.check_publish("")
    queue = session.queue_to_read(call.path["queue"])
    check_alarm(call)
    messages, imported, error = await _read_lines(call, queue), 0, None
    session.producer.only_queue = queue.name
    try:
        async for message in paced(messages.values()):
            await until_answered(partial(_enqueue, call, queue, message))
            imported += 1
    except AmqpError as refusal:
        error = refusal.reason
    except Refusal as refusal:
        error = str(refusal)
    if imported:
        call.audit("messages.imported", vhost=queue.vhost.name, name=queue.name, messages=imported)
    await call.runtime.commit(call.node.store.barrier() if queue.stored else 0)
    next_line = None if error is None else list(messages)[imported]
    return {"imported": imported, "error": error, "next_line": next_line}


async def _lines(call: Call, browser: Browser) -> AsyncGenerator[bytes, None]:
    share, pending = ReplyShare(call.node.memory), bytearray()
    async with aclosing(slices(call, browser)) as walk:
        async for found in walk:
            share.hold(sum(each.message.footprint_bytes() for each in found))
            async for piece in paced(piece for each in found for piece in write_line(each)):
                pending += piece
                if len(pending) >= PIECE_BYTES:
                    yield bytes(pending)
                    pending.clear()
            if pending:
                yield bytes(pending)
                pending.clear()


async def _read_lines(call: Call, queue: Queue) -> dict[int, Message]:
    """By the numbers of their lines."""
    messages: dict[int, Message] = {}
    async for number, text in paced(enumerate(_split(call.data), call.query(_Import).first_line)):
        if len(text) <= SHORT_LINE_BYTES and not _CONTENT.search(text):
            continue
        if len(messages) == _IMPORT_COUNT:
            raise bad_request(f"a request may import at most {_IMPORT_COUNT} messages")
        try:
            message = await read_line(text, queue.name, call.node.scheduler.now_ms)
            check_size(call, message)
            await answered(call.session().producer.review, claim_of(message))
        except (AmqpError, Refusal) as error:
            cause = error if isinstance(error, Refusal) else refusal_for(error, "POST")
            raise Refusal(cause.status, cause.body["error"], f"line {number}: {cause}") from None
        messages[number] = message
    return messages


def _split(data: bytes) -> Iterator[memoryview]:
    """Windows programs may begin a file with a byte order mark."""
    start = len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0
    while start < len(data):
        end = data.find(b"\n", start) + 1 or len(data)
        yield memoryview(data)[start:end]
        start = end


async def _enqueue(call: Call, queue: Queue, message: Message) -> None:
    producer, alarms, summary = call.session().producer, call.runtime.hub.alarms, Summary()
    await call.runtime.until(lambda: alarms.reason or not producer.is_ahead_of_disk())
    check_alarm(call)
    if queue.deleted:
        raise precondition_failed(f"{queue.describe()} was deleted")
    call.session().access.check(WRITE, "queue", queue.name)
    summary.scan(message.properties)
    summary.persistent |= message.persistent
    message.time_ms = call.node.scheduler.now_ms
    if producer.enqueue(message, producer.admit(message, summary), mandatory=False) & REFUSED:
        raise precondition_failed(f"{queue.describe()} is full")
