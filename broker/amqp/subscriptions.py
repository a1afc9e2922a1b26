"""Consumers, as AMQP has them: by basic.consume, and for one message by basic.get."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from pamqp.commands import Basic

from leveret.broker.amqp.annexes import with_annex_shown
from leveret.broker.engine.queues import expiry
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.consumer import ClientConsumer
from leveret.protocol.content.strings import short_string
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel


class Subscription(ClientConsumer):
    def __init__(self, channel: Channel, queue: Queue, tag: str, arguments: Table) -> None:
        super().__init__(channel, queue, tag, arguments)
        self._channel = channel
        self._writer = channel.amqp.writer
        self._encoded_tag = short_string(tag)

    def write_message(self, message: Message, tag: int, *, redelivered: bool) -> None:
        writer, number = self._writer, self._channel.number
        writer.deliver(number, self._encoded_tag, tag, message.address, redelivered=redelivered)
        writer.content(number, message.properties, message.body)

    def write_cancel(self) -> None:
        if self._channel.amqp.handshake.client_can("consumer_cancel_notify"):
            self._channel.send_cancel(self.tag)


@final
class LinkSubscription(Subscription):
    def write_message(self, message: Message, tag: int, *, redelivered: bool) -> None:
        super().write_message(with_annex_shown(message), tag, redelivered=redelivered)


@final
class Getter(ClientConsumer):
    def __init__(self, channel: Channel, queue: Queue) -> None:
        super().__init__(channel, queue, "", {})
        self.polls = True
        self.served = False
        self._channel = channel

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        # Those that had expired behind this one are now at the front, and are not to be counted.
        expiry.drop_dead(self.queue, self.queue.scheduler.now_ms)
        super().deliver(message, delivery, redelivered=redelivered)

    def write_message(self, message: Message, tag: int, *, redelivered: bool) -> None:
        self.served = True
        count = self.queue.reported_count()
        self._channel.send_message(
            Basic.GetOk, message, delivery_tag=tag, redelivered=redelivered, message_count=count
        )
