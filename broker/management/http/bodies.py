"""Large request bodies take turns to arrive when memory is short, as large messages do."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from leveret.broker.hub.limits import LARGE_BODY_BYTES
from leveret.broker.management.http.replies import Refusal
from leveret.broker.server.runtime import Runtime

_COPIES = 4
"""A body is gathered, joined, decoded from JSON, and encoded as a message."""
_POLL_S = 0.01


@asynccontextmanager
async def room_for_body(
    runtime: Runtime, request: web.BaseRequest, max_bytes: int
) -> AsyncIterator[None]:
    """For as long as a body is read and used. One that states no length may be the longest."""
    length = min(request.content_length or max_bytes, max_bytes) if request.body_exists else 0
    if length <= LARGE_BODY_BYTES:
        yield
        return
    memory, size_bytes = runtime.node.memory, _COPIES * length
    # Long enough to outlast another's body that has stalled.
    deadline_ms = runtime.hub.now_ms + 2 * runtime.hub.limits.body_timeout_ms
    while not memory.admit_body(size_bytes, must=False):
        if runtime.hub.now_ms > deadline_ms:
            raise Refusal(503, "service_unavailable", "there is no memory for so large a request")
        await asyncio.sleep(_POLL_S)
    try:
        yield
    finally:
        memory.note_body_end(size_bytes)
