"""Message properties, which stay raw bytes from publisher to consumer.

`Summary` checks them in one pass and picks out the few that the broker acts on. `Properties` is
for the rare message that must be looked into or edited; what it does not edit, it leaves as is.
"""

from typing import Final, final

from librt.strings import BytesWriter, read_u16_be, write_u16_be, write_u32_be, write_u64_be
from mypy_extensions import i64, mypyc_attr

from leveret.protocol.content.errors import precondition_failed, syntax_error
from leveret.protocol.content.strings import (
    MAX_SHORT_BYTES,
    short_string,
    sized,
    skip,
    skip_short,
    skip_sized,
    to_text,
)
from leveret.protocol.content.tables import (
    Table,
    decode_value,
    encode_table,
    encode_value,
    skip_value,
    split_array,
    split_table,
)

NAMES: Final = (
    "content_type",
    "content_encoding",
    "headers",
    "delivery_mode",
    "priority",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "timestamp",
    "type",
    "user_id",
    "app_id",
    "cluster_id",
)
NO_PROPERTIES: Final = b"\x00\x00"
NO_TTL: Final = -1
MAX_PROPERTIES_BYTES: Final = 131072 - 20
"""What fits in the largest frame that an AMQP 0-9-1 consumer can be sent."""
MAX_TTL_MS: Final = 315_360_000_000  # Ten years, as in RabbitMQ.

# Presence flags run from the top bit down, in the order of NAMES.
_FIRST: Final = 0x8000
_HEADERS: Final = 0x2000
_DELIVERY_MODE: Final = 0x1000
_PRIORITY: Final = 0x0800
_CORRELATION_ID: Final = 0x0400
_REPLY_TO: Final = 0x0200
_EXPIRATION: Final = 0x0100
_MESSAGE_ID: Final = 0x0080
_TIMESTAMP: Final = 0x0040
_USER_ID: Final = 0x0010
_UNASSIGNED: Final = 0x0003

_PERSISTENT: Final = 2
_C: Final = 0x43
_UPPER_CASE: Final = 0xDF

ENCODED_TYPE: Final = "amqp-1.0"
"""The `type` of a message whose body is encoded in AMQP 1.0."""
ANNEX_HEADER: Final = "x-amqp-1.0-annex"
"""Has the annex of a message of AMQP 1.0, while a link carries it."""
ANNEX_CAPABILITY: Final = "leveret.annexes"
TOPIC_HEADER: Final = "x-mqtt-topic"
"""Has a topic that its routing key cannot tell from another."""
_RAW_TOPIC_HEADER: Final = TOPIC_HEADER.encode()


def _skip_field(data: bytes, offset: i64, end: i64, flag: i64) -> i64:
    if flag == _HEADERS:
        return skip_sized(data, offset, end)
    if flag in (_DELIVERY_MODE, _PRIORITY):
        return skip(offset, 1, end)
    if flag == _TIMESTAMP:
        return skip(offset, 8, end)
    return skip_short(data, offset, end)


@final
class Summary:
    """What the broker needs to know of one message's properties. Reused from scan to scan."""

    def __init__(self) -> None:
        self.persistent = False
        self.priority = 0
        self.ttl_ms = NO_TTL
        self.reply_to: bytes | None = None
        self.user_id: bytes | None = None
        self.has_copies = False
        """Whether there is a CC or BCC header."""
        self.states_topic = False
        """Whether there is a TOPIC_HEADER."""

    def scan(self, raw: bytes) -> None:
        self.persistent = self.has_copies = self.states_topic = False
        self.priority = 0
        self.ttl_ms = NO_TTL
        self.reply_to = self.user_id = None

        end: i64 = len(raw)
        offset = skip(0, 2, end)
        flags: i64 = int(read_u16_be(raw, 0))
        if flags & _UNASSIGNED:
            raise syntax_error(f"unknown property flags 0x{flags:04x}")
        flag: i64 = _FIRST
        while flags:
            if flags & flag:
                flags ^= flag
                after = _skip_field(raw, offset, end, flag)
                self._note(raw, offset, after, flag)
                offset = after
            flag >>= 1
        if offset != end:
            raise syntax_error("the content header is longer than its properties")

    def _note(self, raw: bytes, start: i64, end: i64, flag: i64) -> None:
        if flag == _HEADERS:
            self._scan_headers(raw, start + 4, end)
        elif flag == _DELIVERY_MODE:
            self.persistent = raw[start] == _PERSISTENT
        elif flag == _PRIORITY:
            self.priority = raw[start]
        elif flag == _REPLY_TO:
            self.reply_to = raw[start + 1 : end]
        elif flag == _EXPIRATION:
            self.ttl_ms = _parse_expiration(raw[start + 1 : end])
        elif flag == _USER_ID:
            self.user_id = raw[start + 1 : end]

    def _scan_headers(self, raw: bytes, offset: i64, end: i64) -> None:
        while offset < end:
            value_start = skip_short(raw, offset, end)
            if raw[value_start - 1] & _UPPER_CASE == _C:
                name = raw[offset + 1 : value_start]
                self.has_copies = self.has_copies or name in (b"CC", b"BCC")
                self.states_topic = self.states_topic or name == _RAW_TOPIC_HEADER
            offset = skip_value(raw, value_start, end, 1)


def has_priority(raw: bytes) -> bool:
    return int(read_u16_be(raw, 0)) & _PRIORITY != 0


def raw_ids(raw: bytes) -> bytes:
    """The correlation id and the message id, as short strings that are empty if absent."""
    flags = int(read_u16_be(raw, 0))
    if not flags & (_CORRELATION_ID | _MESSAGE_ID):
        return b"\0\0"
    correlation_id, offset, flag = b"\0", 2, _FIRST
    while flag != _MESSAGE_ID:
        if flags & flag:
            start, offset = offset, _skip_field(raw, offset, len(raw), flag)
            if flag == _CORRELATION_ID:
                correlation_id = raw[start:offset]
        flag >>= 1
    return correlation_id + (raw[offset : offset + 1 + raw[offset]] if flags & flag else b"\0")


def _parse_expiration(text: bytes) -> int:
    digits = text[1:] if text.startswith((b"+", b"-")) else text
    if not digits.isdigit() or not 0 <= int(text) <= MAX_TTL_MS:
        raise precondition_failed(
            f"invalid expiration '{to_text(text)}': expected milliseconds from 0 to {MAX_TTL_MS}"
        )
    return int(text)


@final
class Properties:
    """Properties that have passed `Summary.scan`, cut into raw fields for reading and editing."""

    def __init__(self, raw: bytes = NO_PROPERTIES) -> None:
        self._fields: dict[str, bytes] = {}
        flags = int(read_u16_be(raw, 0))
        offset = 2
        for index, name in enumerate(NAMES):
            if flags & (_FIRST >> index):
                after = _skip_field(raw, offset, len(raw), _FIRST >> index)
                self._fields[name] = raw[offset:after]
                offset = after
        self._headers = split_table(self._fields.get("headers", b"")[4:])

    def get(self, name: str) -> object:
        """A property as a str, int or table, or None if it is absent."""
        raw = self._fields.get(name)
        if raw is None:
            return None
        if name == "headers":
            return self.headers()
        return int.from_bytes(raw, "big") if number_width(name) else to_text(raw[1:])

    def decode(self) -> Table:
        return {name: self.get(name) for name in NAMES if name in self._fields}

    def put(self, name: str, value: object) -> None:
        width = number_width(name)
        if name not in NAMES:
            raise precondition_failed(f"unknown property '{name}'")
        if name == "headers" and isinstance(value, dict):
            self._headers = split_table(encode_table(value))
            self._fields[name] = b""
        elif width and isinstance(value, int) and 0 <= value < 256**width:
            self._fields[name] = value.to_bytes(width, "big")
        elif not width and name != "headers" and isinstance(value, str):
            self._fields[name] = short_string(value)
        else:
            raise precondition_failed(f"invalid value {value!r} for property '{name}'")

    def remove(self, name: str) -> None:
        self._fields.pop(name, None)

    def headers(self) -> Table:
        return {name: decode_value(raw) for name, raw in self._headers}

    def raw_headers(self) -> list[tuple[str, bytes]]:
        return self._headers

    def header(self, name: str) -> object:
        for key, raw in self._headers:
            if key == name:
                return decode_value(raw)
        return None

    def header_items(self, name: str) -> list[bytes]:
        """The raw items of a header, or none if it is absent or not an array."""
        for key, raw in self._headers:
            if key == name and raw.startswith(b"A"):
                return split_array(raw)
        return []

    def put_header(self, name: str, value: object) -> None:
        self._put_raw_header(name, encode_value(value))

    def put_header_items(self, name: str, items: list[bytes]) -> None:
        self._put_raw_header(name, b"A" + sized(b"".join(items)))

    def put_raw_headers(self, headers: list[tuple[str, bytes]]) -> None:
        if headers:
            names = dict(headers)
            self._headers = [each for each in self._headers if each[0] not in names] + headers
            self._fields["headers"] = b""

    def remove_header(self, name: str) -> None:
        self._headers = [entry for entry in self._headers if entry[0] != name]

    def take_header(self, name: str) -> object:
        """Remove it, along with the table if it was alone there, and return its value."""
        value, count = self.header(name), len(self._headers)
        self.remove_header(name)
        if count and not self._headers:
            self.remove("headers")
        return value

    def raw_fields(self) -> dict[str, bytes]:
        """As they came, by name."""
        return self._fields

    def encode(self) -> bytes:
        if "headers" in self._fields:
            return join_fields(self._fields | {"headers": self._encode_headers()})
        return join_fields(self._fields)

    def _put_raw_header(self, name: str, raw: bytes) -> None:
        self.remove_header(name)
        self._headers.append((name, raw))
        self._fields["headers"] = b""

    def _encode_headers(self) -> bytes:
        return sized(b"".join([short_string(name) + raw for name, raw in self._headers]))


def number_width(name: str) -> int:
    if name == "timestamp":
        return 8
    return 1 if name in ("delivery_mode", "priority") else 0


def join_fields(fields: dict[str, bytes]) -> bytes:
    """Properties, from their raw fields by name."""
    flags = 0
    parts = []
    for index, name in enumerate(NAMES):
        if name in fields:
            flags |= _FIRST >> index
            parts.append(fields[name])
    return flags.to_bytes(2, "big") + b"".join(parts)


@final
@mypyc_attr(acyclic=True)
class PropertiesWriter:
    """Give it each in the order of NAMES, up to the last that is present."""

    def __init__(self) -> None:
        self._buffer = BytesWriter()
        self._flags = 0
        self._flag: int = _FIRST
        write_u16_be(self._buffer, 0)

    def text(self, text: bytes | None) -> None:
        """One that is too long is left out."""
        if text is not None and len(text) <= MAX_SHORT_BYTES:
            self._flags |= self._flag
            self._buffer.append(len(text))
            self._buffer.write(text)
        self._flag >>= 1

    def number(self, number: int) -> None:
        """One that is negative is left out."""
        if number >= 0:
            self._flags |= self._flag
            if self._flag == _TIMESTAMP:
                write_u64_be(self._buffer, number)
            else:
                self._buffer.append(number)
        self._flag >>= 1

    def table(self, entries: BytesWriter) -> None:
        if len(entries):
            self._flags |= self._flag
            write_u32_be(self._buffer, len(entries))
            self._buffer.write(entries.getvalue())
        self._flag >>= 1

    def finish(self) -> bytes:
        self._buffer[0] = self._flags >> 8
        self._buffer[1] = self._flags & 0xFF
        return self._buffer.getvalue()
