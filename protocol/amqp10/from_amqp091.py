"""The sections of a message that came by another protocol, converted as RabbitMQ does."""

import re
from typing import Final

from leveret.protocol.amqp10 import encoding
from leveret.protocol.amqp10.addresses import TOPIC_EXCHANGE, exchange_address, queue_address
from leveret.protocol.amqp10.deaths import DEATHS, X_DEATH, from_x_death
from leveret.protocol.amqp10.descriptors import APPLICATION_PROPERTIES, PROPERTIES
from leveret.protocol.amqp10.encoding import NULL
from leveret.protocol.amqp10.errors import Fault
from leveret.protocol.amqp10.fields import from_field
from leveret.protocol.amqp10.sections import Sections
from leveret.protocol.amqp10.to_amqp091 import BASIC_TYPE, COPIES, is_reserved
from leveret.protocol.content.properties import ENCODED_TYPE, Properties
from leveret.protocol.content.strings import to_bytes, to_text

Annotations = dict[bytes, bytes]
"""Encoded values, by the content of their keys."""

_URN: Final = re.compile(rb"urn:uuid:([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})")


def annotations_of(headers: list[tuple[str, bytes]]) -> Annotations:
    annotations: Annotations = {}
    for text, raw in headers:
        name = to_bytes(text)
        if name == X_DEATH:
            annotations[DEATHS] = from_x_death(raw)
        elif name == b"CC" and raw.startswith(b"A"):
            annotations[COPIES] = from_field(raw)
        elif name.startswith(b"x-") and name.isascii() and not is_reserved(name):
            annotations[name] = from_field(raw)
    return annotations


def type_annotation(properties: Properties) -> Annotations:
    raw = properties.raw_fields().get("type")
    return {} if raw is None else {BASIC_TYPE: encoding.string_or_binary(raw[1:])}


def bare_properties(properties: Properties) -> bytes:
    """The sections between the annotations and the body."""
    fields = _fields(properties)
    while fields and fields[-1] == NULL:
        fields.pop()
    entries = {
        encoding.string(name): from_field(raw)
        for name, raw in properties.raw_headers()
        if not (name.startswith("x-") or raw.startswith((b"A", b"F")))
    }
    sections = encoding.composite(PROPERTIES, *fields) if fields else b""
    if entries:
        parts = [part for entry in entries.items() for part in entry]
        sections += encoding.described(APPLICATION_PROPERTIES, encoding.map_of(parts))
    return sections


def body_prefix(properties: Properties, body: bytes) -> bytes:
    """What makes a data section of a body, unless it is sections already."""
    if properties.get("type") == ENCODED_TYPE and _is_sections(body):
        return b""
    return b"\x00\x53\x75\xb0" + len(body).to_bytes(4, "big")


def _is_sections(body: bytes) -> bool:
    try:
        sections = Sections(body, 0, len(body))
    except Fault:
        return False
    return sections.body_start == 0 and len(sections.spans) > 0


def _fields(properties: Properties) -> list[bytes]:
    given = {name: raw[1:] for name, raw in properties.raw_fields().items()}
    time_s = properties.get("timestamp")
    return [
        _id(given.get("message_id")),
        encoding.binary(given["user_id"]) if "user_id" in given else NULL,
        NULL,
        NULL,
        _reply_to(given.get("reply_to"), properties.header("x-reply-to-topic")),
        _correlation_id(given.get("correlation_id"), properties.header("x-correlation-id")),
        _symbol(given.get("content_type")),
        _symbol(given.get("content_encoding")),
        NULL,
        encoding.timestamp(1000 * time_s) if isinstance(time_s, int) else NULL,
        encoding.string(to_text(given["app_id"])) if "app_id" in given else NULL,
    ]


def _id(text: bytes | None) -> bytes:
    if text is None:
        return NULL
    urn = _URN.fullmatch(text)
    if urn is None:
        return encoding.string_or_binary(text)
    return b"\x98" + bytes.fromhex(urn[1].decode().replace("-", ""))


def _correlation_id(text: bytes | None, from_mqtt: object) -> bytes:
    if text is None and isinstance(from_mqtt, str):
        return encoding.binary(to_bytes(from_mqtt))
    return _id(text)


def _reply_to(queue: bytes | None, from_mqtt: object) -> bytes:
    if queue is not None:
        return encoding.string(queue_address(to_text(queue)))
    if isinstance(from_mqtt, str):
        return encoding.string(exchange_address(TOPIC_EXCHANGE, from_mqtt))
    return NULL


def _symbol(text: bytes | None) -> bytes:
    return encoding.symbol(text.decode()) if text is not None and text.isascii() else NULL
