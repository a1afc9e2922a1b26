"""What a message of AMQP 1.0 has beyond its properties of AMQP 0-9-1."""

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.messages.filters import value_text
from leveret.broker.management.http.replies import bad_request
from leveret.protocol.amqp10.annex import Annex, is_annex_of
from leveret.protocol.amqp10.descriptors import VALUE
from leveret.protocol.amqp10.values import first_value
from leveret.protocol.content.strings import to_bytes
from leveret.storage.formats.message import Message


def describe_annex(message: Message, truncate: int) -> Json | None:
    """Its own properties, and its body's `text` if that is a string, which the payload encodes."""
    if not message.annex():
        return None
    annex, text = Annex(message.annex()), None
    if annex.is_encoded() and (body := first_value(message.body)).descriptor == VALUE:
        start, end = body.start, min(body.end, body.start + truncate)
        text = message.body[start:end].decode(errors="replace") if body.is_text() else None
    properties = annex.sections().property_values()
    return {"properties": {name: _text(value) for name, value in properties.items()}, "text": text}


def restore_annex(message: Message, annex: bytes) -> None:
    if not is_annex_of(annex, message.properties, message.body):
        raise bad_request(
            "the properties or the payload differ from raw_amqp10; to change them, remove that"
        )
    message.hidden = annex


def _text(value: object) -> str:
    return to_bytes(value_text(value)).decode(errors="backslashreplace")
