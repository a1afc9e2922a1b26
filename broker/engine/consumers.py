"""Consumers, and whose turn it is."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.arguments import number
from leveret.broker.engine.delivery import Delivery
from leveret.broker.engine.options import QueueOptions
from leveret.broker.engine.traffic import Traffic
from leveret.protocol.tables import Table
from leveret.storage.message import Message

if TYPE_CHECKING:
    from leveret.broker.engine.queue import Queue


class Consumer:
    """What a queue delivers to. A subclass supplies the way to its client."""

    def __init__(self, queue: Queue, tag: str, arguments: Table) -> None:
        self.queue = queue
        self.tag = tag
        self.arguments = arguments
        self.priority = number(arguments, "x-priority", 0)
        self.no_ack = False
        self.exclusive = False
        self.polls = False
        """Whether it asks for one message, and is not subscribed."""
        self.meters: list[Traffic] = [queue.traffic, queue.vhost.traffic]
        """Where what it does is counted."""
        self.prefetch_count = 0
        self.prefetch_bytes = 0
        self.unacked = 0
        self.unacked_bytes = 0
        self.rota: Rota | None = None
        """Set while it is entitled to messages: subscribed, and not a standby."""
        # Its neighbours on the rota, or None while it rests for lack of room.
        self.next: Consumer | None = None
        self.previous: Consumer | None = None

    def accepts(self, body_bytes: int) -> bool:
        """After answering no, a consumer rests until something calls `resume`."""
        if 0 < self.prefetch_count <= self.unacked:
            return False
        # One message always fits, or a large one would never be delivered.
        return self.unacked == 0 or not 0 < self.prefetch_bytes < self.unacked_bytes + body_bytes

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        """Pass a message on. Under no_ack there is no delivery to conclude."""
        raise NotImplementedError

    def dismiss(self) -> None:
        """Tell the client that its queue is gone."""
        raise NotImplementedError

    def count_delivery(self, *, redelivered: bool) -> None:
        for meter in self.meters:
            meter.count_delivery(polled=self.polls, no_ack=self.no_ack, redelivered=redelivered)

    def count_ack(self) -> None:
        for meter in self.meters:
            meter.ack += 1

    def count_empty_get(self) -> None:
        for meter in self.meters:
            meter.get_empty += 1

    def released(self, body_bytes: int) -> None:
        """One of its deliveries has been concluded."""
        self.unacked -= 1
        self.unacked_bytes -= body_bytes
        if self.rota is not None:
            self.resume()
        elif self.unacked == 0:
            self.queue.consumers.elect()

    def is_awake(self) -> bool:
        return self.next is not None

    def rest(self) -> None:
        if self.rota is not None:
            self.rota.remove(self)

    def resume(self) -> None:
        if self.next is None and self.rota is not None:
            self.rota.add(self)
            self.queue.wake()


@final
class Rota:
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
        self._is_quorum = options.is_quorum
        self._elected: Consumer | None = None
        self._rotas: list[Rota] = []  # Highest priority first.

    def add(self, consumer: Consumer) -> None:
        self.all[consumer] = None
        elected = self._elected
        if not self._single_active:
            self._activate(consumer)
        elif self._is_quorum and elected is not None and consumer.priority > elected.priority:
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
        if not self._single_active or self._rotas or not self.all:
            return
        best, deposed = max(self.all, key=lambda consumer: consumer.priority), self._elected
        if deposed is None or deposed is best or deposed.unacked == 0:
            self._elected = best
            self._activate(best)

    def excludes(self, consumer: Consumer) -> bool:
        """As in RabbitMQ, a quorum queue ignores the exclusive flag."""
        if self._is_quorum:
            return False
        if consumer.exclusive:
            return self._single_active or bool(self.all)
        return len(self.all) == 1 and next(iter(self.all)).exclusive

    def any_awake(self) -> bool:
        return any(rota.current is not None for rota in self._rotas)

    def choose(self, body_bytes: int) -> Consumer | None:
        """The consumer to take a message of this size, whose turn is then over."""
        for rota in self._rotas:
            consumer = rota.current
            while consumer is not None:
                if consumer.accepts(body_bytes):
                    rota.current = consumer.next
                    return consumer
                rota.remove(consumer)
                consumer = rota.current
        return None

    def _activate(self, consumer: Consumer) -> None:
        index = sum(rota.priority > consumer.priority for rota in self._rotas)
        if index == len(self._rotas) or self._rotas[index].priority != consumer.priority:
            self._rotas.insert(index, Rota(consumer.priority))
        consumer.rota = self._rotas[index]
        self._rotas[index].members += 1
        consumer.resume()

    def _deactivate(self, consumer: Consumer) -> None:
        rota = consumer.rota
        if rota is not None:
            rota.remove(consumer)
            consumer.rota = None
            rota.members -= 1
            if rota.members == 0:
                self._rotas.remove(rota)
