"""Consumers as STOMP has them: MESSAGE frames out, and ACK or NACK back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.queues import delivery as outcomes
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.consumer import ClientConsumer
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_text
from leveret.protocol.content.tables import Table
from leveret.protocol.stomp.destinations import Destination, destination_of
from leveret.protocol.stomp.frames import ACK, Frame, invalid, quoted
from leveret.protocol.stomp.properties import write_properties
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.stomp.channel import Channel


def tag_for(name: bytes | None, destination: bytes = b"") -> str:
    """The consumer tag that RabbitMQ would show. In version 1.0 a subscription needs no id."""
    tag = b"Q_" + destination if name is None else b"T_" + name
    if len(tag) > MAX_SHORT_BYTES:
        raise invalid(f"a subscription's id may have at most {MAX_SHORT_BYTES - 2} bytes")
    return to_text(tag)


@final
class Subscription(ClientConsumer):
    """That of a temporary queue has no destination."""

    def __init__(
        self,
        channel: Channel,
        queue: Queue,
        name: bytes | None,
        destination: Destination | None,
        arguments: Table,
    ) -> None:
        tag = tag_for(name, b"" if destination is None else destination.text)
        super().__init__(channel, queue, tag, arguments)
        self.destination = destination
        self.is_cumulative = False
        self._name = name
        self._connection = channel.stomp
        self._writer = writer = channel.stomp.writer
        self._start = b"MESSAGE\n" + (b"" if name is None else writer.line(b"subscription", name))
        self._id_prefix = channel.stomp.handshake.session_id + b"-"
        self._address = b""
        self._destination_line = b""
        self._tags: deque[int] | None = None  # If cumulative, those not yet answered, in order.

    def write_message(self, message: Message, tag: int, *, redelivered: bool) -> None:
        writer = self._writer
        self.channel.scheduler.budget -= 1 + len(message.properties) // costs.PARSED_BYTES_PER_UNIT
        if message.address != self._address:
            text = destination_of(message.address, self._connection.options.topic_exchange)
            self._address = message.address
            self._destination_line = writer.line(b"destination", text)
        message_id = self._id_prefix + str(tag).encode()
        writer.raw(self._start)
        writer.raw(self._destination_line)
        writer.raw(b"redelivered:true\n" if redelivered else b"redelivered:false\n")
        writer.raw(b"message-id:")
        writer.raw(message_id)
        if not self.no_ack and writer.version == b"1.2":
            writer.raw(b"\nack:")
            writer.raw(message_id)
        writer.raw(b"\n")
        write_properties(writer, message.properties)
        writer.end(message.body)
        if self.is_cumulative:
            self._unanswered().append(tag)

    def write_cancel(self) -> None:
        detail = f"No more messages will come, as {self.queue.describe()} is gone."
        cause = {} if self._name is None else {b"subscription": self._name}
        self._connection.send_error("Server cancelled subscription", detail, cause)

    def take_tags_through(self, last_tag: int) -> list[int]:
        tags, taken = self._unanswered(), []
        while tags and tags[0] <= last_tag:
            taken.append(tags.popleft())
        return taken

    @staticmethod
    def note_unacknowledged(deliveries: list[tuple[int, Delivery]]) -> None:
        """An aborted transaction had answered them."""
        returned: dict[Subscription, list[int]] = {}
        for tag, delivery in deliveries:
            consumer = delivery.consumer
            if isinstance(consumer, Subscription) and consumer.is_cumulative:
                returned.setdefault(consumer, []).append(tag)
        for subscription, tags in returned.items():
            tags.extend(subscription._unanswered())
            subscription._tags = deque(sorted(tags))
            subscription.channel.scheduler.budget -= len(tags) // costs.ROUTING_STEPS_PER_UNIT

    def _unanswered(self) -> deque[int]:
        if self._tags is None:
            self._tags = deque()
        return self._tags


def resolve(channel: Channel, frame: Frame, done: Callable[[], None]) -> bool:
    """Act on an ACK or a NACK. Returns as `Deliveries.resolve_tags` does."""
    connection, deliveries = channel.stomp, channel.deliveries
    message_id = frame.require(b"id" if connection.writer.version == b"1.2" else b"message-id")
    session_id, _, number = message_id.rpartition(b"-")
    is_ours = session_id == connection.handshake.session_id and number.isdigit()
    tag = int(number) if is_ours and len(number) < 20 else 0
    delivery = deliveries.unacked.get(tag)
    if delivery is None:
        raise invalid(f"no message {quoted(message_id)} awaits an acknowledgement")
    outcome: int = outcomes.ACK
    if frame.command != ACK:
        channel.scheduler.budget -= costs.METHOD
        requeues = frame.flag(b"requeue", default=connection.options.nack_requeue)
        outcome = outcomes.RETURN if requeues else outcomes.REJECT
    consumer = delivery.consumer
    if isinstance(consumer, Subscription) and consumer.is_cumulative:
        return deliveries.resolve_tags(consumer.take_tags_through(tag), outcome, done)
    deliveries.resolve(tag, outcome)
    return True
