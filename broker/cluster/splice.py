"""Passing bytes between two sockets, each no faster than the other takes them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import cast

from leveret.broker.hub.limits import SMALL_WRITE_BYTES
from leveret.broker.server.client_protocol import FULL_READ_BYTES, read_bytes

_LINGER_S = 30


class Legs(set["Leg"]):
    """All of a node's. They read into one buffer, and the more there are, the less at once."""

    def __init__(self, memory_bytes: int) -> None:
        self.buffer = memoryview(bytearray(FULL_READ_BYTES))
        self.quarter_bytes = memory_bytes // 4


class Leg(asyncio.BufferedProtocol):
    """One of the two sockets. Until it is joined to the other, it keeps a little of what comes."""

    def __init__(self, legs: Legs, on_made: Callable[[Leg], None] = lambda _: None) -> None:
        self.early = b""
        self.has_ended = False
        """Whether it has nothing more to read."""
        self.on_news: Callable[[], None] = lambda: None
        """Hears of each read before it is joined, and of its end."""
        self._legs = legs
        self._on_made = on_made
        self._other: Leg | None = None
        self._deadline: asyncio.TimerHandle | None = None

    def join(self, other: Leg) -> None:
        self._other, other._other = other, self
        early, self.early = self.early, b""
        if not self.has_ended:
            self.stream.resume_reading()
        other.stream.write(early)
        if self.stream.is_closing():
            other.close()
        elif self.has_ended:
            self.eof_received()

    def release(self) -> asyncio.Transport:
        """Give up its stream, paused, to another protocol."""
        self._legs.discard(self)
        if not self.stream.is_closing():
            self.stream.pause_reading()
        return self.stream

    def close(self) -> None:
        """Once what is written has gone, if that is soon."""
        if not self.stream.is_closing():
            loop = asyncio.get_running_loop()
            self._deadline = loop.call_later(_LINGER_S, self.stream.abort)
            self.stream.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.stream = cast("asyncio.Transport", transport)
        self.stream.set_write_buffer_limits(SMALL_WRITE_BYTES)
        self._legs.add(self)
        self._on_made(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._legs.buffer[: read_bytes(self._legs.quarter_bytes, len(self._legs))]

    def buffer_updated(self, nbytes: int) -> None:
        data = bytes(self._legs.buffer[:nbytes])
        if self._other is None:
            self.early += data
            if len(self.early) >= SMALL_WRITE_BYTES:
                self.stream.pause_reading()
            self.on_news()
        elif not self._other.stream.is_closing():
            self._other.stream.write(data)

    def eof_received(self) -> bool:
        """The answers to what it has sent may still be coming."""
        self.has_ended, other = True, self._other
        if other is None:
            self.on_news()
        elif other.stream.can_write_eof() and not other.stream.is_closing():
            other.stream.write_eof()
        else:
            other.close()
        return self.stream.can_write_eof()

    def pause_writing(self) -> None:
        if self._other is not None and not self._other.stream.is_closing():
            self._other.stream.pause_reading()

    def resume_writing(self) -> None:
        other = self._other
        if other is not None and not (other.has_ended or other.stream.is_closing()):
            other.stream.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_ended = True
        self._legs.discard(self)
        if self._deadline is not None:
            self._deadline.cancel()
        other, self._other = self._other, None
        if other is not None:
            other.close()
        self.on_news()


class LeaderLeg(Leg):
    """The leader never closes only half of a connection."""

    def eof_received(self) -> bool:
        return False
