"""Headers with the types that they have on the wire, which plain JSON cannot tell apart."""

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.messages.filters import value_text
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.tables import decode_value, split_array, split_table

_TYPES = {
    b"t": "boolean",
    b"b": "int8",
    b"B": "uint8",
    b"s": "int16",
    b"u": "uint16",
    b"I": "int32",
    b"i": "uint32",
    b"l": "int64",
    b"L": "int64",
    b"f": "float",
    b"d": "double",
    b"D": "decimal",
    b"T": "timestamp",
    b"V": "void",
}
_CONTENT = 5
"""Where it starts in a value that has a tag and a length."""


def typed_headers(properties: Properties) -> list[Json]:
    """Each has a name, a type and a value, which is text or else a list of more."""
    return _entries(properties.raw_headers())


def _entries(table: list[tuple[str, bytes]]) -> list[Json]:
    return [{"name": name, **_typed(raw)} for name, raw in table]


def _typed(raw: bytes) -> Json:
    tag, content = raw[:1], raw[_CONTENT:]
    if tag == b"F":
        return {"type": "table", "value": _entries(split_table(content))}
    if tag == b"A":
        return {"type": "array", "value": [_typed(item) for item in split_array(raw)]}
    if tag == b"x":
        return {"type": "bytes", "value": content.hex(" ")}
    if tag in _TYPES:
        return {"type": _TYPES[tag], "value": value_text(decode_value(raw))}
    try:
        return {"type": "string", "value": content.decode()}
    except UnicodeDecodeError:
        return {"type": "binary string", "value": content.hex(" ")}
