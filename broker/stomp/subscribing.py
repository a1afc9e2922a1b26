"""SUBSCRIBE and UNSUBSCRIBE. Each returns as `Channel._dispatch` does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from leveret.broker.auth.principal import CONFIGURE, READ
from leveret.broker.engine.arguments.queue_types import CLASSIC
from leveret.broker.engine.arguments.rules import CONSUMER_RULES, check_consumer_arguments
from leveret.broker.engine.core.resource import describe
from leveret.broker.engine.operations.session import REPLY_TO, Pending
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
    deliveries, arguments = channel.deliveries, _consumer_arguments(frame)
    if (prefetch := frame.headers.get(b"prefetch-count")) is not None:
        deliveries.prefetch_count = to_count(b"prefetch-count", prefetch)
    is_for_replies = not destination.exchange and destination.key == REPLY_TO
    if is_for_replies:
        queue, position = deliveries.add_reply_queue(no_ack=mode == b"auto"), 0
    else:
        found = _find_queue(channel, destination, frame, arguments)
        if found is None:
            return None
        queue, position = channel.session.queue_to_read(found.value.name), found.position
        check_consumer_arguments(arguments, queue.type.name, queue.describe())
    consumer = Subscription(channel, queue, name, destination, {} if is_for_replies else arguments)
    consumer.no_ack, consumer.is_cumulative = mode == b"auto", mode == b"client"
    deliveries.subscribe(consumer)
    if is_for_replies:
        deliveries.reply_consumer = consumer
    return position


def unsubscribe(channel: Channel, frame: Frame) -> int:
    consumer = channel.deliveries.consumers.get(_tag(frame))
    if not isinstance(consumer, Subscription) or consumer.destination is None:
        name = frame.headers.get(b"id") or frame.require(b"destination")
        raise invalid(f"there is no subscription {quoted(name)}")
    session, queue = channel.session, consumer.queue.name
    deletes = (
        consumer.destination.kind == TOPIC
        and declaring.is_durable(frame)
        and queue == _queue_name(channel, consumer.destination, frame)
    )
    if deletes:
        session.access.check(CONFIGURE, "queue", queue)
    channel.deliveries.cancel(consumer)
    return session.delete_queue(queue, if_unused=False, if_empty=False).position if deletes else 0


def _queue_name(channel: Channel, destination: Destination, frame: Frame) -> str:
    return declaring.subscription_name(destination, frame, channel.stomp.handshake.session_id)


def _tag(frame: Frame) -> str:
    name = frame.headers.get(b"id")
    if name is None:
        return tag_for(None, frame.require(b"destination"))
    if name.startswith(TEMP_QUEUE):
        raise invalid("an id may not begin with /temp-queue/")
    return tag_for(name)


def _find_queue(
    channel: Channel, destination: Destination, frame: Frame, arguments: Table
) -> Pending[Queue] | None:
    session, key = channel.session, destination.key
    if not destination.exchange:
        if destination.kind == QUEUE and channel.named_queues.needs_declaring(key, frame):
            session.access.check(READ, "queue", key)
            return channel.named_queues.declare(key, frame)
        return Pending(session.queue_to_read(key), 0)
    name = _queue_name(channel, destination, frame)
    # Whatever would be refused is refused before there is a queue to leave behind.
    session.check_binding(destination.exchange, "queue", name, key)
    session.access.check(READ, "queue", name)
    session.vhost.exchange(destination.exchange)
    if frame.flag(b"auto-delete", default=True):  # No other type can be.
        check_consumer_arguments(arguments, CLASSIC, describe("queue", name, session.vhost.name))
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
