"""Reading the type system.

A value is a format code and its content, perhaps after a descriptor. The code tells the content's
size, or how to find it, so a value can be stepped over unread. Nothing here recurses, or allocates
by a size or a count that the input gives.
"""

from __future__ import annotations

import struct
from typing import Final, final
from uuid import UUID

from librt.strings import read_i64_be, read_u16_be, read_u32_be
from mypy_extensions import i64, mypyc_attr

from leveret.protocol.amqp10 import descriptors
from leveret.protocol.amqp10.errors import Fault, malformed
from leveret.protocol.content.strings import to_text

# The types.
NULL: Final = 1
BOOLEAN: Final = 2
UNSIGNED: Final = 3
SIGNED: Final = 4
FLOAT: Final = 5
DECIMAL: Final = 6
CHAR: Final = 7
TIMESTAMP: Final = 8
UUID_TYPE: Final = 9
BINARY: Final = 10
STRING: Final = 11
SYMBOL: Final = 12
LIST: Final = 13
MAP: Final = 14
ARRAY: Final = 15

_FORMAT_CODES: Final = {
    NULL: b"\x40",
    BOOLEAN: b"\x41\x42\x56",
    UNSIGNED: b"\x43\x44\x50\x52\x53\x60\x70\x80",
    SIGNED: b"\x51\x54\x55\x61\x71\x81",
    FLOAT: b"\x72\x82",
    DECIMAL: b"\x74\x84\x94",
    CHAR: b"\x73",
    TIMESTAMP: b"\x83",
    UUID_TYPE: b"\x98",
    BINARY: b"\xa0\xb0",
    STRING: b"\xa1\xb1",
    SYMBOL: b"\xa3\xb3",
    LIST: b"\x45\xc0\xd0",
    MAP: b"\xc1\xd1",
    ARRAY: b"\xe0\xf0",
}
_TYPES: Final = bytes(
    sum(kind for kind, codes in _FORMAT_CODES.items() if code in codes) for code in range(256)
)
_WIDTHS: Final = bytes([0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 1, 4, 1, 4, 1, 4])
"""By a code's first hexadecimal digit: that of its content, or from 0xA0 on that of its size."""
_SIZED: Final = 0xA0
_DESCRIBED: Final = 0x00
_TRUE: Final = 0x41
_SMALL_ULONG: Final = 0x53
_UNCOUNTED: Final = -1

ABSENT: Final = -1
"""For a number that a peer has left out."""


@final
@mypyc_attr(acyclic=True)
class Values:
    """A cursor over a run of values, such as the fields of a list. Past the last, all are null."""

    def __init__(self, data: bytes, start: int, end: int) -> None:
        self.data = data
        # The current value is `data[first:end]`, and its content is `data[start:end]`.
        self.first: i64 = start
        self.start: i64 = start
        self.end: i64 = start
        self.code: i64 = 0
        self.type: i64 = NULL
        self.descriptor: int = descriptors.NONE
        self.left: i64 = _UNCOUNTED
        self.reach: i64 = 0
        """Where a value would have ended, if it has run past the last byte."""
        self._limit: i64 = end
        self._is_array = False
        self._origin: i64 = start
        self._count: i64 = _UNCOUNTED

    def rewind(self) -> Values:
        """Go back to before the first."""
        self.end, self.left = self._origin, self._count
        return self

    def advance(self) -> bool:
        """Step to the next value, and say whether there was one."""
        self.first = self.end
        if self.left == 0 or (self.left == _UNCOUNTED and self.end == self._limit):
            self.start, self.type, self.descriptor = self.end, NULL, descriptors.NONE
            return False
        if self.left > 0:
            self.left -= 1
        if not self._is_array:
            self._read_constructor()
        self._read_content()
        return True

    def skip(self, count: int) -> None:
        for _ in range(count):
            self.advance()

    # The current value.

    def raw(self) -> bytes:
        """As it was encoded, unless it is in an array."""
        return self.data[self.first : self.end] or b"\x40"

    def content(self) -> bytes:
        return self.data[self.start : self.end]

    def is_text(self) -> bool:
        return self.type == STRING or self.type == SYMBOL

    def is_true(self) -> bool:
        return self.code == _TRUE or (self.start < self.end and self.data[self.start] != 0)

    def integer(self) -> int:
        """For a type that is UNSIGNED, SIGNED or TIMESTAMP."""
        width = self.end - self.start
        if width == 8 and (self.type != UNSIGNED or self.data[self.start] < 0x80):
            return int(read_i64_be(self.data, self.start))
        if self.type != UNSIGNED or width == 8:
            return int.from_bytes(self.content(), "big", signed=self.type != UNSIGNED)
        if width == 4:
            return int(read_u32_be(self.data, self.start))
        if width == 2:
            return int(read_u16_be(self.data, self.start))
        return self.data[self.start] if width else 0

    def simple(self) -> object:
        """As Python has it. A timestamp is in milliseconds. A decimal or a compound is None."""
        if self.type in (UNSIGNED, SIGNED, TIMESTAMP):
            return self.integer()
        if self.type == BOOLEAN:
            return self.is_true()
        content = self.content()
        if self.is_text():
            return to_text(content)
        if self.type == CHAR:
            return content.decode("utf-32-be", "replace")
        if self.type == FLOAT:
            return struct.unpack(">f" if len(content) == 4 else ">d", content)[0]
        if self.type == UUID_TYPE:
            return UUID(bytes=content)
        return content if self.type == BINARY else None

    def items(self, expected: int = LIST) -> Values:
        """Those of a list, a map or an array. A null has none."""
        items = Values(self.data, self.start, self.end)
        items.left = 0
        if self.type != NULL and self.type != expected:
            raise self._unexpected({LIST: "a list", MAP: "a map", ARRAY: "an array"}[expected])
        if self.type != NULL and self.code >= _SIZED:
            items.left = items._read_size(_WIDTHS[self.code >> 4])
            if expected == MAP and items.left & 1:
                raise malformed("a map has a key with no value")
            if expected == ARRAY and items.left:
                items._read_constructor()
                items._is_array = True
        items._origin, items._count = items.end, items.left
        return items

    # The next value, which must be null or of a certain type.

    def next_number(self, default: int = ABSENT, most: int = 0xFFFF_FFFF) -> int:
        if not self._next_is(UNSIGNED, "an unsigned number"):
            return default
        number = self.integer()
        if number > most:
            raise malformed(f"{number} is too large for its field")
        return number

    def required_number(self, name: str) -> int:
        number = self.next_number()
        if number == ABSENT:
            raise malformed(f"the field {name} is missing")
        return number

    def next_flag(self) -> bool:
        return self._next_is(BOOLEAN, "a boolean") and self.is_true()

    def next_binary(self) -> bytes:
        return self.content() if self._next_is(BINARY, "a binary") else b""

    def next_text(self) -> bytes | None:
        """Clients mix up strings and symbols, so either will do."""
        if not self.advance() or self.type == NULL:
            return None
        if not self.is_text():
            raise self._unexpected("a string")
        return self.content()

    def next_symbols(self) -> list[str]:
        """For a field that may have one, or an array of them."""
        self.advance()
        if self.is_text():
            return [to_text(self.content())]
        items, symbols = self.items(LIST if self.type == LIST else ARRAY), []
        while items.left:
            symbol = items.next_text()
            if symbol is None:
                raise items._unexpected("a symbol")
            symbols.append(to_text(symbol))
        return symbols

    def next_items(self, expected: int) -> Values:
        self.advance()
        return self.items(expected)

    def _next_is(self, expected: i64, name: str) -> bool:
        self.advance()
        if self.type != expected and self.type != NULL:
            raise self._unexpected(name)
        return self.type == expected

    def _read_constructor(self) -> None:
        """Of several descriptors, the outermost counts."""
        self.descriptor = descriptors.NONE
        code = self._read_byte()
        if code == _DESCRIBED:
            code = self._read_descriptors()
        self._take_code(code)

    def _read_descriptors(self) -> i64:
        """Returns the format code that follows them."""
        code: i64 = _DESCRIBED
        while code == _DESCRIBED:
            descriptor = self._read_descriptor()
            if self.descriptor == descriptors.NONE:
                self.descriptor = descriptor
            elif self.end - self.first > 1024:
                raise malformed("a value has too many descriptors")
            code = self._read_byte()
        return code

    def _read_descriptor(self) -> int:
        code = self._read_byte()
        if code == _SMALL_ULONG:
            return self._read_byte()
        self._take_code(code)
        self._read_content()
        if self.type == SYMBOL and self.end - self.start < 64:
            return descriptors.BY_SYMBOL.get(to_text(self.content()), descriptors.UNKNOWN)
        return self.integer() if self.type == UNSIGNED else descriptors.UNKNOWN

    def _take_code(self, code: i64) -> None:
        self.code = code
        self.type = _TYPES[code]
        if not self.type:
            raise malformed(f"unknown format code 0x{code:02x}")

    def _read_content(self) -> None:
        size: i64 = _WIDTHS[self.code >> 4]
        if self.code >= _SIZED:
            size = self._read_size(size)
        self.start = self._pass(size)

    def _read_size(self, width: i64) -> i64:
        if width == 1:
            return self._read_byte()
        return i64(read_u32_be(self.data, self._pass(4)))

    def _read_byte(self) -> i64:
        return self.data[self._pass(1)]

    def _pass(self, size: i64) -> i64:
        offset = self.end
        if offset + size > self._limit:
            self.reach = offset + size
            raise malformed("a value runs past the end of what holds it")
        self.end = offset + size
        return offset

    def _unexpected(self, expected: str) -> Fault:
        return malformed(f"expected {expected}, got format code 0x{self.code:02x}")


NO_VALUES: Final = Values(b"", 0, 0)


def first_value(data: bytes) -> Values:
    values = Values(data, 0, len(data))
    values.advance()
    return values
