"""Consumers, and whose turn it is."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.arguments.rules import number
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.core.parties import NOBODY
from leveret.broker.engine.queues.delivery import Delivery
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


class Consumer:
    """What a queue delivers to. A subclass supplies the way to its client."""

    def __init__(
        self, queue: Queue, tag: str, arguments: Table, channel_traffic: Traffic | None = None
    ) -> None:
        self.queue = queue
        self.tag = tag
        self.arguments = arguments
        self.priority = number(arguments, "x-priority", 0)
        self.no_ack = False
        self.exclusive = False
        self.polls = False
        """Whether it asks for one message, and is not subscribed."""
        self._queue_traffic = queue.traffic
        self._vhost_traffic = queue.vhost.traffic
        self._channel_traffic = channel_traffic or Traffic()
        self.prefetch_count = 0
        self.prefetch_bytes = 0
        self.unacked = 0
        self.unacked_bytes = 0
        self.known_party: bytes = NOBODY
        self.ring: ConsumerRing | None = None
        # Its neighbours on the ring, or None while it is paused for lack of room.
        self.next: Consumer | None = None
        self.previous: Consumer | None = None

    def accepts(self, body_bytes: int) -> bool:
        """After answering no, a consumer is paused until something calls `resume`."""
        if 0 < self.prefetch_count <= self.unacked:
            return False
        # One message always fits, or a large one would never be delivered.
        return self.unacked == 0 or not 0 < self.prefetch_bytes < self.unacked_bytes + body_bytes

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        """Pass a message on. Under no_ack there is no delivery to resolve."""
        raise NotImplementedError

    def has_credit(self) -> bool:
        """Whether its client says how many it wants, and so needs no prefetch."""
        return False

    def wants(self, message: Message) -> bool:
        """Only a stream asks."""
        return True

    def note_failures(self, count: int) -> None:
        """How often the message that it is about to take has failed, apart from releases."""

    def cancel_by_broker(self) -> None:
        """Tell the client that its queue is gone."""
        raise NotImplementedError

    def party(self) -> bytes:
        """Whom it stands for, in a history or a trace."""
        return self.known_party

    def channel_number(self) -> int:
        return 1  # As RabbitMQ's HTTP API would have it.

    def take(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        """Count a message and pass it on. A delivery uses up prefetch until it is resolved."""
        if delivery is not None:
            delivery.consumer = self
            self.unacked += 1
            self.unacked_bytes += delivery.body_bytes
        polled, no_ack = self.polls, self.no_ack
        self._queue_traffic.count_delivery(polled=polled, no_ack=no_ack, redelivered=redelivered)
        self._vhost_traffic.count_delivery(polled=polled, no_ack=no_ack, redelivered=redelivered)
        self._channel_traffic.count_delivery(polled=polled, no_ack=no_ack, redelivered=redelivered)
        tracer = self.queue.host.tracer
        if tracer is not None:
            tracer.trace_delivery(message, self, redelivered=redelivered)
        self.deliver(message, delivery, redelivered=redelivered)

    def count_ack(self) -> None:
        self._queue_traffic.ack += 1
        self._vhost_traffic.ack += 1
        self._channel_traffic.ack += 1

    def count_empty_get(self) -> None:
        for meter in (self._queue_traffic, self._vhost_traffic, self._channel_traffic):
            meter.get_empty += 1

    def released(self, body_bytes: int) -> None:
        """One of its deliveries has been resolved."""
        self.unacked -= 1
        self.unacked_bytes -= body_bytes
        if self.ring is not None:
            self.resume()
        elif self.unacked == 0:
            self.queue.consumers.elect()

    def is_active(self) -> bool:
        """Whether it is entitled to messages: subscribed, and not a standby."""
        return self.ring is not None

    def is_awake(self) -> bool:
        return self.next is not None

    def pause(self) -> None:
        if self.ring is not None:
            self.ring.remove(self)

    def resume(self) -> None:
        if self.next is None and self.ring is not None:
            self.ring.add(self)
            self.queue.scheduler.budget -= 1
            self.queue.wake()


@final
class ConsumerRing:
    """The consumers of one priority that may have room, as a ring, so every step is O(1)."""

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.members = 0
        self.current: Consumer | None = None

    def add(self, consumer: Consumer) -> None:
        first = self.current
        if first is None:
            self.current = consumer.next = consumer.previous = consumer
        else:
            last = first.previous
            assert last is not None
            consumer.previous, consumer.next = last, first
            last.next = first.previous = consumer

    def remove(self, consumer: Consumer) -> None:
        before, after = consumer.previous, consumer.next
        if before is None or after is None:
            return
        before.next, after.previous = after, before
        consumer.next = consumer.previous = None
        if self.current is consumer:
            self.current = None if after is consumer else after


@final
class Consumers:
    """All of one queue's consumers.

    A single active consumer is followed by the oldest of the highest priority. On a quorum queue
    it is also deposed by a newcomer of higher priority, who starts once it has settled all it has.
    """

    def __init__(self, options: QueueOptions) -> None:
        self.all: dict[Consumer, None] = {}
        self._single_active = options.single_active
        self._type = options.type
        self._elected: Consumer | None = None
        self._rings: list[ConsumerRing] = []  # Highest priority first.

    def add(self, consumer: Consumer) -> None:
        self.all[consumer] = None
        elected = self._elected
        if not self._single_active:
            self._activate(consumer)
        elif self._type.prefers_newcomer and elected and consumer.priority > elected.priority:
            self._deactivate(elected)
        self.elect()

    def remove(self, consumer: Consumer) -> None:
        del self.all[consumer]
        self._deactivate(consumer)
        if consumer is self._elected:
            self._elected = None
        self.elect()

    def elect(self) -> None:
        """Fill the place of the single active consumer, if it is free."""
        if not self._single_active or self._rings or not self.all:
            return
        best, deposed = max(self.all, key=_priority), self._elected
        best.queue.scheduler.budget -= len(self.all) // costs.ROUTING_STEPS_PER_UNIT
        if deposed is None or deposed is best or deposed.unacked == 0:
            self._elected = best
            self._activate(best)

    def excludes(self, consumer: Consumer) -> bool:
        if not self._type.allows_exclusive_consumer:
            return False
        if consumer.exclusive:
            return self._single_active or bool(self.all)
        return len(self.all) == 1 and next(iter(self.all)).exclusive

    def any_awake(self) -> bool:
        return any(ring.current is not None for ring in self._rings)

    def any_awake_from(self, priority: int) -> bool:
        return any(ring.current is not None and ring.priority >= priority for ring in self._rings)

    def choose(self, body_bytes: int) -> Consumer | None:
        """The consumer to take a message of this size, whose turn is then over."""
        for ring in self._rings:
            consumer = ring.current
            while consumer is not None:
                if consumer.accepts(body_bytes):
                    ring.current = consumer.next
                    return consumer
                ring.remove(consumer)
                consumer = ring.current
        return None

    def _activate(self, consumer: Consumer) -> None:
        index = sum(ring.priority > consumer.priority for ring in self._rings)
        if index == len(self._rings) or self._rings[index].priority != consumer.priority:
            self._rings.insert(index, ConsumerRing(consumer.priority))
        consumer.ring = self._rings[index]
        self._rings[index].members += 1
        consumer.resume()

    def _deactivate(self, consumer: Consumer) -> None:
        ring = consumer.ring
        if ring is not None:
            ring.remove(consumer)
            consumer.ring = None
            ring.members -= 1
            if ring.members == 0:
                self._rings.remove(ring)


def _priority(consumer: Consumer) -> int:
    return consumer.priority
