"""Values as the fields of AMQP 0-9-1's tables, and back. Numbers keep their width."""

import struct
from typing import Final

from librt.strings import BytesWriter, write_u32_be

from leveret.protocol.amqp10 import encoding, values
from leveret.protocol.amqp10.errors import MESSAGE_SIZE_EXCEEDED, Fault, malformed
from leveret.protocol.amqp10.values import Values
from leveret.protocol.content.strings import MAX_SHORT_BYTES, sized, to_bytes
from leveret.protocol.content.tables import (
    Table,
    decode_table,
    decode_value,
    encode_value,
    split_array,
    split_table,
)

MAX_DEPTH: Final = 32
MAX_KEPT_BYTES: Final = 120 * 1024
"""For a message's properties and its annex. It leaves room for the headers of a dead letter."""
_MAX_EMPTY_ITEMS: Final = 16
"""Ten bytes can be an array of four billion nulls."""
_MAX_STRING_BYTES: Final = 4096
"""RabbitMQ takes a longer string of a table for a binary."""

_SAME_CONTENT: Final = {
    0x50: b"B",
    0x51: b"b",
    0x60: b"u",
    0x61: b"s",
    0x70: b"i",
    0x71: b"I",
    0x72: b"f",
    0x81: b"l",
    0x82: b"d",
}
_FORMAT_CODES: Final = {b"L": b"\x81"} | {tag: bytes([code]) for code, tag in _SAME_CONTENT.items()}


def too_large() -> Fault:
    problem = f"with their AMQP 0-9-1 form, they take over {MAX_KEPT_BYTES} bytes"
    return Fault(MESSAGE_SIZE_EXCEEDED, f"the properties and annotations are too large: {problem}")


def urn(uuid: bytes) -> bytes:
    digits = uuid.hex()
    groups = digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]
    return ("urn:uuid:" + "-".join(groups)).encode()


def read_table(value: Values) -> Table:
    """A map, without the entries whose keys no table can have."""
    entries = BytesWriter()
    _write_entries(entries, value.items(values.MAP), 1)
    return decode_table(entries.getvalue())


def write_entry(into: BytesWriter, name: bytes, value: Values, depth: int = 1) -> None:
    """Unless a table cannot hold it."""
    if len(name) <= MAX_SHORT_BYTES and value.type != values.DECIMAL:
        into.append(len(name))
        into.write(name)
        _write_field(into, value, depth)


def _write_entries(into: BytesWriter, entries: Values, depth: int) -> None:
    while entries.advance():
        name = entries.content() if entries.is_text() else None
        entries.advance()
        if name is not None:
            write_entry(into, name, entries, depth)


def _write_field(into: BytesWriter, value: Values, depth: int) -> None:
    """A descriptor is dropped."""
    if len(into) + value.end - value.start > MAX_KEPT_BYTES:
        raise too_large()
    if value.type >= values.LIST:
        _write_compound(into, value, depth)
    elif value.type >= values.BINARY:
        into.write(b"S")
        write_u32_be(into, int(value.end - value.start))
        into.write(value.content())
    elif value.code in _SAME_CONTENT:
        into.write(_SAME_CONTENT[value.code])
        into.write(value.content())
    else:
        into.write(_other_field(value))


def _write_compound(into: BytesWriter, value: Values, depth: int) -> None:
    if depth == MAX_DEPTH:
        raise malformed(f"lists, maps and arrays are nested more than {MAX_DEPTH} deep")
    into.write(b"F\0\0\0\0" if value.type == values.MAP else b"A\0\0\0\0")
    start, items = len(into), value.items(value.type)
    if items.left > max(_MAX_EMPTY_ITEMS, value.end - value.start):
        raise malformed(f"over {_MAX_EMPTY_ITEMS} items of a list, map or array take no bytes")
    if value.type == values.MAP:
        _write_entries(into, items, depth + 1)
    while items.advance():
        if items.type != values.DECIMAL:
            _write_field(into, items, depth + 1)
    for index, byte in enumerate((len(into) - start).to_bytes(4, "big")):
        into[start - 4 + index] = byte


def _other_field(value: Values) -> bytes:
    if value.code in (0x43, 0x52):  # The short forms of a uint.
        return b"i" + value.integer().to_bytes(4, "big")
    if value.code == 0x54:  # That of an int.
        return b"I" + value.integer().to_bytes(4, "big", signed=True)
    if value.type == values.TIMESTAMP:
        return b"T" + max(0, value.integer() // 1000).to_bytes(8, "big")
    if value.type == values.UUID_TYPE:
        return b"S" + sized(urn(value.content()))
    simple = value.simple()
    return encode_value(str(simple) if isinstance(simple, int) and simple >= 2**63 else simple)


def from_field(raw: bytes) -> bytes:
    """Convert one tagged value of a table, which has been checked."""
    tag = raw[:1]
    if tag == b"S" and len(raw) <= 5 + _MAX_STRING_BYTES:
        return encoding.string_or_binary(raw[5:])
    if tag in (b"S", b"x"):
        return encoding.binary(raw[5:])
    if tag in _FORMAT_CODES:
        return _FORMAT_CODES[tag] + raw[1:]
    if tag == b"A":
        return encoding.list_of([from_field(item) for item in split_array(raw)])
    if tag == b"F":
        entries = [(encoding.symbol(name), from_field(item)) for name, item in split_table(raw[5:])]
        return encoding.map_of([part for entry in entries for part in entry])
    if tag == b"T":
        return encoding.timestamp(1000 * int.from_bytes(raw[1:], "big"))
    if tag == b"D":
        return b"\x82" + struct.pack(">d", decode_value(raw))
    return encoding.boolean(raw[1] != 0) if tag == b"t" else encoding.NULL


def from_table(table: Table) -> bytes:
    """A map whose keys are strings."""
    entries = [
        (encoding.string_or_binary(to_bytes(name)), from_field(encode_value(value)))
        for name, value in table.items()
    ]
    return encoding.map_of([part for entry in entries for part in entry])
