"""Dead-lettering.

A message leaves its queue in the same operation that enqueues its successor, so a crash finds it
in one place or the other. Until then it stays out, as a delivery to nobody: while its page is read
back, or, under at-least-once, while its target refuses it. A queue that is deleted meanwhile keeps
its lanes until the letters that were being read back have left.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.copies import blind_keys
from leveret.broker.engine.deaths import MAXLEN, DeadLetter
from leveret.broker.engine.delivery import Delivery
from leveret.broker.engine.routers.base import Envelope
from leveret.broker.engine.scheduler import Task
from leveret.storage.message import Message

if TYPE_CHECKING:
    from leveret.broker.engine.queue import Queue

_COST: Final = 32
_RETRY_MS: Final = 1000
_MAX_REFUSED: Final = 1024
_MAX_OVERFLOWS: Final = 32
"""Full queues that a letter may pass in a row. That is one operation, and each hop costs more."""


@final
class DeadLetters(Task):
    """The dead letters of one queue that have yet to leave it."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue.scheduler)
        self.count = 0
        self.body_bytes = 0
        self._queue = queue
        self._due: deque[tuple[Delivery, str]] = deque()
        self._refused: list[tuple[Delivery, str]] = []
        self._retry = self.scheduler.timer(self._retry_refused)

    def is_backed_up(self) -> bool:
        """If so, expiry leaves messages where they can spill, unless they block a consumer."""
        return self.count >= _MAX_REFUSED

    def refused_count(self) -> int:
        return self.count if self._queue.options.at_least_once else 0

    def send(self, delivery: Delivery, reason: str) -> None:
        self.count += 1
        self.body_bytes += delivery.body_bytes
        message = delivery.message()
        if message is None or (self._due and delivery.pinned is None):
            self._due.append((delivery, reason))
            self.wake()
        else:
            self._move(delivery, message, reason)

    def run(self) -> None:
        while self._due and self.scheduler.budget > 0:
            delivery, reason = self._due[0]
            message = delivery.message()
            if message is None:
                self._queue.vhost.store.pager.load(delivery.page, self.wake)
                return
            self._due.popleft()
            self._move(delivery, message, reason)

    def abandon(self) -> list[Delivery]:
        """Give up on all that wait, and return them."""
        deliveries = [delivery for delivery, _ in [*self._due, *self._refused]]
        self._due.clear()
        self._refused.clear()
        self._retry.cancel()
        self.count = self.body_bytes = 0
        return deliveries

    def _move(self, delivery: Delivery, message: Message, reason: str) -> None:
        delivery.pinned = None
        was_backed_up = self.is_backed_up()
        if forward(self._queue, message, reason):
            self.count -= 1
            self.body_bytes -= delivery.body_bytes
            delivery.page.lane.settle(delivery.page, delivery.slot, delivery.body_bytes)
            if self._queue.deleted and self.count == 0:
                self._queue.drop_lanes()
            elif was_backed_up:
                self._queue.wake()
        else:
            self._refused.append((delivery, reason))
            self._retry.fire_by(self.scheduler.now_ms + _RETRY_MS)

    def _retry_refused(self) -> None:
        self._due.extend(self._refused)
        self._refused.clear()
        self.wake()


def forward(source: Queue, message: Message, reason: str) -> bool:
    """Publish a message's successor. False if it must wait at its source, and nothing was done."""
    letter, targets = _prepare(source, message, reason)
    must_arrive = source.options.at_least_once and source.options.dead_letter_exchange is not None
    if must_arrive and (not targets or any(target.refuses(letter) for target in targets)):
        return False
    # A full target may dead-letter the letter in turn. Each queue does that once, so this ends.
    pending = [(target, letter, 0) for target in targets]
    overflowed: set[Queue] = set()
    while pending:
        target, letter, hops = pending.pop()
        if not target.refuses(letter):
            target.enqueue(letter)
        elif (
            target.options.dead_letters_rejected
            and target not in overflowed
            and hops < _MAX_OVERFLOWS
        ):
            overflowed.add(target)
            letter, targets = _prepare(target, letter, MAXLEN)
            pending += [(target, letter, hops + 1) for target in targets]
    return True


def _prepare(source: Queue, message: Message, reason: str) -> tuple[Message, list[Queue]]:
    """The successor and the queues that it goes to."""
    vhost, options = source.vhost, source.options
    name = options.dead_letter_exchange
    if name is None or name not in vhost.exchanges:
        return message, []
    vhost.scheduler.budget -= _COST
    dead = DeadLetter(message, source.name, reason, vhost.scheduler.now_ms)
    letter = dead.readdress(name, options.dead_letter_key)
    keys = dead.keys + blind_keys(letter)
    routed = vhost.routes.walk(vhost.exchanges[name], keys, Envelope(letter.properties))
    circled = dead.circled_queues()
    return letter, [queue for queue in routed if queue.name not in circled]
