"""A connection's output, and what happens when its client does not read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, final

from leveret.broker.engine.core.memory import Memory
from leveret.broker.hub.limits import (
    SLICE_BYTES,
    SMALL_WRITE_BYTES,
    UNREAD_REPLY_BYTES,
    WRITE_BYTES,
)
from leveret.protocol.content.buffer import OutputBuffer

if TYPE_CHECKING:
    from leveret.broker.hub.deliveries import Deliveries


class Transport(Protocol):
    """The part of asyncio's that a connection uses."""

    def writelines(self, list_of_data: Iterable[bytes | memoryview], /) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...
    def is_closing(self) -> bool: ...
    def close(self) -> None: ...
    def abort(self) -> None: ...


@final
class Outbox:
    """While the transport is full, deliveries stop and replies gather here, up to a limit."""

    def __init__(self, transport: Transport, buffer: OutputBuffer, memory: Memory) -> None:
        self.buffer = buffer
        self.is_full = False
        self.sent_bytes = 0
        self.writes = 0
        self.waiting: dict[Deliveries, None] = {}
        """The channels with consumers that are paused until there is room."""
        self._transport = transport
        self._memory = memory
        # What its client has yet to read: bodies, which other outboxes may share, and the rest.
        self._bodies: list[bytes] = []
        self._body_bytes = 0
        self._own_bytes = 0
        self._last_write_bytes = 0

    def memory_bytes(self) -> int:
        return self._own_bytes + self._body_bytes

    def has_room(self) -> bool:
        size = self.buffer.size()
        if size >= SMALL_WRITE_BYTES and (size >= WRITE_BYTES or self._memory.is_output_high()):
            self.send()
            return not self.is_full and self.buffer.size() == 0
        return not self.is_full

    def has_more(self) -> bool:
        """Whether a large body is going out in slices, and the transport could take the next."""
        return self.buffer.size() > 0 and not self.is_full

    def is_overrun(self) -> bool:
        if not self.is_full:
            return False
        largest = max([len(body) for body in self._bodies], default=0)
        limit = SMALL_WRITE_BYTES if self._memory.is_output_high() else UNREAD_REPLY_BYTES
        return self.buffer.size() > limit + largest + WRITE_BYTES

    def send(self, *, even_if_full: bool = False) -> None:
        buffer = self.buffer
        size, bodies = buffer.size(), buffer.bodies
        if size and (even_if_full or not self.is_full):
            is_whole = even_if_full or size <= SLICE_BYTES
            chunks = buffer.take() if is_whole else buffer.take_front(SLICE_BYTES)
            self._last_write_bytes = size if is_whole else size - buffer.size()
            size -= self._last_write_bytes
            if self._bodies and size < SMALL_WRITE_BYTES:
                _copy_tail(chunks)
            self.sent_bytes += self._last_write_bytes
            self.writes += 1
            if self._transport.is_closing():
                self.is_full = True
            else:
                self._transport.writelines(chunks)
        if self.is_full or size:
            self._count(bodies)
        elif self._own_bytes or self._body_bytes:
            self.drained()

    def drained(self) -> None:
        self.is_full = False
        if self.buffer.size() < SMALL_WRITE_BYTES:
            self.forget()
            waiting, self.waiting = self.waiting, {}
            for deliveries in waiting:
                deliveries.resume_consumers()

    def forget(self) -> None:
        """Stop counting its memory."""
        for body in self._bodies:
            self._memory.unpin(body)
        self._memory.output_bytes -= self._own_bytes
        self._bodies, self._body_bytes, self._own_bytes = [], 0, 0

    def _count(self, bodies: list[bytes]) -> None:
        """The transport holds at most the last write."""
        for body in bodies:
            self._memory.pin(body)
            self._bodies.append(body)
            self._body_bytes += len(body)
        bodies.clear()
        own_bytes = max(1, self.buffer.size() + self._last_write_bytes - self._body_bytes)
        self._memory.output_bytes += own_bytes - self._own_bytes
        self._own_bytes = own_bytes


def _copy_tail(chunks: list[bytes | memoryview]) -> None:
    """A transport that is not full may keep it for ever, and a view would keep its whole body."""
    index, size = len(chunks), 0
    while index and size < SMALL_WRITE_BYTES:
        index -= 1
        chunks[index] = bytes(chunks[index])
        size += len(chunks[index])
