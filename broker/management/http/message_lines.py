"""Messages as JSON Lines, from which they can be made again byte for byte.

JSON cannot hold the types of headers, nor names that are not UTF-8. So a line has the raw bytes of
those beside their readable form. The two must agree, or an edit would be lost without a word.
"""

import base64
import binascii
import io
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from leveret.broker.definitions.exporting import Json, to_json
from leveret.broker.engine.messages.ids import format_id
from leveret.broker.engine.queues.browse import Browsed
from leveret.broker.management.http.annexes import restore_annex
from leveret.broker.management.http.bodies import PIECE_BYTES, pieces_of
from leveret.broker.management.http.long_lines import SHORT_LINE_BYTES, split_payload
from leveret.broker.management.http.replies import bad_request, encode
from leveret.broker.management.http.tables import Arguments, describe_message, encode_properties
from leveret.broker.management.pacing import paced
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.strings import make_address, skip_short, split_address
from leveret.storage.formats.message import Message


class _Line(msgspec.Struct):
    """Other fields are ignored, so that what a search answers is a line too."""

    payload: str
    payload_encoding: Literal["string", "base64"] = "string"
    payload_bytes: int | None = None
    truncated: bool = False
    exchange: str = ""
    routing_key: str | None = None
    raw_address: bytes | None = None
    properties: Arguments = None
    raw_properties: bytes | None = None
    raw_amqp10: bytes | None = None
    persistent: bool = False


_DECODER = msgspec.json.Decoder(_Line)


def write_line(found: Browsed) -> Iterator[bytes]:
    """In pieces, so that a large body is never copied whole. That is always in base64."""
    message = found.message
    is_large = len(message.body) > PIECE_BYTES
    line: Json = {
        "id": format_id(found.id()),
        "state": found.state,
        "enqueued_at": found.enqueued_ms,
        "persistent": found.is_stored or message.persistent,
        **describe_message(message, 0 if is_large else None, as_base64=is_large),
        "raw_properties": base64.b64encode(message.properties).decode(),
    }
    del line["payload_bytes"]  # It would stand in the way of editing the payload.
    names = split_address(message.address)
    if to_json(list(names)) != list(names):
        line["raw_address"] = base64.b64encode(message.address).decode()
    if annex := message.annex():
        line["raw_amqp10"] = base64.b64encode(annex).decode()
    if is_large:
        del line["payload"]
        yield encode(line).removesuffix(b"}") + b',"payload":"'
        yield from map(base64.b64encode, pieces_of(message.body))
        yield b'"}\n'
    else:
        yield encode(line) + b"\n"


async def read_line(text: memoryview, queue: str, now_ms: int) -> Message:
    """With no address, it is as if published straight to the queue. Raises Refusal or AmqpError."""
    try:
        line, payload = await _decode(text)
        body = await _join(payload if line.payload_encoding == "string" else _from_base64(payload))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise bad_request(str(error)) from None
    if line.truncated or line.payload_bytes not in (None, len(body)):
        raise bad_request("the payload is not the whole body; export the message instead")
    message = Message(_address(line, queue), _properties(line), body, now_ms)
    message.persistent = line.persistent
    if line.raw_amqp10 is not None:
        restore_annex(message, line.raw_amqp10)
    return message


async def _decode(text: memoryview) -> tuple[_Line, Iterable[bytes]]:
    """The payload's text comes in pieces, and that of a long line only as it is asked for."""
    if len(text) <= SHORT_LINE_BYTES:
        line = _DECODER.decode(text)
        return line, [line.payload.encode()]
    rest, pieces = await split_payload(text)
    line = _DECODER.decode(rest)
    if line.payload:
        raise bad_request("the line has two payloads")
    return line, (msgspec.json.decode(b'"%b"' % bytes(each), type=str).encode() for each in pieces)


def _from_base64(pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    try:
        for piece in pieces:
            text = rest + piece
            end = max(0, len(text) // 4 - 1) * 4  # Only the last group may have padding.
            if b"=" in text[:end]:
                raise binascii.Error
            yield base64.b64decode(text[:end], validate=True)
            rest = text[end:]
        yield base64.b64decode(rest, validate=True)
    except binascii.Error:
        raise bad_request("the payload is not base64") from None


async def _join(pieces: Iterable[bytes]) -> bytes:
    """A BytesIO hands over its buffer, where `join` would need the memory twice."""
    joined = io.BytesIO()
    async for piece in paced(pieces):
        joined.write(piece)
    return joined.getvalue()


def _address(line: _Line, queue: str) -> bytes:
    raw = line.raw_address
    if raw is None:
        return make_address(line.exchange, queue if line.routing_key is None else line.routing_key)
    if skip_short(raw, skip_short(raw, 0, len(raw)), len(raw)) != len(raw):
        raise bad_request("raw_address is not an exchange and a routing key")
    _check_agreement([line.exchange, line.routing_key], list(split_address(raw)), "address")
    return raw


def _properties(line: _Line) -> bytes:
    raw = line.raw_properties
    if raw is None:
        return encode_properties(line.properties)
    Summary().scan(raw)
    if line.properties is not None:
        _check_agreement(line.properties, Properties(raw).decode(), "properties")
    return raw


def _check_agreement(readable: Any, decoded: object, name: str) -> None:
    expected = to_json(decoded)
    if readable != expected and readable != msgspec.json.decode(encode(expected)):  # NaN is null.
        raise bad_request(
            f"the {name} and raw_{name} differ; to change the {name}, remove raw_{name}"
        )
