"""Replies that describe messages, whose long payloads are encoded only as they are sent."""

import base64
import codecs
import secrets
from collections.abc import AsyncIterable, AsyncIterator

from leveret.broker.definitions.exporting import Json
from leveret.broker.management.http.bodies import LONG_PAYLOAD_BYTES, pieces_of
from leveret.broker.management.http.listing import streamed
from leveret.broker.management.http.replies import encode
from leveret.broker.management.http.tables import describe_message
from leveret.broker.management.pacing import paced
from leveret.storage.formats.message import Message

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Payloads:
    """Of one reply. In its JSON, a random mark stands for each long one until `fill`."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(16)
        self._long: list[tuple[memoryview, bool, bool]] = []

    def describe(self, message: Message, truncate: int | None, *, as_base64: bool = False) -> Json:
        """In the order that the reply has them."""
        shown = memoryview(message.body)[:truncate]
        if len(shown) <= LONG_PAYLOAD_BYTES:
            return describe_message(message, truncate, as_base64=as_base64)
        self._long.append((shown, len(shown) == len(message.body), as_base64))
        described = describe_message(message, 0) | {"payload": self._mark}
        del described["payload_encoding"]
        return described

    def reply(self, answer: Json) -> object:
        return streamed(self._fill(encode(answer))) if self._long else answer

    async def fill(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """No chunk may end within a message."""
        async for chunk in chunks:
            async for piece in self._fill(chunk):
                yield piece

    async def _fill(self, chunk: bytes) -> AsyncIterator[bytes]:
        *starts, end = chunk.split(self._mark.encode())
        for start in starts:
            yield start
            shown, is_whole, as_base64 = self._long.pop(0)
            is_text = not as_base64 and await _is_text(shown, is_whole=is_whole)
            decoder = _Utf8Decoder()
            async for piece in paced(pieces_of(shown)):
                yield encode(decoder.decode(piece))[1:-1] if is_text else base64.b64encode(piece)
            yield b'","payload_encoding":"' + (b"string" if is_text else b"base64")
        yield end


async def _is_text(shown: memoryview, *, is_whole: bool) -> bool:
    """The start of a body may end within a letter."""
    decoder = _Utf8Decoder()
    try:
        async for piece in paced(pieces_of(shown)):
            decoder.decode(piece)
        decoder.decode(b"", final=is_whole)
    except UnicodeDecodeError:
        return False
    return True
