"""Writing frames into a buffer that leaves in one write."""

from typing import Final, final

from librt.strings import BytesWriter, write_u16_be, write_u32_be

from leveret.protocol.amqp10.frames import AMQP, FRAME_MAX, PREFIX_BYTES
from leveret.protocol.content.buffer import COPY_LIMIT_BYTES, OutputBuffer

_TRANSFER: Final = b"\x00\x53\x14\xc0\x14\x06"
_TRANSFER_BYTES: Final = 25
_UINT: Final = 0x70
_TRUE: Final = 0x41
_FALSE: Final = 0x42


@final
class FrameWriter(OutputBuffer):
    def __init__(self) -> None:
        super().__init__()
        self.room_bytes = 0
        """How much of a message one transfer can carry."""
        self.set_frame_max(FRAME_MAX)

    def set_frame_max(self, size_bytes: int) -> None:
        self.room_bytes = min(size_bytes, FRAME_MAX) - PREFIX_BYTES - _TRANSFER_BYTES

    def fits(self, body: bytes) -> bool:
        return len(body) <= self.room_bytes + _TRANSFER_BYTES

    def frame(self, channel: int, body: bytes, kind: int = AMQP) -> None:
        self._begin(kind, channel, len(body)).write(body)

    def transfer(
        self, channel: int, handle: int, delivery_id: int, size: int, *, settled: bool, more: bool
    ) -> None:
        """`size` bytes of a message must follow. The id also serves as the delivery's tag."""
        buffer = self._begin(AMQP, channel, _TRANSFER_BYTES + size)
        buffer.write(_TRANSFER)
        _write_uint(buffer, handle)
        _write_uint(buffer, delivery_id)
        buffer.write(b"\xa0\x04")
        write_u32_be(buffer, delivery_id)
        buffer.append(0x43)  # Message format 0.
        buffer.append(_TRUE if settled else _FALSE)
        buffer.append(_TRUE if more else _FALSE)

    def piece(self, whole: bytes, start: int, end: int) -> None:
        if end - start <= COPY_LIMIT_BYTES:
            self.raw(whole[start:end])
            return
        if not self.bodies or self.bodies[-1] is not whole:
            self.bodies.append(whole)
        self.attach(memoryview(whole)[start:end])

    def settle(self, channel: int, first: int, last: int, state: bytes, *, received: bool) -> None:
        """Write a disposition, for deliveries that the broker has `received`, or else sent."""
        buffer = self._begin(AMQP, channel, 24 + len(state))
        buffer.write(b"\x00\x53\x15\xd0")
        write_u32_be(buffer, 16 + len(state))
        write_u32_be(buffer, 5)
        buffer.append(_TRUE if received else _FALSE)
        _write_uint(buffer, first)
        _write_uint(buffer, last)
        buffer.append(_TRUE)
        buffer.write(state)

    def _begin(self, kind: int, channel: int, size: int) -> BytesWriter:
        buffer = self._buffer
        write_u32_be(buffer, PREFIX_BYTES + size)
        buffer.append(PREFIX_BYTES // 4)
        buffer.append(kind)
        write_u16_be(buffer, channel)
        return buffer


def _write_uint(buffer: BytesWriter, number: int) -> None:
    buffer.append(_UINT)
    write_u32_be(buffer, number)
