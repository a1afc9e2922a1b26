"""Writing frames into a buffer that leaves in one write."""

from typing import final

from librt.strings import BytesWriter, write_u16_be, write_u32_be, write_u64_be

from leveret.protocol.amqp.frames import (
    BASIC_CLASS,
    BODY,
    CONTENT_PREFIX_BYTES,
    FRAME_END,
    HEADER,
    HEARTBEAT,
    METHOD,
    OVERHEAD_BYTES,
)
from leveret.protocol.amqp.methods import BASIC_ACK, BASIC_DELIVER, BASIC_NACK
from leveret.protocol.content.buffer import COPY_LIMIT_BYTES, OutputBuffer


@final
class FrameWriter(OutputBuffer):
    def __init__(self, frame_max: int) -> None:
        super().__init__()
        self.frame_max = frame_max

    def heartbeat(self) -> None:
        self._begin(HEARTBEAT, 0, 0).append(FRAME_END)

    def method(self, channel: int, payload: bytes) -> None:
        buffer = self._begin(METHOD, channel, len(payload))
        buffer.write(payload)
        buffer.append(FRAME_END)

    def confirm(self, channel: int, tag: int, *, accepted: bool, multiple: bool) -> None:
        """Write a basic.ack, or a basic.nack without requeue."""
        buffer = self._begin(METHOD, channel, 13)
        write_u32_be(buffer, BASIC_ACK if accepted else BASIC_NACK)
        write_u64_be(buffer, tag)
        buffer.append(int(multiple))
        buffer.append(FRAME_END)

    def deliver(
        self, channel: int, consumer_tag: bytes, tag: int, address: bytes, *, redelivered: bool
    ) -> None:
        """Write a basic.deliver. The consumer tag comes encoded as a short string."""
        buffer = self._begin(METHOD, channel, 13 + len(consumer_tag) + len(address))
        write_u32_be(buffer, BASIC_DELIVER)
        buffer.write(consumer_tag)
        write_u64_be(buffer, tag)
        buffer.append(int(redelivered))
        buffer.write(address)
        buffer.append(FRAME_END)

    def content(self, channel: int, properties: bytes, body: bytes) -> None:
        """Write a content header, and the body in as many frames as frame_max calls for."""
        buffer = self._begin(HEADER, channel, CONTENT_PREFIX_BYTES + len(properties))
        write_u32_be(buffer, BASIC_CLASS << 16)
        write_u64_be(buffer, len(body))
        buffer.write(properties)
        buffer.append(FRAME_END)

        room = self.frame_max - OVERHEAD_BYTES
        if len(body) > min(room, COPY_LIMIT_BYTES):
            self._long_body(channel, body, room)
        elif body:
            self._begin(BODY, channel, len(body)).write(body)
            buffer.append(FRAME_END)

    def _long_body(self, channel: int, body: bytes, room: int) -> None:
        view = memoryview(body)
        self.bodies.append(body)
        for start in range(0, len(body), room):
            size = min(room, len(body) - start)
            self._begin(BODY, channel, size)
            self.attach(body if size == len(body) else view[start : start + size])
            self._buffer.append(FRAME_END)

    def _begin(self, kind: int, channel: int, size: int) -> BytesWriter:
        buffer = self._buffer
        buffer.append(kind)
        write_u16_be(buffer, channel)
        write_u32_be(buffer, size)
        return buffer
