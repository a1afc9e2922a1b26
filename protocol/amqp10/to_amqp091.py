"""A message's sections as the properties of AMQP 0-9-1, converted as RabbitMQ does.

This is all that the engine and the other protocols see of it.
"""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import mypyc_attr

from leveret.protocol.amqp10 import values
from leveret.protocol.amqp10.addresses import queue_in
from leveret.protocol.amqp10.deaths import DEATHS, X_DEATH, to_x_death
from leveret.protocol.amqp10.errors import invalid, malformed
from leveret.protocol.amqp10.fields import MAX_KEPT_BYTES, too_large, urn, write_entry
from leveret.protocol.amqp10.sections import Sections
from leveret.protocol.amqp10.values import ABSENT, Values
from leveret.protocol.content.properties import ENCODED_TYPE, PropertiesWriter
from leveret.protocol.content.strings import MAX_SHORT_BYTES, sized, to_bytes, to_text

COPIES: Final = b"x-cc"
BASIC_TYPE: Final = b"x-basic-type"
ROUTING_ANNOTATIONS: Final = (b"x-exchange", b"x-routing-key")
"""The broker gives each delivery its own."""
_RESERVED: Final = (COPIES, DEATHS, X_DEATH, *ROUTING_ANNOTATIONS)
_ENCODED_TYPE: Final = ENCODED_TYPE.encode()
_PERSISTENT: Final = 2


@final
@mypyc_attr(acyclic=True)
class Headers:
    """The entries of a table, and what else annotations may say."""

    def __init__(self) -> None:
        self.entries = BytesWriter()
        self.type: bytes | None = None
        self._annotated: set[bytes] | None = None

    def add_annotations(self, given: Values) -> None:
        """Those that begin with `x-` become headers."""
        while given.advance():
            name = given.content() if given.is_text() else b""
            given.advance()
            if name == COPIES:
                _check_copies(given)
                write_entry(self.entries, b"CC", given)
            elif name == BASIC_TYPE and given.is_text():
                self.type = given.content()
            elif name == DEATHS:
                self.entries.write(to_x_death(given))
            elif name.startswith(b"x-") and not is_reserved(name):
                write_entry(self.entries, name, given)
                self._annotated = self._annotated or set()
                self._annotated.add(name)

    def add_application_properties(self, given: Values) -> None:
        """CC and BCC would route the message, which only the annotation x-cc may do."""
        while given.advance():
            name = given.content() if given.is_text() else b"CC"
            given.advance()
            is_taken = self._annotated is not None and name in self._annotated
            if not is_taken and name not in (b"CC", b"BCC"):
                write_entry(self.entries, name, given)

    def take_id(self, given: Values, header: bytes) -> bytes | None:
        """The next value as text, unless it has to go in that header."""
        given.advance()
        if given.type == values.NULL:
            return None
        if given.type in (values.UNSIGNED, values.SIGNED):
            return str(given.integer()).encode()
        if given.type == values.UUID_TYPE:
            return urn(given.content())
        if given.is_text() and given.end - given.start <= MAX_SHORT_BYTES:
            return given.content()
        if not given.is_text() and given.type != values.BINARY:
            raise malformed("an id must be a number, a uuid, a binary or a string")
        self.entries.append(len(header))
        self.entries.write(header + (b"S" if given.is_text() else b"x") + sized(given.content()))
        return None


def to_properties(sections: Sections) -> bytes:
    """Raises Fault. Whatever is later read of the sections has been checked here."""
    if sections.body_start - sections.start > MAX_KEPT_BYTES:
        raise too_large()
    header, given, headers = sections.header(), sections.properties(), Headers()
    is_durable = header.next_flag()
    priority = header.next_number(ABSENT, 0xFF)
    ttl_ms = header.next_number()
    headers.add_annotations(sections.annotations())
    message_id = headers.take_id(given, b"x-message-id")
    user_id = given.next_binary()
    if len(user_id) > MAX_SHORT_BYTES:
        raise invalid(f"user-id is longer than {MAX_SHORT_BYTES} bytes, and so names no user")
    given.next_text()  # `to` and `subject` have no counterparts.
    given.next_text()
    reply_to = given.next_text()
    correlation_id = headers.take_id(given, b"x-correlation-id")
    headers.add_application_properties(sections.application_properties())

    properties = PropertiesWriter()
    properties.text(given.next_text())  # The content type, and then its encoding.
    properties.text(given.next_text())
    properties.table(headers.entries)
    properties.number(_PERSISTENT if is_durable else ABSENT)
    properties.number(priority)
    properties.text(correlation_id)
    properties.text(None if reply_to is None else _reply_queue(reply_to))
    properties.text(None if ttl_ms == ABSENT else str(ttl_ms).encode())
    properties.text(message_id)
    given.skip(2)  # On to the creation time.
    properties.number(given.integer() // 1000 if given.type == values.TIMESTAMP else ABSENT)
    properties.text(_ENCODED_TYPE if sections.is_encoded else headers.type)
    properties.text(user_id if len(user_id) else None)
    properties.text(given.next_text())  # The group id.
    given.skip(2)
    return properties.finish()


def is_reserved(name: bytes) -> bool:
    """Whether an annotation stands for something else than the header of that name."""
    return name.startswith(b"x-basic-") or name in _RESERVED


def _reply_queue(address: bytes) -> bytes:
    queue = queue_in(to_text(address))
    return address if queue is None else to_bytes(queue)


def _check_copies(value: Values) -> None:
    keys = value.items() if value.type == values.LIST else None
    while keys is not None and keys.advance():
        if keys.type != values.STRING:
            keys = None
    if keys is None:
        raise invalid("the annotation x-cc must be a list of strings")
