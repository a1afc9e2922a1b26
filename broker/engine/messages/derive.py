"""Copies of a message, which is itself never changed once it is in a queue.

A copy keeps every field, apart from its id and those that its purpose names.
"""

from leveret.broker.engine.core.parties import DEAD_LETTER
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import NO_TTL, Message


def retimed(original: Message, time_ms: int) -> Message:
    copy = Message(original.address, original.properties, original.body, time_ms)
    copy.ttl_ms = original.ttl_ms
    copy.priority = original.priority
    copy.persistent = original.persistent
    copy.hidden = original.hidden
    copy.deaths = original.deaths
    return copy


def with_header(original: Message, name: str, value: object) -> Message:
    properties, copy = Properties(original.properties), retimed(original, original.time_ms)
    properties.put_header(name, value)
    copy.properties = properties.encode()
    return copy


def successor(original: Message, now_ms: int, *, was_stored: bool) -> Message:
    """For another queue. Some queues store transient messages too, and those must stay stored."""
    copy = retimed(original, now_ms)
    copy.persistent = original.persistent or was_stored
    return copy


def republished(original: Message, address: bytes, now_ms: int, *, was_stored: bool) -> Message:
    """As if a client had published it again, so that it has no deaths to make a cycle of."""
    copy = successor(original, now_ms, was_stored=was_stored)
    copy.address, copy.deaths = address, 0
    return copy


def dead_letter(original: Message, now_ms: int, *, was_stored: bool) -> Message:
    """Its own TTL is used up. `x_death` gives it its address and headers."""
    copy = successor(original, now_ms, was_stored=was_stored)
    copy.ttl_ms, copy.publisher = NO_TTL, DEAD_LETTER
    return copy
