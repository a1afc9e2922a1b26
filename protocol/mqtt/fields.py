"""The types that packets are made of, and the properties of version 5."""

from typing import Final, final

from librt.strings import read_u16_be, read_u32_be

from leveret.protocol.content.properties import MAX_PROPERTIES_BYTES
from leveret.protocol.mqtt.reasons import PACKET_TOO_LARGE, MqttFault, malformed, refusal, violation

MAX_STRING_BYTES: Final = 0xFFFF
MAX_VARIABLE: Final = 0xFFFFFFF

PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_ID: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_ID: Final = 0x12
SERVER_KEEP_ALIVE: Final = 0x13
AUTHENTICATION_METHOD: Final = 0x15
AUTHENTICATION_DATA: Final = 0x16
REQUEST_PROBLEM_INFORMATION: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFORMATION: Final = 0x19
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
USER_PROPERTY: Final = 0x26
MAXIMUM_PACKET_SIZE: Final = 0x27

FORWARDED: Final = bytes(
    [PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, USER_PROPERTY]
)
"""Those of a message that reach its subscribers as they are."""

_FLAGS: Final = (PAYLOAD_FORMAT, REQUEST_PROBLEM_INFORMATION, REQUEST_RESPONSE_INFORMATION)
_SHORTS: Final = (SERVER_KEEP_ALIVE, RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM, TOPIC_ALIAS)
_LONGS: Final = (MESSAGE_EXPIRY, SESSION_EXPIRY, WILL_DELAY, MAXIMUM_PACKET_SIZE)
_BINARIES: Final = (CORRELATION_DATA, AUTHENTICATION_DATA)
_NEVER_ZERO: Final = (SUBSCRIPTION_ID, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE)


@final
class PacketProperties:
    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.strings: dict[int, bytes] = {}
        self.pairs: list[tuple[bytes, bytes]] = []
        """The user properties, in which order and repeats count."""
        self.size_bytes = 0

    def number(self, name: int, default: int) -> int:
        return self.numbers.get(name, default)

    def encode_forwarded(self) -> bytes:
        parts = [string_property(name, value) for name, value in self.strings.items()]
        if PAYLOAD_FORMAT in self.numbers:
            parts.append(bytes([PAYLOAD_FORMAT, self.numbers[PAYLOAD_FORMAT]]))
        parts += [pair_property(name, value) for name, value in self.pairs]
        return b"".join(parts)


NONE: Final = PacketProperties()


@final
class Fields:
    """Reads a stretch of bytes from its front. Each method may raise MqttFault."""

    def __init__(self, data: bytes, start: int, end: int) -> None:
        self.data = data
        self.offset = start
        self.end = end

    def has_more(self) -> bool:
        return self.offset < self.end

    def byte(self) -> int:
        return self.data[self._skip(1)]

    def short(self) -> int:
        return int(read_u16_be(self.data, self._skip(2)))

    def variable(self) -> int:
        value = 0
        for shift in range(0, 28, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise malformed("a variable-length number has more than four bytes")

    def binary(self) -> bytes:
        start = self._skip(self.short())
        return self.data[start : self.offset]

    def text(self) -> bytes:
        raw = self.binary()
        check_text(raw)
        return raw

    def rest(self) -> bytes:
        return self.data[self._skip(self.end - self.offset) : self.end]

    def properties(self, allowed: bytes) -> PacketProperties:
        size = self.variable()
        if size == 0:
            return NONE
        if size > MAX_PROPERTIES_BYTES:
            raise properties_too_large()
        start = self._skip(size)
        return Fields(self.data, start, self.offset).all_properties(allowed)

    def all_properties(self, allowed: bytes) -> PacketProperties:
        """Those that fill the rest."""
        found = PacketProperties()
        found.size_bytes = self.end - self.offset
        while self.has_more():
            name = self.byte()
            if name not in allowed:
                raise malformed(f"this packet cannot have the property 0x{name:02x}")
            if name in found.numbers or name in found.strings:
                raise violation(f"the property 0x{name:02x} is given twice")
            self._read_property(name, found)
        return found

    def _read_property(self, name: int, found: PacketProperties) -> None:
        if name == USER_PROPERTY:
            found.pairs.append((self.text(), self.text()))
        elif name in _FLAGS or name in _SHORTS or name in _LONGS or name == SUBSCRIPTION_ID:
            value = found.numbers[name] = self._number(name)
            if (name in _FLAGS and value > 1) or (name in _NEVER_ZERO and value == 0):
                raise violation(f"the property 0x{name:02x} cannot be {value}")
        else:
            found.strings[name] = self.binary() if name in _BINARIES else self.text()

    def _number(self, name: int) -> int:
        if name in _LONGS:
            return int(read_u32_be(self.data, self._skip(4)))
        if name in _SHORTS:
            return self.short()
        return self.byte() if name in _FLAGS else self.variable()

    def _skip(self, size: int) -> int:
        """Returns where what it skips begins."""
        start = self.offset
        if start + size > self.end:
            raise malformed("a field runs past the end of its packet")
        self.offset = start + size
        return start


def is_text(raw: bytes) -> bool:
    is_utf8 = raw.isascii() or raw.decode("utf-8", "replace").encode() == raw
    return is_utf8 and raw.find(b"\0") < 0 and len(raw) <= MAX_STRING_BYTES


def check_text(raw: bytes) -> None:
    if not is_text(raw):
        raise malformed(f"the string {raw[:40]!r} is not UTF-8, or holds a NUL")


def properties_too_large() -> MqttFault:
    problem = f"a message's properties may take {MAX_PROPERTIES_BYTES} bytes as AMQP's"
    return refusal(PACKET_TOO_LARGE, problem)


def variable_size(value: int) -> int:
    return 1 if value < 0x80 else 1 + variable_size(value >> 7)


def variable(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + variable(value >> 7)


def string(raw: bytes) -> bytes:
    return len(raw).to_bytes(2, "big") + raw


def number_property(name: int, value: int) -> bytes:
    if name == SUBSCRIPTION_ID:
        return bytes([name]) + variable(value)
    return bytes([name]) + value.to_bytes(4 if name in _LONGS else 2, "big")


def string_property(name: int, value: bytes) -> bytes:
    return bytes([name]) + string(value)


def pair_property(name: bytes, value: bytes) -> bytes:
    return string_property(USER_PROPERTY, name) + string(value)
