"""The engine's consumer, as a client's channel has one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.engine.arguments.rules import UNSET, limit
from leveret.broker.engine.core.parties import NOBODY, as_consumer
from leveret.broker.engine.queues.consumers import Consumer
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.limits import SLICE_BYTES, Limits
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.hub.channel import ClientChannel


class ClientConsumer(Consumer):
    """If it `polls`, it takes no part in its channel's prefetch."""

    def __init__(self, channel: ClientChannel, queue: Queue, tag: str, arguments: Table) -> None:
        super().__init__(queue, tag, arguments, channel.traffic)
        self.channel = channel
        self.ack_timeout_ms = _ack_timeout_ms(queue, arguments, channel.connection.hub.limits)
        self.is_in_line = False
        """Whether it is paused until its turn under the channel's global prefetch."""
        self._deliveries = channel.deliveries

    def write_message(self, message: Message, tag: int, *, redelivered: bool) -> None:
        """`tag` is the number by which its channel knows the delivery."""
        raise NotImplementedError

    def write_cancel(self) -> None:
        raise NotImplementedError

    def party(self) -> bytes:
        if self.known_party is NOBODY:
            self.known_party = as_consumer(self.channel.session.producer.party, self.tag)
        return self.known_party

    def channel_number(self) -> int:
        return self.channel.number

    def accepts(self, body_bytes: int) -> bool:
        return super().accepts(body_bytes) and self._deliveries.has_room(self, body_bytes)

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        tag = self._deliveries.issue_tag(delivery, self.ack_timeout_ms)
        if delivery is not None and not self.polls:
            self._deliveries.global_prefetch.take(delivery.body_bytes)
        self.write_message(message, tag, redelivered=redelivered)
        self.channel.connection.touch()
        if len(message.body) > SLICE_BYTES:  # It counts as output from its first slice on.
            self.channel.connection.outbox.send()

    def released(self, body_bytes: int) -> None:
        if not self.polls:
            self._deliveries.global_prefetch.free(body_bytes)
        super().released(body_bytes)

    def resume(self) -> None:
        if not self.is_in_line:
            super().resume()

    def cancel_by_broker(self) -> None:
        self._deliveries.forget(self)
        if self.channel.is_open:
            self.write_cancel()


def _ack_timeout_ms(queue: Queue, arguments: Table, limits: Limits) -> int:
    timeout_ms = limit(arguments, "x-consumer-timeout")
    if timeout_ms == UNSET:
        timeout_ms = queue.options.consumer_timeout_ms
    return limits.consumer_timeout_ms if timeout_ms == UNSET else timeout_ms
