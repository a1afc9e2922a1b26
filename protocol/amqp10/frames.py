"""Cutting a byte stream into frames.

A frame is a 32-bit size, the offset of its body in words of four bytes, a type, a 16-bit channel,
and the body. A protocol header takes as many bytes as those four fields, and comes between frames.
"""

from typing import Final, final

from librt.strings import read_u16_be, read_u32_be

from leveret.protocol.content.errors import ConnectionFault, Reply

SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
AMQP_HEADER: Final = b"AMQP\x00\x01\x00\x00"

AMQP: Final = 0
SASL: Final = 1
PROTOCOL_HEADER: Final = -1

PREFIX_BYTES: Final = 8
MIN_FRAME_MAX: Final = 512
FRAME_MAX: Final = 131072
"""What Leveret offers, and the most that it sends."""

_MAGIC: Final = 0x414D5150


@final
class FrameReader:
    """Yields frames in place: after `advance`, the body is `data[start:end]`.

    Call `advance` until it returns False before feeding again.
    """

    def __init__(self) -> None:
        self.kind: int = AMQP
        self.channel = 0
        self.data = b""
        self.start = 0
        self.end = 0
        self._chunk = b""
        self._offset = 0
        self._partial = bytearray()  # The frame that straddles reads.

    def feed(self, chunk: bytes) -> None:
        self._chunk, self._offset = chunk, 0

    def partial_bytes(self) -> int:
        return len(self._partial)

    def advance(self) -> bool:
        chunk, offset = self._chunk, self._offset
        if len(self._partial) == 0 and len(chunk) - offset >= PREFIX_BYTES:
            end = offset + _measure(chunk, offset)
            if end <= len(chunk):
                self._offset = end
                self._point_at(chunk, offset, end)
                return True
        if self._gather(PREFIX_BYTES) and self._gather(
            _measure(bytes(self._partial[:PREFIX_BYTES]), 0)
        ):
            frame, self._partial = bytes(self._partial), bytearray()
            self._point_at(frame, 0, len(frame))
            return True
        self.data = self._chunk = b""
        self._offset = 0
        return False

    def _gather(self, size_bytes: int) -> bool:
        end = min(self._offset + size_bytes - len(self._partial), len(self._chunk))
        if end > self._offset:
            self._partial += memoryview(self._chunk)[self._offset : end]
            self._offset = end
        return len(self._partial) >= size_bytes

    def _point_at(self, data: bytes, start: int, end: int) -> None:
        self.data, self.end = data, end
        if data[start]:
            self.kind, self.channel, self.start = PROTOCOL_HEADER, 0, start
        else:
            self.kind, self.start = data[start + 5], start + 4 * data[start + 4]
            self.channel = int(read_u16_be(data, start + 6))


def _measure(data: bytes, offset: int) -> int:
    size = int(read_u32_be(data, offset))
    if size == _MAGIC:
        return PREFIX_BYTES
    if size > FRAME_MAX:
        raise framing_error(f"a frame of {size} bytes exceeds max-frame-size {FRAME_MAX}")
    if not PREFIX_BYTES <= 4 * data[offset + 4] <= size:
        raise framing_error("a frame's body does not begin within it")
    return size


def framing_error(reason: str) -> ConnectionFault:
    return ConnectionFault(Reply.FRAME_ERROR, reason)
