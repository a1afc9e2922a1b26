"""Field tables, in RabbitMQ's dialect.

Decoding forgets the width of numbers, so a table that must reach a consumer unaltered is never
decoded and encoded again: `split_table` cuts it into raw entries for splicing instead.
"""

import struct
from decimal import Decimal
from typing import Final, NamedTuple, TypeAlias

from librt.strings import read_i64_be
from mypy_extensions import i64

from leveret.protocol.content.errors import precondition_failed, syntax_error
from leveret.protocol.content.strings import (
    short_string,
    sized,
    skip,
    skip_short,
    skip_sized,
    to_bytes,
    to_text,
)

MAX_DEPTH: Final = 64


class Timestamp(NamedTuple):
    """Seconds since the epoch by the specification, though clients also send finer units."""

    value: int


Table: TypeAlias = dict[str, object]
"""Values are None, bool, int, float, Decimal, str, bytes, Timestamp, and lists or tables."""

_TABLE: Final = 0x46  # F
_ARRAY: Final = 0x41  # A
_STRING: Final = 0x53  # S
_BYTES: Final = 0x78  # x
_DECIMAL: Final = 0x44  # D
_TIMESTAMP: Final = 0x54  # T
_VOID: Final = 0x56  # V
_BOOLEAN: Final = 0x74  # t
_LONG: Final = 0x6C  # l

_LAYOUTS: Final = {
    ord(tag): struct.Struct(">" + layout)
    for tag, layout in {
        "t": "?",
        "b": "b",
        "B": "B",
        "s": "h",
        "u": "H",
        "I": "i",
        "i": "I",
        "l": "q",
        "L": "q",
        "f": "f",
        "d": "d",
        "D": "Bi",
        "T": "Q",
        "V": "",
    }.items()
}
_NOT_FIXED: Final = 0xFF
_WIDTHS: Final = bytes(_LAYOUTS[tag].size if tag in _LAYOUTS else _NOT_FIXED for tag in range(256))


def skip_value(data: bytes, offset: i64, end: i64, depth: i64) -> i64:
    """Check the tagged value at `offset` without building it, and return the offset after it."""
    start = skip(offset, 1, end)
    tag = data[offset]
    width = _WIDTHS[tag]
    if width != _NOT_FIXED:
        return skip(start, width, end)
    if tag in (_STRING, _BYTES):
        return skip_sized(data, start, end)
    if tag not in (_TABLE, _ARRAY):
        raise syntax_error(f"unknown field type 0x{tag:02x} in a table")
    if depth == MAX_DEPTH:
        raise syntax_error(f"tables and arrays are nested more than {MAX_DEPTH} deep")
    after = skip_sized(data, start, end)
    offset = start + 4
    while offset < after:
        if tag == _TABLE:
            offset = skip_short(data, offset, after)
        offset = skip_value(data, offset, after, depth + 1)
    return after


def split_table(entries: bytes) -> list[tuple[str, bytes]]:
    """The names and raw tagged values of a table, given without its length prefix."""
    pairs = []
    offset = 0
    while offset < len(entries):
        value_start = skip_short(entries, offset, len(entries))
        value_end = skip_value(entries, value_start, len(entries), 1)
        pairs.append((to_text(entries[offset + 1 : value_start]), entries[value_start:value_end]))
        offset = value_end
    return pairs


def decode_table(entries: bytes) -> Table:
    """Decode a table that is given without its length prefix."""
    table: Table = {}
    offset = 0
    while offset < len(entries):
        value_start = skip_short(entries, offset, len(entries))
        name = to_text(entries[offset + 1 : value_start])
        offset = skip_value(entries, value_start, len(entries), 1)
        table[name] = _decode(entries, value_start, offset)
    return table


def decode_value(raw: bytes) -> object:
    """Decode one tagged value that `skip_value` has checked."""
    return _decode(raw, 0, len(raw))


def _value_end(data: bytes, offset: int, end: int) -> int:
    """Step over a checked value. Checking it again at each level would multiply the work."""
    width = _WIDTHS[data[offset]]
    return skip_sized(data, offset + 1, end) if width == _NOT_FIXED else offset + 1 + width


def _decode(data: bytes, start: int, end: int) -> object:
    tag = data[start]
    offset = start + 5
    if tag == _STRING:
        return to_text(data[offset:end])
    if tag == _BYTES:
        return data[offset:end]
    if tag == _LONG:
        return int(read_i64_be(data, start + 1))
    if tag == _BOOLEAN:
        return data[start + 1] != 0
    if tag == _TABLE:
        table: Table = {}
        while offset < end:
            value_start = skip_short(data, offset, end)
            name = to_text(data[offset + 1 : value_start])
            offset = _value_end(data, value_start, end)
            table[name] = _decode(data, value_start, offset)
        return table
    if tag == _ARRAY:
        items = []
        while offset < end:
            value_start, offset = offset, _value_end(data, offset, end)
            items.append(_decode(data, value_start, offset))
        return items
    if tag == _VOID:
        return None
    fields = _LAYOUTS[tag].unpack_from(data, start + 1)
    if tag == _DECIMAL:
        return Decimal(f"{fields[1]}e-{fields[0]}")
    return Timestamp(fields[0]) if tag == _TIMESTAMP else fields[0]


def split_array(raw: bytes) -> list[bytes]:
    """The raw items of a tagged array."""
    items = []
    offset = 5
    while offset < len(raw):
        end = skip_value(raw, offset, len(raw), 1)
        items.append(raw[offset:end])
        offset = end
    return items


def encode_table(table: Table, depth: int = 1) -> bytes:
    """Encode a table without its length prefix."""
    return b"".join([short_string(key) + encode_value(item, depth) for key, item in table.items()])


def encode_value(value: object, depth: int = 1) -> bytes:
    """Encode a value with its tag. Numbers take their widest form, so nothing is rounded."""
    if isinstance(value, str):
        return b"S" + sized(to_bytes(value))
    if isinstance(value, bytes):
        return b"x" + sized(value)
    if value is None:
        return b"V"
    if not isinstance(value, (dict, list)):
        return _encode_number(value)
    if depth == MAX_DEPTH:
        raise precondition_failed(f"tables and arrays are nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return b"F" + sized(encode_table(value, depth + 1))
    return b"A" + sized(b"".join([encode_value(item, depth + 1) for item in value]))


def _encode_number(value: object) -> bytes:
    try:
        if isinstance(value, bool):
            return _pack("t", value)
        if isinstance(value, int):
            return _pack("l", value)
        if isinstance(value, float):
            return _pack("d", value)
        if isinstance(value, Timestamp):
            return _pack("T", value.value)
        if isinstance(value, Decimal):
            places = max(0, -int(value.as_tuple().exponent))
            return _pack("D", places, int(value * 10**places))
    except struct.error:
        raise precondition_failed(f"{value} is out of range for a field table") from None
    raise precondition_failed(f"a field table cannot hold a {type(value).__name__}")


def _pack(tag: str, *fields: object) -> bytes:
    return tag.encode() + _LAYOUTS[ord(tag)].pack(*fields)
