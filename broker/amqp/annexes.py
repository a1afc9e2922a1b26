"""A link speaks AMQP 0-9-1, and must not alter a message of AMQP 1.0.

So between two of Leveret's own, which say so in their capabilities, the annex travels in a header.
They take frames of ANNEX_FRAME_MAX from each other, to make room for it.
"""

from leveret.broker.engine.messages.derive import with_header
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.properties import ANNEX_HEADER, MAX_PROPERTIES_BYTES, Properties
from leveret.storage.formats.message import Message


def with_annex_shown(message: Message) -> Message:
    annex = message.annex()
    return with_header(message, ANNEX_HEADER, annex) if annex else message


def hide_annex(message: Message) -> None:
    """For a new message. If its link has changed the bare message, the annex is out of date."""
    if ANNEX_HEADER.encode() in message.properties:
        from leveret.protocol.amqp10.annex import is_annex_of

        properties = Properties(message.properties)
        annex = properties.take_header(ANNEX_HEADER)
        message.properties = properties.encode()
        if isinstance(annex, bytes) and is_annex_of(annex, message.properties, message.body):
            message.hidden = annex
    if len(message.properties) > MAX_PROPERTIES_BYTES:
        raise precondition_failed(f"the properties take over {MAX_PROPERTIES_BYTES} bytes")
