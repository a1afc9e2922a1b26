"""SEND, which may first declare its queue, and one for its replies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.operations.session import REPLY_TO
from leveret.broker.stomp.subscriptions import Subscription, tag_for
from leveret.protocol.content.properties import Summary
from leveret.protocol.content.strings import to_bytes
from leveret.protocol.stomp.destinations import QUEUE, TEMP_QUEUE, Destination
from leveret.protocol.stomp.frames import Frame, invalid
from leveret.protocol.stomp.properties import to_properties
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.stomp.channel import Channel

_REPLY_TO: Final = REPLY_TO.encode()


@final
class Sender:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._vhost = channel.session.vhost
        self._summary = Summary()
        self._last: Destination | None = None
        self._unread: str | None = None  # A queue for replies, while a backend is asked about it.

    def send(self, frame: Frame) -> None:
        """If it raises Unanswered, the same frame can be sent again."""
        if b"message-id" in frame.headers:
            raise invalid("SEND may not have the header 'message-id': use 'amqp-message-id'")
        text, destination = frame.require(b"destination"), self._last
        if destination is None or destination.text != text:
            self._channel.scheduler.budget -= costs.STOMP_FRAME
            destination = self._last = Destination(text, self._channel.stomp.options.topic_exchange)
        queues, reply_to = self._channel.named_queues, frame.headers.get(b"reply-to", b"")
        declares = destination.kind == QUEUE and queues.needs_declaring(destination.key, frame)
        wants_replies = reply_to.startswith(TEMP_QUEUE)
        if reply_to == _REPLY_TO:
            frame.headers[b"reply-to"] = self._channel.deliveries.reply_queue_name().encode()
        if declares or wants_replies:
            self._declare(frame, destination if declares else None, wants_replies=wants_replies)
        properties = to_properties(frame.headers)
        self._summary.scan(properties)
        message = Message(destination.address, properties, frame.body, self._vhost.scheduler.now_ms)
        self._channel.publish(message, self._summary, mandatory=False)

    def _declare(self, frame: Frame, queue: Destination | None, *, wants_replies: bool) -> None:
        self._channel.scheduler.budget -= costs.METHOD
        with self._vhost.shared.events.by(self._channel.connection.actor):
            if queue is not None:
                self._channel.named_queues.declare(queue.key, frame)
            if wants_replies:
                frame.headers[b"reply-to"] = self._reply_queue(frame.headers[b"reply-to"])

    def _reply_queue(self, temp_queue: bytes) -> bytes:
        channel, session = self._channel, self._channel.session
        consumer = channel.deliveries.consumers.get(tag_for(temp_queue))
        if consumer is None:
            if self._unread is None:
                flags = {"durable": False, "exclusive": True, "auto_delete": True}
                self._unread = session.declare_queue("", {}, **flags).value.name
            queue, self._unread = session.queue_to_read(self._unread), None
            consumer = Subscription(channel, queue, temp_queue, None, {})
            consumer.no_ack = True
            channel.deliveries.subscribe(consumer)
        return to_bytes(consumer.queue.name)
