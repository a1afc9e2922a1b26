"""A connection's output as WebSocket messages.

wsproto would copy each payload twice more, and refuses to send what is owed to a client that has
already said goodbye.
"""

from codecs import getincrementaldecoder
from collections.abc import Iterable
from typing import Final, final

from leveret.protocol.content.buffer import OutputBuffer

_CONTINUATION: Final = 0
_TEXT: Final = 1
_BINARY: Final = 2
_FINAL: Final = 0x80


@final
class Framer:
    """Each write is a message, unless the buffer `marks_ends`: then each of its frames is one."""

    def __init__(self, buffer: OutputBuffer, *, prefers_text: bool) -> None:
        self._buffer = buffer
        self._prefers_text = prefers_text
        self._is_unfinished = False

    def wrap(self, chunks: Iterable[bytes | memoryview]) -> list[bytes]:
        """`chunks` were the last to be taken from the buffer."""
        wrapped: list[bytes] = []
        pieces: list[bytes | memoryview] = []
        for chunk in chunks:
            if len(chunk):
                pieces.append(chunk)
            else:
                self._add(wrapped, pieces, is_final=True)
                pieces = []
        if pieces:
            self._add(wrapped, pieces, is_final=not self._buffer.marks_ends)
        return wrapped

    def _add(self, to: list[bytes], pieces: list[bytes | memoryview], *, is_final: bool) -> None:
        payload = b"".join(pieces)
        if self._is_unfinished:
            kind = _CONTINUATION
        elif not self._prefers_text:
            kind = _BINARY
        elif is_final:
            kind = _TEXT if payload.isascii() or _is_text(pieces) else _BINARY
        else:
            kind = _TEXT if _is_text(pieces + self._buffer.rest_of_frame()) else _BINARY
        self._is_unfinished = not is_final
        to.append(_header(kind | _FINAL if is_final else kind, len(payload)))
        to.append(payload)


def _header(first: int, size_bytes: int) -> bytes:
    if size_bytes < 126:
        return bytes([first, size_bytes])
    if size_bytes < 2**16:
        return bytes([first, 126]) + size_bytes.to_bytes(2, "big")
    return bytes([first, 127]) + size_bytes.to_bytes(8, "big")


def _is_text(pieces: list[bytes | memoryview]) -> bool:
    decoder = getincrementaldecoder("utf-8")()
    try:
        for piece in pieces:
            decoder.decode(piece)
        decoder.decode(b"", True)
    except UnicodeDecodeError:
        return False
    return True
