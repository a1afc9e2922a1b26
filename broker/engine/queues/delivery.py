"""A message that is out of its queue and awaits a outcome."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core.scheduler import Scheduler
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import Message
from leveret.storage.lanes.page import SEEN, Page

if TYPE_CHECKING:
    from leveret.broker.engine.queues.consumers import Consumer
    from leveret.broker.engine.queues.queue import Queue

ACK: Final = 0
REJECT: Final = 1
REQUEUE: Final = 2
RETRY: Final = 3
"""A requeue that the consumer asked for this message, which a queue may delay."""
RECALL: Final = 4
"""A requeue that is the broker's doing, and so is no failure of the message."""

_FIRST_SLICE: Final = 64


@final
class Delivery:
    """It names a slot and holds no content, so unacknowledged messages can leave memory too."""

    def __init__(self, queue: Queue, page: Page, slot: int, body_bytes: int) -> None:
        self.queue = queue
        self.page = page
        self.slot = slot
        self.body_bytes = body_bytes
        self.consumer: Consumer | None = None
        self.deadline_ms = 0
        """For whoever holds it to note by when it must be acknowledged."""
        self.pinned: Message | None = None

    def message(self) -> Message | None:
        """Its content, unless that must first be read back."""
        if self.pinned is None and self.page.is_resident():
            return self.page.message(self.slot)
        return self.pinned

    def resolve(self, outcome: int) -> None:
        consumer = self.consumer
        if consumer is not None:
            if not self.queue.options.is_stream:  # What a stream lends stays ready in it.
                self.queue.unacked -= 1
                self.queue.unacked_bytes -= self.body_bytes
            if outcome == ACK:
                consumer.count_ack()
            consumer.released(self.body_bytes)
            self.consumer = None
        if not self.queue.deleted:
            self.queue.resolve(self, outcome)


def deliver_next(queue: Queue, page: Page, consumer: Consumer) -> None:
    """Deliver the message at a resident page's cursor."""
    lane, slot = page.lane, page.cursor
    message = page.message(slot)
    size = len(message.body)
    redelivered = page.states[slot] & SEEN != 0
    if failures := failures_at(page):
        message = with_header(message, "x-delivery-count", failures)
    lane.take(page, slot, size)
    if consumer.no_ack:
        lane.settle(page, slot, size)
        consumer.count_delivery(redelivered=redelivered)
        consumer.deliver(message, None, redelivered=redelivered)
    else:
        queue.unacked += 1
        queue.unacked_bytes += size
        track_unacked(consumer, message, Delivery(queue, page, slot, size), redelivered=redelivered)


def track_unacked(
    consumer: Consumer, message: Message, delivery: Delivery, *, redelivered: bool
) -> None:
    """Deliver a message that counts towards the consumer's prefetch until it is resolved."""
    delivery.consumer = consumer
    consumer.unacked += 1
    consumer.unacked_bytes += delivery.body_bytes
    consumer.count_delivery(redelivered=redelivered)
    consumer.deliver(message, delivery, redelivered=redelivered)


def failures_at(page: Page) -> int:
    """The failed deliveries of the message at a page's cursor."""
    failures = page.lane.failures
    return failures.get(page.first_seq + page.cursor, 0) if failures else 0


def with_header(message: Message, name: str, value: object) -> Message:
    """A copy of a message, for one delivery."""
    properties = Properties(message.properties)
    properties.put_header(name, value)
    return Message(message.address, properties.encode(), message.body, message.time_ms)


def resolve_all(
    scheduler: Scheduler, deliveries: Iterable[Delivery], outcome: int
) -> Iterator[None]:
    """A job for `Scheduler.start`. A queue delivers nothing until all its requeued are back."""
    paused: dict[Queue, None] = {}
    for done, delivery in enumerate(deliveries):
        if outcome >= REQUEUE and delivery.queue not in paused:
            paused[delivery.queue] = None
            delivery.queue.pauses += 1
        delivery.resolve(outcome)
        scheduler.budget -= 1
        if scheduler.budget <= 0 and done >= _FIRST_SLICE:
            yield
    for queue in paused:
        queue.pauses -= 1
        queue.wake()
