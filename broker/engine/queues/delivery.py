"""A message that is out of its queue and awaits an outcome."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Final, final

from librt.strings import BytesWriter, write_u32_le, write_u64_le

from leveret.broker.engine.core.parties import because
from leveret.broker.engine.core.scheduler import Scheduler
from leveret.broker.engine.history.events import ACKED, FORWARDED, LINKED, REJECTED, REQUEUED
from leveret.broker.engine.queues.base import BaseQueue
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import DURABLE, READY
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.queues.consumers import Consumer
    from leveret.broker.engine.queues.host import QueueHost
    from leveret.broker.engine.queues.queue import Queue

ACK: Final = 0
REJECT: Final = 1
REQUEUE: Final = 2
RETRY: Final = 3
"""A requeue that the consumer asked for this message, which a queue may delay."""
RETURN: Final = 4
"""The same by basic.nack, which RabbitMQ's delayed retry tells from basic.reject."""
RECALL: Final = 5
"""A requeue that is the broker's doing, and so is no failure of the message."""
RELEASE: Final = 6
"""A RETURN by AMQP 1.0. It counts towards a delivery limit, but not in that protocol's header."""

_REQUEUE_REASONS: Final = {
    REQUEUE: "unacknowledged",
    RETRY: "reject",
    RETURN: "nack",
    RECALL: "recalled",
    RELEASE: "released",
}
_LISTED: Final = struct.Struct("<QQIB")  # lane, sequence number, body size, code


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
        if self.pinned is None and self.page.has(self.slot):
            return self.page.message(self.slot)
        return self.pinned

    def seq(self) -> int:
        return self.page.first_seq + self.slot

    def failures(self) -> int:
        return self.page.lane.failures.get(self.seq(), 0)

    def is_stored(self) -> bool:
        return self.page.states[self.slot] & DURABLE != 0

    def resolve(self, outcome: int) -> None:
        """Its consumer has answered, or has gone."""
        consumer, self.consumer = self.consumer, None
        assert consumer is not None
        if outcome == ACK:
            consumer.count_ack()
        consumer.released(self.body_bytes)
        if self.queue.history is not None:
            self.note_outcome(outcome, consumer.party())
        try:
            self.queue.resolve(self, outcome)
        except Exception as error:
            error.add_note(f"This was in the outcome of a delivery from {self.queue.describe()}.")
            raise

    def note_outcome(self, outcome: int, party: bytes) -> None:
        history = self.queue.history
        if history is None:
            return
        if outcome < REQUEUE:
            history.note(ACKED if outcome == ACK else REJECTED, self.page, self.slot, party)
        else:
            history.note(REQUEUED, self.page, self.slot, because(party, _REQUEUE_REASONS[outcome]))

    def note_successor(self, target: BaseQueue, letter: Message) -> None:
        """That queue has just taken its dead letter."""
        history, successor = self.queue.history, target.last_id(letter)
        if history is not None and successor:
            kind = LINKED if target.keeps_history() else FORWARDED
            history.note_link(kind, self.page, self.slot, letter.publisher, successor, target.name)

    def settle(self) -> None:
        history = self.queue.history
        if history is not None:
            history.note_departure(self.page, self.slot, self.body_bytes)
        self.page.lane.settle(self.page, self.slot, self.body_bytes)

    def note_move(self) -> None:
        self.page.lane.note_move(self.page)

    def write(self, into: BytesWriter, code: int) -> None:
        """List it for `read_listed`, if it is stored, with a code for what is to become of it."""
        if self.is_stored():
            write_u64_le(into, self.page.lane.id)
            write_u64_le(into, self.seq())
            write_u32_le(into, self.body_bytes)
            into.append(code)

    def restore(self) -> None:
        self.page.lane.restore(self.page, self.slot, self.body_bytes)


def take_out(queue: Queue, page: Page, slot: int, body_bytes: int) -> Delivery:
    """Take a ready message from its lane, for no consumer."""
    page.thaw()
    page.lane.take(page, slot, body_bytes)
    return Delivery(queue, page, slot, body_bytes)


def read_listed(listed: bytes) -> Iterator[tuple[int, int, int, int]]:
    return _LISTED.iter_unpack(listed)


def take_listed(queue: Queue, lane: Lane, seq: int, body_bytes: int) -> Delivery | None:
    """After a restart, take out again what was listed, unless it has been settled since."""
    if not lane.state(seq) & READY:
        return None
    page = lane.pages[lane.find(seq)]
    return take_out(queue, page, seq - page.first_seq, body_bytes)


def resolve_all(
    host: QueueHost, deliveries: Iterable[Delivery], outcome: int, done: Callable[[], None]
) -> bool:
    """Returns False if there are too many for one turn, and calls `done` when they are done."""

    def job() -> Iterator[None]:
        is_slow = False
        for _ in steps:
            is_slow = True
            if outcome == REJECT:
                host.rejections[steps] = None
            yield
        host.rejections.pop(steps, None)
        if is_slow:
            done()

    steps = resolve_each(host.scheduler, deliveries, outcome)
    return host.scheduler.start(job())


def resolve_each(
    scheduler: Scheduler, deliveries: Iterable[Delivery], outcome: int
) -> Iterator[None]:
    """A job for `Scheduler.start`. A queue delivers nothing until all its requeued are back."""
    paused: dict[Queue, None] = {}
    for done, delivery in enumerate(deliveries):
        if outcome >= REQUEUE and delivery.queue not in paused:
            paused[delivery.queue] = None
            delivery.queue.pause()
        delivery.resolve(outcome)
        scheduler.budget -= 1
        if scheduler.should_yield(done):
            yield
    for queue in paused:
        queue.resume()
