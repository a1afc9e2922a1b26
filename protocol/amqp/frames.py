"""Cutting a byte stream into frames.

A frame is a type octet, a 16-bit channel, a 32-bit payload size, the payload, and an end octet.
"""

from typing import Final, final

from librt.strings import read_u16_be, read_u32_be
from mypy_extensions import i64

from leveret.protocol.content.errors import ConnectionFault, Reply

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"

METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8

FRAME_END: Final = 0xCE
PREFIX_BYTES: Final = 7
OVERHEAD_BYTES: Final = 8
MIN_FRAME_MAX: Final = 4096
FRAME_MAX: Final = 131072
"""What Leveret offers."""
ANNEX_FRAME_MAX: Final = 2 * FRAME_MAX

BASIC_CLASS: Final = 60
CONTENT_PREFIX_BYTES: Final = 12
"""The class id, weight and body size that come before the properties in a content header."""


@final
class FrameReader:
    """Yields frames in place: after `advance`, the payload is `data[start:end]`.

    Call `advance` until it returns False before feeding again. Only a frame that straddles two
    reads is copied, and its size is checked before any of it is kept.
    """

    def __init__(self, frame_max: int) -> None:
        self.frame_max: i64 = frame_max
        self.kind: i64 = 0
        self.channel = 0
        self.data = b""
        self.start: i64 = 0
        self.end: i64 = 0
        self._chunk = b""
        self._offset: i64 = 0
        # The frame that straddles reads: its prefix, then its payload so far.
        self._prefix = b""
        self._pieces: list[bytes | memoryview] = []
        self._missing_bytes = 0
        self._partial_bytes = 0

    def feed(self, chunk: bytes) -> None:
        self._chunk = chunk
        self._offset = 0

    def partial_bytes(self) -> int:
        """The memory that an unfinished frame takes."""
        return self._partial_bytes

    def advance(self) -> bool:
        chunk, offset = self._chunk, self._offset
        if len(self._prefix) == 0 and len(chunk) - offset >= PREFIX_BYTES:
            end = offset + PREFIX_BYTES + self._read_prefix(chunk, offset)
            if end < len(chunk):
                if chunk[end] != FRAME_END:
                    raise _bad_end()
                self.data, self.start, self.end = chunk, offset + PREFIX_BYTES, end
                self._offset = end + 1
                return True
        return self._gather()

    def _gather(self) -> bool:
        if self._offset < len(self._chunk) and self._gather_prefix() and self._gather_payload():
            if self._chunk[self._offset] != FRAME_END:
                raise _bad_end()
            self._offset += 1
            self.data = b"".join(self._pieces)
            self.start, self.end = 0, len(self.data)
            self._prefix = b""
            self._pieces.clear()
            self._partial_bytes = 0
            return True
        self.data = self._chunk = b""
        self._offset = 0
        return False

    def _gather_prefix(self) -> bool:
        if len(self._prefix) < PREFIX_BYTES:
            piece = self._chunk[self._offset : self._offset + PREFIX_BYTES - len(self._prefix)]
            self._prefix += piece
            self._offset += len(piece)
            if len(self._prefix) < PREFIX_BYTES:
                return False
            self._missing_bytes = self._read_prefix(self._prefix, 0)
        return True

    def _gather_payload(self) -> bool:
        """Say whether the payload is whole, and its end octet is next in the chunk."""
        size = min(self._missing_bytes, len(self._chunk) - self._offset)
        if size:
            # A view saves a copy but keeps the whole chunk, which only a large piece is worth.
            chunk = memoryview(self._chunk) if size > MIN_FRAME_MAX else self._chunk
            self._pieces.append(chunk[self._offset : self._offset + size])
            self._partial_bytes += len(self._chunk) if size > MIN_FRAME_MAX else size + 40
            self._missing_bytes -= size
            self._offset += size
        return self._offset < len(self._chunk)

    def _read_prefix(self, data: bytes, offset: i64) -> i64:
        """Take the frame's type and channel, and return the size of its payload."""
        kind: i64 = data[offset]
        if not METHOD <= kind <= BODY and kind != HEARTBEAT:
            raise ConnectionFault(Reply.FRAME_ERROR, f"unknown frame type {kind}")
        size = i64(read_u32_be(data, offset + 3))
        # Like RabbitMQ, forgive clients that leave the frame's own eight bytes out of frame_max.
        if size > self.frame_max:
            raise ConnectionFault(
                Reply.FRAME_ERROR, f"a frame of {size} bytes exceeds frame_max {self.frame_max}"
            )
        self.kind, self.channel = kind, int(read_u16_be(data, offset + 1))
        return size


def _bad_end() -> ConnectionFault:
    return ConnectionFault(Reply.FRAME_ERROR, "a frame does not end with the octet 0xCE")
