"""A frame's headers as a message's properties, and back, as RabbitMQ maps them."""

from decimal import Decimal
from typing import Final

from leveret.protocol.content.properties import NO_PROPERTIES, Properties, join_fields, number_width
from leveret.protocol.content.strings import MAX_SHORT_BYTES, sized, to_bytes
from leveret.protocol.content.tables import decode_value
from leveret.protocol.stomp.destinations import reply_destination
from leveret.protocol.stomp.frames import Headers, invalid, quoted, to_count, to_flag
from leveret.protocol.stomp.writer import FrameWriter

_FIELDS: Final = {
    b"content-type": "content_type",
    b"content-encoding": "content_encoding",
    b"persistent": "delivery_mode",
    b"priority": "priority",
    b"correlation-id": "correlation_id",
    b"reply-to": "reply_to",
    b"expiration": "expiration",
    b"amqp-message-id": "message_id",
    b"timestamp": "timestamp",
    b"type": "type",
    b"user-id": "user_id",
    b"app-id": "app_id",
}
_HEADERS: Final = {field: name for name, field in _FIELDS.items()}
_OF_THE_FRAME: Final = frozenset((b"destination", b"content-length", b"receipt", b"transaction"))
_RESERVED: Final = frozenset(
    (*_OF_THE_FRAME, b"subscription", b"message-id", b"ack", b"redelivered", b"user-id")
)
"""A consumer relies on these, so a publisher's own headers do not pass for them."""
_PERSISTENT: Final = b"\x02"
_STRING: Final = 0x53


def to_properties(headers: Headers) -> bytes:
    """Raises AmqpError."""
    fields: dict[str, bytes] = {}
    table: list[bytes] = []
    for name, value in headers.items():
        field = _FIELDS.get(name)
        if field is None:
            if name not in _OF_THE_FRAME:
                table.append(_short(name, name) + b"S" + sized(value))
        elif field == "delivery_mode":
            if value == b"true" or to_flag(name, value):
                fields[field] = _PERSISTENT
        elif width := number_width(field):
            fields[field] = _number(name, value, width)
        else:
            fields[field] = _short(name, value)
    if table:
        fields["headers"] = sized(b"".join(table))
    return join_fields(fields) if fields else NO_PROPERTIES


def write_properties(writer: FrameWriter, raw: bytes) -> None:
    """Arrays and tables among the headers have no form here, and are left out."""
    if raw == NO_PROPERTIES:
        return
    properties = Properties(raw)
    for field, value in properties.raw_fields().items():
        if field == "delivery_mode":
            writer.raw(b"persistent:true\n" if value == _PERSISTENT else b"")
        elif field == "reply_to":
            writer.header(b"reply-to", reply_destination(value[1:]))
        elif number_width(field):
            writer.header(_HEADERS[field], str(int.from_bytes(value, "big")).encode())
        elif field in _HEADERS:
            writer.header(_HEADERS[field], value[1:])
    for key, value in properties.raw_headers():
        name, text = to_bytes(key), value[5:] if value[0] == _STRING else _scalar(value)
        if text is not None and name and name not in _RESERVED:
            writer.header(name, text)


def _short(name: bytes, value: bytes) -> bytes:
    if len(value) > MAX_SHORT_BYTES:
        raise invalid(f"the header {quoted(name[:40])} is longer than {MAX_SHORT_BYTES} bytes")
    return len(value).to_bytes(1, "big") + value


def _number(name: bytes, value: bytes, width: int) -> bytes:
    number = to_count(name, value)
    if number >= 256**width:
        raise invalid(f"the header {quoted(name)} must be under {256**width}")
    return number.to_bytes(width, "big")


def _scalar(raw: bytes) -> bytes | None:
    value = None if raw.startswith((b"A", b"F")) else decode_value(raw)
    return str(value).lower().encode() if isinstance(value, (int, float, Decimal)) else None
