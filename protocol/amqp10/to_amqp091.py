"""A message's sections as the properties of AMQP 0-9-1, converted as RabbitMQ does.

This is all that the engine and the other protocols see of it.
"""

from typing import Final

from librt.strings import BytesWriter

from leveret.protocol.amqp10 import values
from leveret.protocol.amqp10.addresses import queue_in
from leveret.protocol.amqp10.deaths import DEATHS, X_DEATH, to_x_death
from leveret.protocol.amqp10.errors import invalid, malformed
from leveret.protocol.amqp10.fields import write_entry
from leveret.protocol.amqp10.sections import Sections
from leveret.protocol.amqp10.values import ABSENT, Values
from leveret.protocol.content.properties import ENCODED_TYPE, join_fields
from leveret.protocol.content.strings import MAX_SHORT_BYTES, sized, to_bytes, to_text

COPIES: Final = b"x-cc"
BASIC_TYPE: Final = b"x-basic-type"
ROUTING_ANNOTATIONS: Final = (b"x-exchange", b"x-routing-key")
"""The broker gives each delivery its own."""
_RESERVED: Final = (COPIES, DEATHS, X_DEATH, *ROUTING_ANNOTATIONS)

Fields = dict[str, bytes]


def to_properties(sections: Sections) -> bytes:
    """Raises Fault."""
    fields: Fields = {}
    headers = BytesWriter()
    _convert_header(sections.header(), fields)
    annotated = convert_annotations(sections.annotations(), fields, headers)
    _convert_properties(sections.properties(), fields, headers)
    entries = sections.application_properties()
    while entries.advance():
        name = entries.content() if entries.is_text() else None
        entries.advance()
        # CC and BCC would route the message, which only the annotation x-cc may do.
        if name is not None and name not in annotated and name not in (b"CC", b"BCC"):
            write_entry(headers, name, entries)
    if sections.is_encoded:
        _put(fields, "type", ENCODED_TYPE.encode())
    if len(headers):
        fields["headers"] = sized(headers.getvalue())
    return join_fields(fields)


def convert_annotations(entries: Values, fields: Fields, headers: BytesWriter) -> set[bytes]:
    """Those that begin with `x-` become headers. Returns their names."""
    names: set[bytes] = set()
    while entries.advance():
        name = entries.content() if entries.is_text() else b""
        entries.advance()
        if name == COPIES:
            _check_copies(entries)
            write_entry(headers, b"CC", entries)
        elif name == BASIC_TYPE and entries.is_text():
            _put(fields, "type", entries.content())
        elif name == DEATHS:
            headers.write(to_x_death(entries))
        elif name.startswith(b"x-") and not is_reserved(name):
            write_entry(headers, name, entries)
            names.add(name)
    return names


def is_reserved(name: bytes) -> bool:
    """Whether an annotation stands for something else than the header of that name."""
    return name.startswith(b"x-basic-") or name in _RESERVED


def _convert_header(header: Values, fields: Fields) -> None:
    if header.next_flag():
        fields["delivery_mode"] = b"\x02"
    priority = header.next_number(ABSENT, 0xFF)
    if priority != ABSENT:
        fields["priority"] = priority.to_bytes(1, "big")
    ttl_ms = header.next_number()
    if ttl_ms != ABSENT:
        _put(fields, "expiration", str(ttl_ms).encode())


def _convert_properties(given: Values, fields: Fields, headers: BytesWriter) -> None:
    _convert_id(given, fields, "message_id", headers)
    user_id = given.next_binary()
    if len(user_id) > MAX_SHORT_BYTES:
        raise invalid(f"user-id is longer than {MAX_SHORT_BYTES} bytes, and so names no user")
    _put(fields, "user_id", user_id or None)
    given.next_text()  # `to` and `subject` have no counterparts.
    given.next_text()
    reply_to = given.next_text()
    if reply_to is not None:
        queue = queue_in(to_text(reply_to))
        _put(fields, "reply_to", reply_to if queue is None else to_bytes(queue))
    _convert_id(given, fields, "correlation_id", headers)
    _put(fields, "content_type", given.next_text())
    _put(fields, "content_encoding", given.next_text())
    given.skip(2)
    if given.type == values.TIMESTAMP and given.integer() >= 0:
        fields["timestamp"] = (given.integer() // 1000).to_bytes(8, "big")
    _put(fields, "app_id", given.next_text())


def _convert_id(given: Values, fields: Fields, name: str, headers: BytesWriter) -> None:
    given.advance()
    if given.type == values.NULL:
        return
    if given.type in (values.UNSIGNED, values.SIGNED):
        _put(fields, name, str(given.integer()).encode())
    elif given.type == values.UUID_TYPE:
        _put(fields, name, f"urn:uuid:{given.simple()}".encode())
    elif given.is_text() and given.end - given.start <= MAX_SHORT_BYTES:
        _put(fields, name, given.content())
    elif given.is_text() or given.type == values.BINARY:
        header = b"x-" + name.replace("_", "-").encode()
        headers.append(len(header))
        headers.write(header + (b"S" if given.is_text() else b"x") + sized(given.content()))
    else:
        raise malformed("an id must be a number, a uuid, a binary or a string")


def _put(fields: Fields, name: str, text: bytes | None) -> None:
    if text is not None and len(text) <= MAX_SHORT_BYTES:
        fields[name] = len(text).to_bytes(1, "big") + text


def _check_copies(value: Values) -> None:
    keys = value.items() if value.type == values.LIST else None
    while keys is not None and keys.advance():
        if keys.type != values.STRING:
            keys = None
    if keys is None:
        raise invalid("the annotation x-cc must be a list of strings")
