"""Dead-lettering.

A message leaves its queue in the same operation that enqueues its successor, so a crash finds it
in one place or the other. Until then it stays out, as a delivery to nobody: while its page is read
back, or, under at-least-once, while its target refuses it. `deletion` sees to those of a queue that
is deleted meanwhile.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Final, cast, final

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import DELIVERY_BYTES
from leveret.broker.engine.messages.cc_headers import blind_keys
from leveret.broker.engine.messages.lazy_properties import LazyProperties, parsing_cost
from leveret.broker.engine.messages.x_death import DELIVERY_LIMIT, MAXLEN, DeadLetter
from leveret.broker.engine.queues.base import REFUSED, BaseQueue, is_routed
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.fanouts import AT_LEAST_ONCE
from leveret.broker.engine.queues.feature import Feature
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import DEAD
from leveret.storage.sizes import NEVER

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue

_RETRY_MS: Final = 1000
_MAX_RETRY_MS: Final = 30_000
_REREAD_BYTES_PER_MS: Final = 2000
"""Each try reads all refused letters back, so more of them are tried less often."""
_MAX_REFUSED: Final = 1024
_MAX_OVERFLOWS: Final = 32
"""Full queues that a letter may pass in a row. That is one operation, and each hop costs more."""


@final
class Letter:
    def __init__(self, delivery: Delivery, reason: str) -> None:
        self.delivery = delivery
        self.reason = reason
        self.was_refused = False


@final
class DeadLetters(Feature):
    """The dead letters of one queue that have yet to leave it."""

    def __init__(self, queue: Queue, options: QueueOptions) -> None:
        super().__init__(queue)
        self.options = options
        """The queue's latest that name an exchange: a policy may redirect letters, not drop any."""
        self.total = 0
        """All that it was ever given."""
        self.count = 0
        self.body_bytes = 0
        self.refused_count = 0
        self.due: deque[Letter] = deque()
        self._refused: list[Letter] = []
        self._retry_ms = NEVER

    def is_backed_up(self) -> bool:
        """If so, expiry leaves messages where they can spill, unless they block a consumer."""
        return self.count >= _MAX_REFUSED

    def is_held_up(self) -> bool:
        """Whether so many wait for the disk that the queue should drop no more just now."""
        memory = self.queue.vhost.memory
        most = _MAX_REFUSED if memory.delivery_bytes < memory.quarter_bytes else 1
        return len(self.due) >= most and not self.queue.pauses

    def send(self, delivery: Delivery, reason: str) -> None:
        self.total += 1
        self.count += 1
        self.body_bytes += delivery.body_bytes
        self.queue.vhost.memory.delivery_bytes += DELIVERY_BYTES
        delivery.page.states[delivery.slot] |= DEAD
        letter, message = Letter(delivery, reason), delivery.message()
        if message is None or (delivery.pinned is None and self._must_queue()):
            self.due.append(letter)
            self.wake()
            if not self.queue.deleted:
                self.queue.host.dead_lettering[self.queue] = None
        else:
            self._move(letter, message)

    def follow_options(self) -> None:
        if self.queue.options.dead_letter_exchange is not None:
            self.options = self.queue.options

    def purge(self) -> None:
        self.drop(refused_only=True)

    def destroy(self) -> None:
        self.drop(refused_only=True)

    def run(self) -> None:
        if self._retry_ms <= self.scheduler.now_ms:
            self.due.extend(self._refused)
            self._refused, self._retry_ms = [], NEVER
        elif self._refused:  # A wait for room may have taken the timer.
            self.wake_by(self._retry_ms)
        while self.due and self.scheduler.budget > 0:
            if self.scheduler.must_wait_for_disk(self):
                return
            if self.queue.host.fanouts.must_wait(self.queue, self):
                return
            if not self.queue.is_awaited() and self.scheduler.must_wait_for_room(self):
                return
            delivery = self.due[0].delivery
            message = delivery.message()
            if message is None:
                self.queue.vhost.store.pager.load(delivery.page, self.wake)
                return
            self._move(self.due.popleft(), message)
            self.queue.wake()

    def drop(self, *, refused_only: bool) -> None:
        """Give up on letters that wait."""
        letters = [*self.due, *self._refused]
        self.due.clear()
        self._refused, self._retry_ms = [], NEVER
        self.cancel_timer()
        for letter in letters:
            if refused_only and not letter.was_refused:
                self.due.append(letter)
            else:
                self._settle(letter)

    def _must_queue(self) -> bool:
        if self.due or self.queue.pauses or self.scheduler.is_overdrawn():
            return True
        store = self.queue.vhost.store
        return store.is_index_full or store.is_behind() or self.queue.host.fanouts.has(self.queue)

    def _move(self, letter: Letter, message: Message) -> None:
        letter.delivery.pinned, was_stored = None, letter.delivery.is_stored()
        letter.delivery.note_move()
        has_left = forward(
            self.queue, self.options, message, letter.reason, letter.delivery, was_stored=was_stored
        )
        if has_left or self.queue.deleted:
            self._settle(letter)
        else:
            self.refused_count += not letter.was_refused
            letter.was_refused = True
            self._refused.append(letter)
            wait_ms = min(max(_RETRY_MS, self.body_bytes // _REREAD_BYTES_PER_MS), _MAX_RETRY_MS)
            self._retry_ms = min(self._retry_ms, self.scheduler.now_ms + wait_ms)
            self.wake_by(self._retry_ms)

    def _settle(self, letter: Letter) -> None:
        self.count -= 1
        self.body_bytes -= letter.delivery.body_bytes
        self.refused_count -= letter.was_refused
        self.queue.vhost.memory.delivery_bytes -= DELIVERY_BYTES
        letter.delivery.settle()


def forward(
    source: Queue,
    options: QueueOptions,
    message: Message,
    reason: str,
    place: Delivery | None = None,
    *,
    was_stored: bool,
) -> bool:
    """Publish a message's successor. False if it must wait at its source, and nothing was done."""
    letter, targets = _prepare(source, options, message, reason, was_stored=was_stored)
    is_poison = reason == DELIVERY_LIMIT and options.dead_letters_poison
    is_owed = options.at_least_once or is_poison
    if is_owed and not _all_take(targets, letter):
        return False
    # A refused letter's own go in one step, as only that bounds how they multiply.
    is_overflow = place is None and message.deaths > 0
    if not is_overflow and source.host.fanouts.is_for(source, letter, targets):
        fanout = source.host.fanouts.add(source, letter, targets, AT_LEAST_ONCE if is_owed else 0)
        if source.history is not None and place is not None:
            fanout.on_offer = partial(_note_successor, place)
        if is_routed(targets):
            source.count_dead_letter()
        return True
    # A full target may dead-letter the letter in turn. Each queue does that once, so this ends.
    pending = [(source, target, letter, 0) for target in targets]
    overflowed: set[BaseQueue] = set()
    senders: set[Queue] = set()
    while pending:
        sender, target, letter, hops = pending.pop()
        source.scheduler.budget -= 1
        if not target.refuses(letter):
            target.enqueue(letter)
            if source.history is not None and place is not None:
                place.note_successor(target, letter)
            if not target.is_recent_history:
                senders.add(sender)
            continue
        target.count_refusal(letter)
        if target.dead_letters_refused() and target not in overflowed and hops < _MAX_OVERFLOWS:
            overflowed.add(target)
            full = cast("Queue", target)
            letter, targets = _prepare(full, full.options, letter, MAXLEN, was_stored=False)
            pending += [(full, target, letter, hops + 1) for target in targets]
    for sender in senders:
        sender.count_dead_letter()
    return True


def _note_successor(place: Delivery, target: BaseQueue, letter: Message, outcome: int) -> None:
    if not outcome & REFUSED:
        place.note_successor(target, letter)


def would_be_taken(source: Queue, message: Message, reason: str) -> bool:
    letter, targets = _prepare(source, source.options, message, reason, was_stored=True)
    return _all_take(targets, letter)


def _all_take(targets: list[BaseQueue], letter: Message) -> bool:
    return is_routed(targets) and not any(each.refuses(letter) for each in targets)


def _prepare(
    source: Queue, options: QueueOptions, message: Message, reason: str, *, was_stored: bool
) -> tuple[Message, list[BaseQueue]]:
    """The successor and the queues that it goes to."""
    exchange = options.dead_letter_exchange
    if exchange is None:
        return message, []
    source.scheduler.budget -= costs.DEAD_LETTER + parsing_cost(message)
    source.scheduler.budget -= len(message.body) // costs.COPIED_BYTES_PER_UNIT
    dead = DeadLetter(message, source.name, reason, source.scheduler.now_ms)
    letter = dead.readdress(exchange, options.dead_letter_key, was_stored=was_stored)
    keys = dead.keys + blind_keys(letter)
    routed = source.host.route(exchange, keys, LazyProperties(letter.properties))
    circled = {name for name in dead.circled_queues() if isinstance(name, str)}
    return letter, [queue for queue in routed if queue.name not in circled]
