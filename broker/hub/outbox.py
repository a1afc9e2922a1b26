"""A connection's output, and what happens when its client does not read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, final

from leveret.broker.hub.limits import UNREAD_REPLY_BYTES, WRITE_BYTES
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

    def __init__(self, transport: Transport, buffer: OutputBuffer) -> None:
        self.buffer = buffer
        self.is_full = False
        self.sent_bytes = 0
        self.waiting: dict[Deliveries, None] = {}
        """The channels with consumers that are paused until there is room."""
        self._transport = transport

    def has_room(self) -> bool:
        if self.buffer.size() >= WRITE_BYTES:
            self.send()
        return not self.is_full

    def is_overrun(self) -> bool:
        return self.is_full and self.buffer.size() > UNREAD_REPLY_BYTES

    def send(self, *, even_if_full: bool = False) -> None:
        if self.buffer.size() and (even_if_full or not self.is_full):
            self.sent_bytes += self.buffer.size()
            chunks = self.buffer.take()
            if self._transport.is_closing():
                self.is_full = True
            else:
                self._transport.writelines(chunks)

    def drained(self) -> None:
        self.is_full = False
        waiting, self.waiting = self.waiting, {}
        for deliveries in waiting:
            deliveries.resume_consumers()
