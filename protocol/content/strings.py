"""AMQP strings.

Clients put any bytes in names and keys, so those that are not UTF-8 travel through `str` as
surrogate escapes and come out as they went in.
"""

from typing import Final

from librt.strings import read_u32_be
from mypy_extensions import i64

from leveret.protocol.content.errors import precondition_failed, syntax_error

MAX_SHORT_BYTES: Final = 255


def to_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def short_string(text: str) -> bytes:
    raw = to_bytes(text)
    if len(raw) > MAX_SHORT_BYTES:
        raise precondition_failed(f"'{text[:40]}...' is longer than {MAX_SHORT_BYTES} bytes")
    return len(raw).to_bytes(1, "big") + raw


def sized(raw: bytes) -> bytes:
    """Prefix bytes with their 32-bit length, as long strings, arrays and tables are."""
    return len(raw).to_bytes(4, "big") + raw


def clipped(text: str) -> str:
    """As much of a text as fits a short string, for replies that quote a client's long name."""
    raw = text.encode("utf-8", "replace")
    if len(raw) <= MAX_SHORT_BYTES:
        return raw.decode()
    return raw[: MAX_SHORT_BYTES - 3].decode("utf-8", "ignore") + "..."


def skip(offset: i64, size: i64, end: i64) -> i64:
    """The offset `size` bytes on, which must not pass `end`."""
    if offset + size > end:
        raise syntax_error("a field runs past the end of its frame or table")
    return offset + size


def skip_short(data: bytes, offset: i64, end: i64) -> i64:
    """The offset after the short string at `offset`."""
    return skip(skip(offset, 1, end), data[offset], end)


def skip_sized(data: bytes, offset: i64, end: i64) -> i64:
    """The offset after the long string, array or table at `offset`."""
    return skip(skip(offset, 4, end), i64(read_u32_be(data, offset)), end)


def make_address(exchange: str, routing_key: str) -> bytes:
    """An exchange and a routing key, as publish, deliver, return and get-ok all spell them."""
    return short_string(exchange) + short_string(routing_key)


def split_address(address: bytes) -> tuple[str, str]:
    middle = 1 + address[0]
    return to_text(address[1:middle]), to_text(address[middle + 1 :])


def printable(text: str) -> str:
    """A client's text with line breaks and control characters escaped, for a log or a terminal."""
    if text.isprintable():
        return text
    return "".join([letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text])
