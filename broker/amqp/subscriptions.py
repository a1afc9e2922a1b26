"""The engine's consumers, as AMQP has them: by basic.consume, and for one message by basic.get."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from pamqp import commands

from leveret.broker.engine.arguments.rules import UNSET, limit
from leveret.broker.engine.queues.consumers import Consumer
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.content.strings import short_string, split_address
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel


def _ack_timeout_ms(channel: Channel, queue: Queue, arguments: Table) -> int:
    timeout_ms = limit(arguments, "x-consumer-timeout")
    if timeout_ms == UNSET:
        timeout_ms = queue.options.consumer_timeout_ms
    return channel.connection.hub.limits.consumer_timeout_ms if timeout_ms == UNSET else timeout_ms


@final
class Subscription(Consumer):
    def __init__(self, channel: Channel, queue: Queue, tag: str, arguments: Table) -> None:
        super().__init__(queue, tag, arguments)
        self.channel = channel
        self.meters.append(channel.traffic)
        self._deliveries = channel.deliveries
        self._writer = channel.connection.outbox.writer
        self._encoded_tag = short_string(tag)
        self.ack_timeout_ms = _ack_timeout_ms(channel, queue, arguments)

    def accepts(self, body_bytes: int) -> bool:
        return super().accepts(body_bytes) and self._deliveries.has_room(self, body_bytes)

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        deliveries, channel = self._deliveries, self.channel
        tag = deliveries.issue_tag(delivery, self.ack_timeout_ms)
        if delivery is not None:
            deliveries.take_prefetch(delivery.body_bytes)
        self._writer.deliver(
            channel.number, self._encoded_tag, tag, message.address, redelivered=redelivered
        )
        self._writer.content(channel.number, message.properties, message.body)
        channel.connection.touch()

    def released(self, body_bytes: int) -> None:
        super().released(body_bytes)
        self._deliveries.free_prefetch(body_bytes)

    def cancel_by_broker(self) -> None:
        self._deliveries.forget(self)
        if self.channel.connection.handshake.client_can("consumer_cancel_notify"):
            self.channel.send(commands.Basic.Cancel, consumer_tag=self.tag, nowait=True)


@final
class Getter(Consumer):
    def __init__(self, channel: Channel, queue: Queue) -> None:
        super().__init__(queue, "", {})
        self.polls = True
        self.meters.append(channel.traffic)
        self.served = False
        self._channel = channel

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        channel = self._channel
        self.served = True
        exchange, key = split_address(message.address)
        timeout_ms = _ack_timeout_ms(channel, self.queue, {})
        channel.send(
            commands.Basic.GetOk,
            delivery_tag=channel.deliveries.issue_tag(delivery, timeout_ms),
            redelivered=redelivered,
            exchange=exchange,
            routing_key=key,
            message_count=self.queue.reported_count(),
        )
        channel.connection.outbox.writer.content(channel.number, message.properties, message.body)
        channel.connection.allowance -= len(message.body) >> 8
