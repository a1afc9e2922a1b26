"""A PUBLISH as a message's properties, and back, as RabbitMQ converts them.

What AMQP has no place for goes into headers that begin with `x-mqtt-`, so that nothing is lost
between MQTT clients. Anybody can write those, so they are checked again on the way out.
"""

from contextlib import suppress
from functools import lru_cache
from typing import Final, final
from urllib.parse import unquote

from leveret.protocol.content import topics
from leveret.protocol.content.properties import (
    ENCODED_TYPE,
    MAX_PROPERTIES_BYTES,
    MAX_TTL_MS,
    TOPIC_HEADER,
    Properties,
)
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes, to_text
from leveret.protocol.content.tables import Table, Timestamp, decode_value
from leveret.protocol.mqtt.fields import (
    CONTENT_TYPE,
    CORRELATION_DATA,
    FORWARDED,
    MAX_STRING_BYTES,
    MESSAGE_EXPIRY,
    NONE,
    RESPONSE_TOPIC,
    Fields,
    PacketProperties,
    is_text,
    properties_too_large,
)
from leveret.protocol.mqtt.packets import Publish
from leveret.protocol.mqtt.reasons import MqttFault, violation

_OWN: Final = "x-mqtt-"
_QOS: Final = "x-mqtt-qos"
_RETAIN: Final = "x-mqtt-retain"
_PROPERTIES: Final = "x-mqtt-properties"
_REPLY_TO: Final = "x-reply-to-topic"
_CORRELATION: Final = "x-correlation-id"
_ROUTING_HEADERS: Final = ("CC", "BCC")
# For messages of AMQP 1.0.
_ENCODED: Final = b"message/vnd.rabbitmq.amqp"
_TOPIC_ADDRESS: Final = "/exchanges/amq.topic/"

_TRANSIENT: Final = b"\x10\x00\x01"
_PERSISTENT: Final = b"\x10\x00\x02"
_REMEMBERED_BYTES: Final = 1024


@final
class Content:
    """What a message's properties say to an MQTT subscriber."""

    def __init__(self, raw: bytes) -> None:
        properties = Properties(raw)
        is_persistent = properties.get("delivery_mode") == 2
        self.qos = (2 if properties.header(_QOS) == 2 else 1) if is_persistent else 0
        self.retain = properties.header(_RETAIN) is True
        self.is_retained_copy = properties.header(topics.RETAINED_HEADER) is True
        self.stated_topic = topics.stated_topic(properties)
        self.forwarded = (_kept(properties) or _converted(properties)).encode_forwarded()


def content_of(raw: bytes) -> Content:
    if raw == _TRANSIENT:
        return _AT_MOST_ONCE
    if raw == _PERSISTENT:
        return _AT_LEAST_ONCE
    return _remembered(raw) if len(raw) <= _REMEMBERED_BYTES else Content(raw)


def to_properties(packet: Publish, stated_topic: bytes) -> bytes:
    """`stated_topic` is empty if the routing key tells the topic. Raises MqttFault."""
    given = packet.properties
    if not (given.strings or given.pairs or _has_numbers(given)):
        if packet.qos < 2 and not (packet.retain or stated_topic):
            return _PERSISTENT if packet.qos else _TRANSIENT
        return _bare(packet.qos, packet.retain, stated_topic)
    return _encode(packet.qos, packet.retain, stated_topic, given)


def _has_numbers(given: PacketProperties) -> bool:
    return given is not NONE and any(
        name == MESSAGE_EXPIRY or name in FORWARDED for name in given.numbers
    )


@lru_cache(maxsize=1024)
def _bare(qos: int, retain: bool, stated_topic: bytes) -> bytes:
    return _encode(qos, retain, stated_topic, NONE)


@lru_cache(maxsize=256)
def _remembered(raw: bytes) -> Content:
    return Content(raw)


def _encode(qos: int, retain: bool, stated_topic: bytes, given: PacketProperties) -> bytes:
    properties = Properties()
    properties.put("delivery_mode", 2 if qos else 1)
    if MESSAGE_EXPIRY in given.numbers:
        properties.put("expiration", str(min(1000 * given.numbers[MESSAGE_EXPIRY], MAX_TTL_MS)))
    headers: Table = {}
    if not _convert(given, properties, headers):
        headers[_PROPERTIES] = given.encode_forwarded()
    if qos == 2:
        headers[_QOS] = qos
    if retain:
        headers[_RETAIN] = True
    if stated_topic:
        headers[TOPIC_HEADER] = to_text(stated_topic)
    if headers:
        properties.put("headers", headers)
    raw = properties.encode()
    if len(raw) > MAX_PROPERTIES_BYTES:
        raise properties_too_large()
    return raw


def _convert(given: PacketProperties, properties: Properties, headers: Table) -> bool:
    """Says whether `_converted` would give all of them back."""
    for name, value in given.pairs:
        if len(name) <= MAX_SHORT_BYTES and not _is_reserved(to_text(name)):
            headers.setdefault(to_text(name), to_text(value))
    is_whole = len(headers) == len(given.pairs) and not any(n in FORWARDED for n in given.numbers)
    if (content_type := given.strings.get(CONTENT_TYPE)) is not None:
        if len(content_type) <= MAX_SHORT_BYTES:
            properties.put("content_type", to_text(content_type))
        else:
            is_whole = False
    if (topic := given.strings.get(RESPONSE_TOPIC)) is not None:
        if not topics.is_topic(topic):
            raise violation(f"the response topic {to_text(topic[:80])!r} is no topic")
        headers[_REPLY_TO] = to_text(topics.routing_key(topic))
        is_whole = is_whole and topics.is_plain(topic)
    if (data := given.strings.get(CORRELATION_DATA)) is not None:
        if len(data) <= MAX_SHORT_BYTES and is_text(data):
            properties.put("correlation_id", to_text(data))
        else:
            headers[_CORRELATION] = to_text(data)
    return is_whole


def _is_reserved(name: str) -> bool:
    return name.startswith(_OWN) or name in _ROUTING_HEADERS or name in (_REPLY_TO, _CORRELATION)


def _kept(properties: Properties) -> PacketProperties | None:
    raw = properties.header(_PROPERTIES)
    if isinstance(raw, bytes):
        with suppress(MqttFault):
            kept = Fields(raw, 0, len(raw)).all_properties(FORWARDED)
            if topics.is_topic(kept.strings.get(RESPONSE_TOPIC, b"none")):
                return kept
    return None


def _converted(properties: Properties) -> PacketProperties:
    found = PacketProperties()
    is_encoded = properties.get("type") == ENCODED_TYPE
    content_type = _ENCODED if is_encoded else _text(properties.get("content_type"))
    topic, address = properties.header(_REPLY_TO), str(properties.get("reply_to"))
    if topic is None and address.startswith(_TOPIC_ADDRESS):
        topic = unquote(address.removeprefix(_TOPIC_ADDRESS))
    if content_type is not None:
        found.strings[CONTENT_TYPE] = content_type
    if (key := _text(topic)) is not None:
        found.strings[RESPONSE_TOPIC] = topics.topic_of(key)
    data = properties.get("correlation_id")
    data = properties.header(_CORRELATION) if data is None else data
    data = to_text(data) if isinstance(data, bytes) else data
    if isinstance(data, str) and len(to_bytes(data)) <= MAX_STRING_BYTES:
        found.strings[CORRELATION_DATA] = to_bytes(data)
    for name, raw in properties.raw_headers():
        value = None if raw.startswith((b"A", b"F")) else _header_text(decode_value(raw))
        if value is not None and is_text(to_bytes(name)) and not _is_reserved(name):
            found.pairs.append((to_bytes(name), value))
    return found


def _header_text(value: object) -> bytes | None:
    if value is None:
        return b""
    if isinstance(value, Timestamp):
        value = value.value
    return str(value).lower().encode() if isinstance(value, (int, float)) else _text(value)


def _text(value: object) -> bytes | None:
    return to_bytes(value) if isinstance(value, str) and is_text(to_bytes(value)) else None


_AT_MOST_ONCE: Final = Content(_TRANSIENT)
_AT_LEAST_ONCE: Final = Content(_PERSISTENT)
