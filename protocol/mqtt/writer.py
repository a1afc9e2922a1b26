"""Writing packets into a buffer that leaves in one write."""

from typing import final

from librt.strings import write_u16_be

from leveret.protocol.content.buffer import OutputBuffer
from leveret.protocol.mqtt.fields import variable, variable_size
from leveret.protocol.mqtt.packets import PUBLISH, UNSUBACK
from leveret.protocol.mqtt.reasons import SUCCESS, UNSPECIFIED


@final
class PacketWriter(OutputBuffer):
    """It leaves out whatever the version has no place for."""

    def __init__(self, *, is_v5: bool = False) -> None:
        super().__init__()
        self.is_v5 = is_v5

    def packet(self, first: int, head: bytes = b"", properties: bytes | None = None) -> None:
        if self.is_v5 and properties is not None:
            head += variable(len(properties)) + properties
        self._begin(first, len(head))
        self._buffer.write(head)

    def answer(self, kind: int, packet_id: int, code: int = SUCCESS) -> None:
        """PUBACK, PUBREC, PUBREL or PUBCOMP."""
        has_code = self.is_v5 and code != SUCCESS
        self._begin(kind, 3 if has_code else 2)
        write_u16_be(self._buffer, packet_id)
        if has_code:
            self._buffer.append(code)

    def codes(self, kind: int, packet_id: int, codes: list[int]) -> None:
        """SUBACK or UNSUBACK."""
        if self.is_v5:
            codes = [0, *codes]  # No properties.
        else:
            codes = [] if kind == UNSUBACK else [min(code, UNSPECIFIED) for code in codes]
        self.packet(kind, packet_id.to_bytes(2, "big") + bytes(codes))

    def publish_size(self, topic: bytes, qos: int, properties: bytes, payload: bytes) -> int:
        remaining = self._remaining(topic, qos, properties, payload)
        return 1 + variable_size(remaining) + remaining

    def publish(
        self, flags: int, topic: bytes, packet_id: int, properties: bytes, payload: bytes
    ) -> None:
        """At QoS 0, `packet_id` is 0."""
        buffer = self._buffer
        self._begin(PUBLISH | flags, self._remaining(topic, packet_id, properties, payload))
        write_u16_be(buffer, len(topic))
        buffer.write(topic)
        if packet_id:
            write_u16_be(buffer, packet_id)
        if self.is_v5:
            self._write_variable(len(properties))
            buffer.write(properties)
        self.body(payload)

    def _remaining(self, topic: bytes, packet_id: int, properties: bytes, payload: bytes) -> int:
        size = 2 + len(topic) + (2 if packet_id else 0) + len(payload)
        return size + variable_size(len(properties)) + len(properties) if self.is_v5 else size

    def _begin(self, first: int, remaining: int) -> None:
        self._buffer.append(first)
        self._write_variable(remaining)

    def _write_variable(self, value: int) -> None:
        while value >= 0x80:
            self._buffer.append(value & 0x7F | 0x80)
            value >>= 7
        self._buffer.append(value)
