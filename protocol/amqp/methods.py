"""Methods, as pamqp's classes.

pamqp supplies each method's class, field layout and numbers. Its strings and tables suit a client,
though: it refuses names that RabbitMQ accepts, fails on bytes that are not UTF-8, and rounds what
it decodes. So those fields are read and written here, and pamqp's validation is never run.
"""

from typing import Any, Final, TypeAlias

from librt.strings import read_u32_be
from mypy_extensions import i64
from pamqp import base, commands, decode, encode

from leveret.protocol.content.errors import AmqpError, ConnectionFault, Reply, syntax_error
from leveret.protocol.content.strings import (
    clipped,
    short_string,
    sized,
    skip,
    skip_short,
    skip_sized,
    to_bytes,
    to_text,
)
from leveret.protocol.content.tables import decode_table, encode_table

Method: TypeAlias = base.Frame

# Class id << 16 | method id, for the methods that have a direct path or are told apart undecoded.
CHANNEL_CLOSE: Final = 0x00140028
CHANNEL_CLOSE_OK: Final = 0x00140029
BASIC_PUBLISH: Final = 0x003C0028
BASIC_DELIVER: Final = 0x003C003C
BASIC_ACK: Final = 0x003C0050
BASIC_REJECT: Final = 0x003C005A
BASIC_NACK: Final = 0x003C0078

_CLASSES: Final[dict[int, type[Method]]] = dict(commands.INDEX_MAPPING)
_FIELDS: Final[dict[int, list[tuple[str, str]]]] = {
    index: [(name, spec.amqp_type(name)) for name in spec.attributes()]
    for index, spec in _CLASSES.items()
}
_NUMBER_WIDTHS: Final = {"octet": 1, "short": 2, "long": 4, "longlong": 8}
_EMPTY: Final[dict[str, object]] = {"shortstr": "", "longstr": "", "table": {}}


def method_index(data: bytes, start: i64, end: i64) -> int:
    """Class id << 16 | method id of the method frame whose payload is data[start:end]."""
    if end - start < 4:
        raise ConnectionFault(Reply.FRAME_ERROR, "a method frame is too short to name its method")
    return int(read_u32_be(data, start))


def method_name(index: int) -> str:
    """The name that the specification uses, such as 'queue.declare-ok'."""
    if index not in _CLASSES:
        return f"class {index >> 16}, method {index & 0xFFFF}"
    group, name = _CLASSES[index].name.split(".")
    dashed = "".join([f"-{letter}" if letter.isupper() else letter for letter in name])
    return f"{group}.{dashed[1:]}".lower()


def decode_method(data: bytes, start: int, end: int) -> Method:
    index = method_index(data, start, end)
    spec = _CLASSES.get(index)
    if spec is None:
        raise ConnectionFault(Reply.COMMAND_INVALID, f"unknown method: {method_name(index)}")
    method = object.__new__(spec)
    offset = start + 4
    bit = 0
    for name, kind in _FIELDS[index]:
        if kind == "bit":
            if bit == 0:
                offset = skip(offset, 1, end)
            setattr(method, name, bool(data[offset - 1] >> bit & 1))
            bit += 1
        else:
            value, offset = _decode_field(data, offset, end, kind)
            setattr(method, name, value)
            bit = 0
    if offset != end:
        raise syntax_error(f"the frame is longer than the fields of {method_name(index)}")
    return method


def _decode_field(data: bytes, offset: int, end: int, kind: str) -> tuple[object, int]:
    if kind == "shortstr":
        after = skip_short(data, offset, end)
        return to_text(data[offset + 1 : after]), after
    if kind in ("longstr", "table"):
        after = skip_sized(data, offset, end)
        raw = data[offset + 4 : after]
        return (decode_table(raw) if kind == "table" else to_text(raw)), after
    after = skip(offset, _NUMBER_WIDTHS[kind], end)
    return decode.by_type(data[offset:after], kind)[1], after


def encode_method(spec: type[Method], **values: Any) -> bytes:
    """The payload of a method frame. Fields left out are zero or empty."""
    parts = [spec.index.to_bytes(4, "big")]
    bit = 0
    for name, kind in _FIELDS[spec.index]:
        value = values.pop(name, _EMPTY.get(kind, 0))
        if kind == "bit":
            octet = parts.pop()[0] if bit else 0
            parts.append(encode.octet(octet | int(value) << bit))
            bit += 1
        else:
            parts.append(_encode_field(value, kind))
            bit = 0
    assert not values, f"{spec.name} has no field {', '.join(values)}"
    return b"".join(parts)


def _encode_field(value: Any, kind: str) -> bytes:
    if kind == "shortstr":
        return short_string(value)
    if kind == "longstr":
        return sized(to_bytes(value))
    if kind == "table":
        return sized(encode_table(value))
    return encode.by_type(value, kind)


def encode_close(spec: type[Method], error: AmqpError, cause_index: int) -> bytes:
    """A connection.close or channel.close that reports an error, and the method that caused it."""
    return encode_method(
        spec,
        reply_code=int(error.reply),
        reply_text=clipped(str(error)),
        class_id=cause_index >> 16,
        method_id=cause_index & 0xFFFF,
    )
