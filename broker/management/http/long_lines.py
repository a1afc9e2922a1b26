"""Taking the payload out of a long JSON line, so that it can be decoded a piece at a time."""

import re
from collections.abc import Iterator

from leveret.broker.management.http.bodies import PIECE_BYTES
from leveret.broker.management.http.replies import bad_request
from leveret.broker.management.pacing import paced
from leveret.storage.sizes import MIB

SHORT_LINE_BYTES = 2 * MIB
"""Enough for the largest properties, in both of their forms."""

_TOKEN = re.compile(rb'("payload"\s*+:\s*+(?="))|([\[{])|([\]}])|"(?:[^"\\]++|\\.?)*+"?')
_PAYLOAD, _OPENS, _CLOSES = 1, 2, 3
_WHOLE_ESCAPES = re.compile(
    rb'(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+'
)
"""It stops before half of an escape, or of a pair of surrogates."""
_TOO_LONG = f"beside its payload, a line may have at most {SHORT_LINE_BYTES // MIB} MiB"


async def split_payload(line: memoryview) -> tuple[bytes, list[memoryview]]:
    """The line with an empty payload, and the payload's text in pieces that decode one by one."""
    start = await _find_payload(line)
    pieces = [piece async for piece in paced(_cut_string(line[start:]))]
    rest = line[start + sum(map(len, pieces)) :]
    if start + len(rest) > SHORT_LINE_BYTES:
        raise bad_request(_TOO_LONG)
    return b"".join([line[:start], rest]), pieces


async def _find_payload(line: memoryview) -> int:
    """Where its text starts. A header may have the same name."""
    depth = 0
    async for token in paced(_TOKEN.finditer(line, 0, SHORT_LINE_BYTES)):
        if token.lastindex == _PAYLOAD and depth == 1:
            return token.end() + 1
        depth += (token.lastindex == _OPENS) - (token.lastindex == _CLOSES)
    raise bad_request(_TOO_LONG)


def _cut_string(text: memoryview) -> Iterator[memoryview]:
    """Up to its closing quote."""
    while bytes(text[:1]) != b'"':
        limit = min(len(text), PIECE_BYTES)
        while 0 < limit < len(text) and text[limit] & 0xC0 == 0x80:  # Within a UTF-8 character.
            limit -= 1
        match = _WHOLE_ESCAPES.match(text, 0, limit)
        if match is None or match.end() == 0:
            raise bad_request("the payload is cut short, or is not valid JSON")
        yield text[: match.end()]
        text = text[match.end() :]
