"""Writing the type system. Each function returns one encoded value."""

from typing import Final

from leveret.protocol.content.strings import sized

NULL: Final = b"\x40"
TRUE: Final = b"\x41"
FALSE: Final = b"\x42"
_MAX_SMALL: Final = 0xFF


def boolean(flag: bool) -> bytes:
    return TRUE if flag else FALSE


def ubyte(number: int) -> bytes:
    return b"\x50" + number.to_bytes(1, "big")


def ushort(number: int) -> bytes:
    return b"\x60" + number.to_bytes(2, "big")


def uint(number: int) -> bytes:
    return b"\x70" + number.to_bytes(4, "big")


def ulong(number: int) -> bytes:
    return b"\x80" + number.to_bytes(8, "big")


def timestamp(time_ms: int) -> bytes:
    """One past the type's range becomes the latest that it has."""
    return b"\x83" + min(time_ms, 2**63 - 1).to_bytes(8, "big", signed=True)


def binary(content: bytes) -> bytes:
    return _with_size(0xA0, content)


def string(text: str) -> bytes:
    return _with_size(0xA1, text.encode("utf-8", "replace"))


def string_or_binary(content: bytes) -> bytes:
    """For what AMQP 0-9-1 calls a string, which may hold any bytes."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return binary(content)
    return binary(content) if b"\0" in content else _with_size(0xA1, content)


def symbol(text: str) -> bytes:
    """A symbol has only ASCII, and clients fail on any other, so that becomes a string."""
    return _with_size(0xA3, text.encode()) if text.isascii() else string(text)


def list_of(items: list[bytes]) -> bytes:
    return _compound(0xC0, len(items), b"".join(items))


def map_of(keys_and_values: list[bytes]) -> bytes:
    return _compound(0xC1, len(keys_and_values), b"".join(keys_and_values))


def array_of(wide_code: int, items: list[bytes]) -> bytes:
    """Of strings, symbols or maps, all of which take this format code, the wider of their two."""
    contents = [each[1:] if each[0] == wide_code else _widened(each) for each in items]
    return _compound(0xE0, len(items), bytes([wide_code]) + b"".join(contents))


def strings(texts: list[str]) -> bytes:
    return array_of(0xB1, [string(text) for text in texts])


def symbols(texts: list[str]) -> bytes:
    return array_of(0xB3, [symbol(text) for text in texts])


def described(descriptor: int, value: bytes) -> bytes:
    return bytes([0x00, 0x53, descriptor]) + value


def composite(descriptor: int, *fields: bytes) -> bytes:
    return described(descriptor, list_of(list(fields)))


def _with_size(small_code: int, content: bytes) -> bytes:
    if len(content) <= _MAX_SMALL:
        return bytes([small_code, len(content)]) + content
    return bytes([small_code + 0x10]) + sized(content)


def _compound(small_code: int, count: int, content: bytes) -> bytes:
    if len(content) < _MAX_SMALL:
        return _with_size(small_code, bytes([count]) + content)
    return _with_size(small_code, count.to_bytes(4, "big") + content)


def _widened(small: bytes) -> bytes:
    has_count = small[0] >= 0xC0
    return sized(b"\0\0\0" + small[2:] if has_count else small[2:])
