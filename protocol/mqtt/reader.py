"""Cutting a stream into packets. A size is checked before any of its packet is kept."""

from io import BytesIO
from typing import Final, final

from leveret.protocol.mqtt.fields import Fields, variable_size
from leveret.protocol.mqtt.packets import (
    CONNECT,
    PUBLISH,
    VERSION_5,
    Connect,
    Packet,
    Publish,
    read_packet,
    read_publish,
    read_version,
)
from leveret.protocol.mqtt.reasons import PACKET_TOO_LARGE, malformed, refusal, violation

MAX_CONNECT_BYTES: Final = 64 * 1024
MAX_REQUEST_BYTES: Final = 256 * 1024
"""For any packet but PUBLISH, all of which but its payload is always within this too."""


@final
class PacketReader:
    def __init__(self, max_bytes: int) -> None:
        self.version = 0
        """That of the CONNECT, once it is known."""
        self.remaining_bytes = 0
        """What the packet that is arriving has after its fixed header."""
        self._max_bytes = max_bytes
        self._fields = Fields(b"", 0, 0)
        self._data = b""
        self._offset = 0
        self._first = 0
        self._header_bytes = 0  # Of the fixed header that is arriving.
        self._missing_bytes = 0
        self._gathered: BytesIO | None = None
        self._large: Publish | None = None  # Only its payload is gathered, to save copying that.

    def feed(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def clear(self) -> None:
        self._data = self._fields.data = b""
        self._offset = self._header_bytes = self._missing_bytes = 0
        self._gathered = self._large = None

    def has_more(self) -> bool:
        """Whether the client has sent anything since the last whole packet."""
        return self._header_bytes > 0 or self._offset < len(self._data)

    def is_in_packet(self) -> bool:
        return self._missing_bytes > 0

    def partial_bytes(self) -> int:
        return self.remaining_bytes - self._missing_bytes if self._missing_bytes else 0

    def advance(self) -> Packet | None:
        """The next packet, or None once all that was fed is used. Raises MqttFault."""
        if self._missing_bytes or self._read_header():
            data, start = self._data, self._offset
            self._offset = min(start + self._missing_bytes, len(data))
            self._missing_bytes -= self._offset - start
            if self._gathered is None and not self._missing_bytes:
                return self._parse(data, start, self._offset)
            gathered = self._gather(memoryview(data)[start : self._offset])
            if not self._missing_bytes:
                self._gathered = None
                return self._finish(gathered.getvalue())
        self.feed(b"")
        self._fields.data = b""
        return None

    def _read_header(self) -> bool:
        data = self._data
        while self._offset < len(data):
            byte = data[self._offset]
            self._offset += 1
            self._header_bytes += 1
            if self._header_bytes == 1:
                self._first, self.remaining_bytes = byte, 0
                if self.version == 0 and byte != CONNECT:
                    raise violation(f"expected CONNECT, got a packet that begins with 0x{byte:02x}")
                continue
            self.remaining_bytes |= (byte & 0x7F) << 7 * (self._header_bytes - 2)
            if byte < 0x80:
                self._check_size(1 + variable_size(self.remaining_bytes) + self.remaining_bytes)
                self._missing_bytes = self.remaining_bytes
                return True
            if self._header_bytes == 5:
                raise malformed("a packet's length has more than four bytes")
        return False

    def _check_size(self, size_bytes: int) -> None:
        limit = self._max_bytes
        if self.version == 0:
            limit = MAX_CONNECT_BYTES
        elif self._first & 0xF0 != PUBLISH:
            limit = min(limit, MAX_REQUEST_BYTES)
        if size_bytes > limit:
            problem = f"a packet of {size_bytes} bytes is larger than the limit of {limit}"
            raise refusal(PACKET_TOO_LARGE, problem)

    def _gather(self, piece: memoryview) -> BytesIO:
        gathered = self._gathered = self._gathered or BytesIO()
        gathered.write(piece)
        if self._large is None and self._missing_bytes and gathered.tell() > MAX_REQUEST_BYTES:
            fields = Fields(gathered.getvalue(), 0, gathered.tell())
            self._large = read_publish(self._first, fields, is_v5=self.version == VERSION_5)
            gathered = self._gathered = BytesIO()
            gathered.write(self._large.payload)
            self._large.payload = b""
        return gathered

    def _finish(self, gathered: bytes) -> Packet:
        large, self._large = self._large, None
        if large is None:
            return self._parse(gathered, 0, len(gathered))
        large.payload, large.size_bytes, self._header_bytes = gathered, self.remaining_bytes, 0
        return large

    def _parse(self, data: bytes, start: int, end: int) -> Packet:
        fields, self._header_bytes = self._fields, 0
        fields.data, fields.offset, fields.end = data, start, end
        if self.version == 0:
            self.version = read_version(fields)
            packet: Packet = Connect(fields, self.version)
        else:
            packet = read_packet(self._first, fields, self.version)
        if fields.has_more():
            raise malformed("a packet is longer than its fields")
        packet.size_bytes = end - start
        return packet
