"""Browsing a queue by pages, which RabbitMQ has no route for."""

from contextlib import aclosing
from typing import Annotated

from msgspec import Meta, Struct

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.queues.browse import Browsed
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import describe_message
from leveret.broker.server.browsing import browse
from leveret.storage.sizes import MIB

routes = ApiRoutes()

_REPLY_BYTES = 8 * MIB
"""A page ends early, with the message that takes it past this."""

_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _Page(Struct):
    offset: _Count = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    truncate: _Count = 50_000


@routes.get("/api/queues/{vhost}/{queue}/messages", Level.MANAGEMENT)
async def browse_queue(call: Call) -> object:
    queue, query = call.session().queue_to_read(call.path["queue"]), call.query(_Page)
    total, reply_bytes = queue.ready_count(), 0
    messages: list[Json] = []
    async with aclosing(browse(call.runtime, queue, query.limit, query.offset)) as found:
        async for each in found:
            messages.append(_describe(each, query.offset + len(messages), query.truncate))
            reply_bytes += len(each.message.properties) + len(messages[-1]["payload"])
            if reply_bytes > _REPLY_BYTES:
                break
    return {"total": total, "offset": query.offset, "messages": messages}


def _describe(browsed: Browsed, position: int, truncate: int) -> Json:
    message = browsed.message
    return describe_message(message, truncate) | {
        "position": position,
        "redelivered": browsed.redelivered,
        "truncated": len(message.body) > truncate,
        "enqueued_at": message.time_ms,
    }
