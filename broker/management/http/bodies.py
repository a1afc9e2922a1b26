"""The memory that large requests and replies take, which is counted until each is answered."""

import asyncio
from collections.abc import Callable, Iterator

from aiohttp import web

from leveret.broker.engine.core.memory import Memory
from leveret.broker.hub.limits import LARGE_BODY_BYTES
from leveret.broker.management.http.replies import Refusal
from leveret.broker.server.runtime import Runtime
from leveret.storage.sizes import MIB

PIECE_BYTES = 3 * 64 * 1024
"""Its base64 needs no padding, so pieces can be encoded one by one."""
LONG_PAYLOAD_BYTES = 4 * MIB
"""A reply encodes a longer one in pieces."""
_COPIES = 4
"""A body is gathered, joined, decoded from JSON, and encoded as a message, or the reverse."""
_POLL_S = 0.01


async def await_room(runtime: Runtime, request: web.BaseRequest, max_bytes: int) -> None:
    """Large bodies take turns when memory is short. One with no length may be the longest."""
    length = min(request.content_length or max_bytes, max_bytes)
    if length <= LARGE_BODY_BYTES:
        return
    memory, size_bytes = runtime.node.memory, _COPIES * length
    # Long enough to outlast another's body that has stalled.
    deadline_ms = runtime.hub.now_ms + 2 * runtime.hub.limits.body_timeout_ms
    while not memory.admit_body(size_bytes, must=False):
        if runtime.hub.now_ms > deadline_ms:
            raise Refusal(503, "service_unavailable", "there is no memory for so large a request")
        await asyncio.sleep(_POLL_S)
    when_answered(lambda: memory.note_body_end(size_bytes))


def pieces_of(body: bytes | memoryview) -> Iterator[bytes]:
    return (bytes(body[start : start + PIECE_BYTES]) for start in range(0, len(body), PIECE_BYTES))


class ReplyShare:
    """What a reply holds of messages. It counts as output that a client has yet to read."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._body_bytes = self._largest_bytes = self._counted_bytes = 0
        when_answered(lambda: self._count(0))

    def grow_to(self, body_bytes: int) -> None:
        """After each message. They are encoded one at a time."""
        self._largest_bytes = max(self._largest_bytes, body_bytes - self._body_bytes)
        self._body_bytes = body_bytes
        self._count(body_bytes + (_COPIES - 1) * min(self._largest_bytes, LONG_PAYLOAD_BYTES))

    def hold(self, body_bytes: int) -> None:
        """For a reply that is written in pieces, and so makes no copies: all that it has now."""
        self._body_bytes = body_bytes
        self._count(body_bytes)

    def is_used_up(self) -> bool:
        is_short = self._memory.output_bytes >= self._memory.quarter_bytes
        return is_short and self._body_bytes > LARGE_BODY_BYTES

    def _count(self, size_bytes: int) -> None:
        self._memory.output_bytes += size_bytes - self._counted_bytes
        self._counted_bytes = size_bytes


def when_answered(action: Callable[[], None]) -> None:
    """aiohttp gives each request a task, which also writes the reply."""
    task = asyncio.current_task()
    assert task is not None
    task.add_done_callback(lambda _: action())
