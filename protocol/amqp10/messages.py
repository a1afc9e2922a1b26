"""A held message as AMQP 1.0 has it, whatever protocol it came by.

Each function takes its properties and its annex, which is empty if it came by another.
"""

from typing import Final

from librt.strings import BytesWriter, write_u32_be

from leveret.protocol.amqp10 import encoding, from_amqp091, values
from leveret.protocol.amqp10.annex import NO_ENTRIES, Annex, Entries
from leveret.protocol.amqp10.fields import MAX_KEPT_BYTES, too_large
from leveret.protocol.amqp10.from_amqp091 import Annotations
from leveret.protocol.amqp10.sections import Sections
from leveret.protocol.amqp10.to_amqp091 import (
    ROUTING_ANNOTATIONS,
    Headers,
    is_reserved,
)
from leveret.protocol.amqp10.values import ABSENT, first_value
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import to_bytes
from leveret.protocol.content.tables import split_table

_MAX_UINT: Final = 0xFFFF_FFFF


def routing_entries(exchange: str, key: str) -> Entries:
    names = [encoding.string_or_binary(to_bytes(name)) for name in (exchange, key)]
    return NO_ENTRIES.updated(dict(zip(ROUTING_ANNOTATIONS, names, strict=True)))


def write_header(
    into: BytesWriter, priority: int, ttl_ms: int, failures: int, *, durable: bool, is_first: bool
) -> None:
    """The priority and the TTL may be ABSENT."""
    into.write(b"\x00\x53\x70\xc0")
    into.append(10 + (0 if priority == ABSENT else 1) + (0 if ttl_ms == ABSENT else 4))
    into.append(5)
    into.write(encoding.boolean(durable))
    into.write(encoding.NULL if priority == ABSENT else encoding.ubyte(priority))
    into.write(encoding.NULL if ttl_ms == ABSENT else encoding.uint(min(ttl_ms, _MAX_UINT)))
    into.write(encoding.boolean(is_first))
    into.append(0x70)
    write_u32_be(into, min(failures, _MAX_UINT))


def write_up_to_body(
    into: BytesWriter, properties: bytes, raw_annex: bytes, body: bytes, routing: Entries
) -> tuple[bytes, bytes]:
    """Go on from the header. Returns the two parts that are left: the body, and what follows it."""
    if not raw_annex:
        given = Properties(properties)
        annotations = from_amqp091.annotations_of(given.raw_headers())
        entries = NO_ENTRIES.updated(annotations | from_amqp091.type_annotation(given))
        entries.write_section(into, routing)
        into.write(from_amqp091.bare_properties(given))
        into.write(from_amqp091.body_prefix(given, body))
        return body, b""
    annex = Annex(raw_annex)
    entries = annex.entries()
    if not annex.is_as_published(properties):
        entries = entries.updated(annex.changed_annotations(properties))
    entries.write_section(into, routing)
    before, middle, after = annex.around(body)
    into.write(before)
    return middle, after


def sections_of(properties: bytes, raw_annex: bytes) -> Sections:
    """Only good for its properties and its application properties."""
    if raw_annex:
        return Annex(raw_annex).sections()
    converted = from_amqp091.bare_properties(Properties(properties))
    return Sections(converted, 0, len(converted))


def annotated(properties: bytes, raw_annex: bytes, given: bytes) -> tuple[bytes, bytes]:
    """Both, with the map of a `modified` outcome added, less the keys that are the broker's."""
    annotations: Annotations = {}
    items = first_value(given).items(values.MAP)
    while items.advance():
        name = items.content() if items.is_text() else b""
        items.advance()
        if name.startswith(b"x-") and name.isascii() and not is_reserved(name):
            annotations[name] = items.raw()
    added, headers = NO_ENTRIES.updated(annotations), Headers()
    headers.add_annotations(values.Values(added.content, 0, len(added.content)))
    edited = Properties(properties)
    edited.put_raw_headers(split_table(headers.entries.getvalue()))
    properties = edited.encode()
    if len(properties) > MAX_KEPT_BYTES:
        raise too_large()
    if not raw_annex:
        return properties, b""
    annex = Annex(raw_annex)
    return properties, annex.with_entries(annex.entries().updated(annotations))
