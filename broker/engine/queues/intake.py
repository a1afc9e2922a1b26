"""Whether a queue takes a published message: it may be full, or have had that message already."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.engine.history.events import DEDUPLICATED
from leveret.broker.engine.messages.x_death import MAXLEN
from leveret.broker.engine.queues.base import LOGGED, REFUSED, REPEATED
from leveret.broker.engine.queues.dead_letters import forward
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


def offer(queue: Queue, message: Message) -> int:
    if queue.refuses(message):
        queue.scheduler.budget -= 1
        queue.run_on_credit()  # Expired messages do not fill it, though they are still there.
        if queue.refuses(message):
            queue.count_refusal(message)
            if queue.options.dead_letters_rejected:
                forward(queue, queue.options, message, MAXLEN, was_stored=False)
            return REFUSED
    return LOGGED if queue.enqueue(message) else 0


def offer_once(queue: Queue, message: Message) -> int:
    """A repeat counts as logged, so that its confirm waits for the first, which may not be yet."""
    deduplicator = queue.open_deduplicator()
    key = deduplicator.key_of(message)
    if key is None:
        return offer(queue, message)
    if key.is_in_use(message):
        if queue.awake:  # The first may be about to be pushed out, or delivered with no ack.
            queue.run_on_credit()
        if key.is_in_use(message):
            deduplicator.count_repeat()
            if queue.history is not None:
                queue.history.note_turned_away(DEDUPLICATED, message, "")
            return REPEATED | LOGGED if queue.stored else REPEATED
    outcome = offer(queue, message)
    if outcome != REFUSED:
        key.use(message)
    return outcome


def offer_if_room(queue: Queue, message: Message) -> int:
    """For a message that is safe where it is: nothing is dropped or dead-lettered for its sake."""
    if not has_room(queue, message):
        queue.run_on_credit()
        if not has_room(queue, message):
            return REFUSED
    return LOGGED if queue.enqueue(message) else 0


def has_room(queue: Queue, message: Message) -> bool:
    """A queue that would make room by dropping its oldest message has none."""
    if queue.options.drops_head and not queue.type.is_log:
        size = queue.ready_bytes() + len(message.body)
        return not queue.options.is_exceeded_by(queue.ready_count() + 1, size)
    return not queue.refuses(message)


def is_too_full(queue: Queue, message: Message) -> bool:
    count, size = queue.ready_count() + 1, queue.ready_bytes() + len(message.body)
    if queue.dead_letters is not None and queue.options.at_least_once:
        count += queue.dead_letters.count
        size += queue.dead_letters.body_bytes
    return queue.options.is_exceeded_by(count, size)
