"""SUBSCRIBE and UNSUBSCRIBE. Each returns as `Channel._dispatch` does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from leveret.broker.auth.principal import CONFIGURE, READ
from leveret.broker.engine.arguments.rules import CONSUMER_RULES, check_consumer_arguments
from leveret.broker.engine.operations.session import Pending
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.stomp import declaring
from leveret.broker.stomp.subscriptions import Subscription, tag_for
from leveret.protocol.content.strings import to_text
from leveret.protocol.content.tables import Table, Timestamp
from leveret.protocol.stomp.destinations import QUEUE, TEMP_QUEUE, TOPIC, Destination
from leveret.protocol.stomp.frames import Frame, invalid, quoted, to_count

if TYPE_CHECKING:
    from leveret.broker.stomp.channel import Channel

_ACK_MODES: Final = (b"auto", b"client", b"client-individual")
_OFFSET: Final = b"x-stream-offset"


def subscribe(channel: Channel, frame: Frame) -> int | None:
    destination = Destination(frame.require(b"destination"), channel.stomp.options.topic_exchange)
    name, mode = frame.headers.get(b"id"), frame.headers.get(b"ack", b"auto")
    if mode not in _ACK_MODES:
        raise invalid(f"'ack' must be auto, client or client-individual, not {quoted(mode)}")
    if _tag(frame) in channel.deliveries.consumers:
        raise invalid(f"the subscription {quoted(name or destination.text)} already exists")
    prefetch = to_count(b"prefetch-count", frame.headers.get(b"prefetch-count", b"0"))
    arguments = _consumer_arguments(frame)
    found = _find_queue(channel, destination, frame)
    if found is None:
        return None
    queue = channel.session.queue_to_read(found.value.name)
    check_consumer_arguments(arguments, queue.type.name, queue.describe())
    consumer = Subscription(channel, queue, name, destination, arguments)
    consumer.no_ack, consumer.is_cumulative = mode == b"auto", mode == b"client"
    channel.deliveries.prefetch_count = prefetch
    channel.deliveries.subscribe(consumer)
    return found.position


def unsubscribe(channel: Channel, frame: Frame) -> int:
    consumer = channel.deliveries.consumers.get(_tag(frame))
    if not isinstance(consumer, Subscription) or consumer.destination is None:
        name = frame.headers.get(b"id") or frame.require(b"destination")
        raise invalid(f"there is no subscription {quoted(name)}")
    session, queue = channel.session, consumer.queue.name
    deletes = consumer.destination.kind == TOPIC and declaring.is_durable(frame)
    if deletes:
        session.access.check(CONFIGURE, "queue", queue)
    channel.deliveries.cancel(consumer)
    return session.delete_queue(queue, if_unused=False, if_empty=False).position if deletes else 0


def _tag(frame: Frame) -> str:
    name = frame.headers.get(b"id")
    if name is None:
        return tag_for(None, frame.require(b"destination"))
    if name.startswith(TEMP_QUEUE):
        raise invalid("an id may not begin with /temp-queue/")
    return tag_for(name)


def _find_queue(channel: Channel, destination: Destination, frame: Frame) -> Pending[Queue] | None:
    session, key = channel.session, destination.key
    if not destination.exchange:
        is_new = key not in session.vhost.queues or declaring.describes_queue(frame)
        if destination.kind == QUEUE and is_new:
            session.access.check(READ, "queue", key)
            return declaring.declare_named(session, key, frame)
        return Pending(session.queue_to_read(key), 0)
    name = declaring.subscription_name(destination, frame, channel.stomp.handshake.session_id)
    # Whatever would be refused is refused before there is a queue to leave behind.
    session.check_binding(destination.exchange, "queue", name, key)
    session.access.check(READ, "queue", name)
    session.vhost.exchange(destination.exchange)
    declared = declaring.declare_for_subscription(session, name, destination, frame)
    bound = session.bind(destination.exchange, "queue", name, key, {}, channel.release)
    if not bound.value.is_bound():
        return None
    return Pending(declared.value, max(declared.position, bound.position))


def _consumer_arguments(frame: Frame) -> Table:
    arguments = declaring.read_arguments(frame, CONSUMER_RULES)
    if (start := frame.headers.get(_OFFSET)) is not None:
        kind, _, number = start.partition(b"=")
        if kind == b"offset":
            arguments["x-stream-offset"] = to_count(_OFFSET, number)
        elif kind == b"timestamp":
            arguments["x-stream-offset"] = Timestamp(to_count(_OFFSET, number))
    if (values := frame.headers.get(b"x-stream-filter")) is not None:
        arguments["x-stream-filter"] = to_text(values).split(",")
    return arguments
