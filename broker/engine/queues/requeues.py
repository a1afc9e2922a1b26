"""What becomes of a message that a consumer gives back, in a queue that counts failures.

It returns to its old place, unless it is past a delivery limit or has to wait for a retry. A limit
that nobody set never drops a message. That one is dead-lettered only if a queue will take it, and
otherwise goes to the back, so that it holds up no others.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, final

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import DELIVERY_BYTES
from leveret.broker.engine.messages.ids import relocated
from leveret.broker.engine.messages.x_death import DELIVERY_LIMIT
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.queues.dead_letters import would_be_taken
from leveret.broker.engine.queues.delivery import RELEASE, REQUEUE, RETRY, RETURN, Delivery
from leveret.broker.engine.queues.feature import Feature
from leveret.storage.formats.message import Message
from leveret.storage.lanes.lane import Lane

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


def count_failure(queue: Queue, delivery: Delivery, outcome: int) -> None:
    options, is_release = queue.options, outcome == RELEASE
    outcome = RETURN if is_release else outcome
    is_excused = outcome == RETURN and options.delayed_retry != "" and _waits(options, outcome)
    failures = delivery.failures() + (0 if is_excused else 1)
    delivery.page.lane.set_failures(delivery.page, delivery.slot, failures)
    delivery.page.lane.add_releases(delivery.seq(), int(is_release and not is_excused))
    if 0 <= options.delivery_limit < failures:
        queue.discard(delivery, DELIVERY_LIMIT)
    elif not _place(queue, delivery, outcome):
        queue.open_requeues().add(delivery, outcome)


def amend(delivery: Delivery, amended: Message) -> None:
    """Put an edited copy in the place of a message that is out. That is stored at the back."""
    lane = delivery.page.lane
    _move_to_back(delivery.queue, delivery, amended, lane)
    delivery.page, delivery.pinned = lane.pages[-1], None
    delivery.slot = delivery.page.slots() - 1
    lane.take(delivery.page, delivery.slot, delivery.body_bytes)


@final
class Requeues(Feature):
    """Those that cannot be placed until their content is read back. The queue waits meanwhile."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue)
        self.due: deque[tuple[Delivery, int]] = deque()

    def add(self, delivery: Delivery, outcome: int) -> None:
        self.due.append((delivery, outcome))
        self.queue.vhost.memory.delivery_bytes += DELIVERY_BYTES
        self.queue.pause()
        self.wake()

    def purge(self) -> None:
        while self.due:
            self._pop().restore()

    def destroy(self) -> None:
        while self.due:
            self._pop()

    def run(self) -> None:
        while self.due and self.scheduler.budget > 0:
            delivery, outcome = self.due[0]
            self.scheduler.budget -= costs.RETRY
            if not _place(self.queue, delivery, outcome):
                self.queue.vhost.store.pager.load(delivery.page, self.wake)
                return
            self._pop()

    def _pop(self) -> Delivery:
        self.queue.vhost.memory.delivery_bytes -= DELIVERY_BYTES
        self.queue.resume()
        return self.due.popleft()[0]


def _waits(options: QueueOptions, outcome: int) -> bool:
    if not options.delayed_retry:
        return outcome != REQUEUE and options.retry_delay_ms > 0
    return options.delayed_retry in ("all", "returned" if outcome == RETURN else "failed")


def _place(queue: Queue, delivery: Delivery, outcome: int) -> bool:
    """False if that takes its content, which is on disk. Nothing has been done then."""
    options, message = queue.options, delivery.message()
    is_poison = options.is_poison(delivery.failures())
    if is_poison and options.dead_letters_poison:
        if message is None:
            return False
        if would_be_taken(queue, message, DELIVERY_LIMIT):
            queue.discard(delivery, DELIVERY_LIMIT)
            return True
    if _waits(options, outcome):
        queue.open_retries().postpone(delivery)
        return True
    is_asked = outcome in (RETRY, RETURN) and options.requeues_to_back
    lane = _lane_to_join(queue, delivery, is_poison=is_poison) if is_poison or is_asked else None
    if lane is None:
        delivery.restore()
    elif message is None:
        return False
    else:
        _move_to_back(queue, delivery, message, lane)
    queue.wake()
    return True


def _lane_to_join(queue: Queue, delivery: Delivery, *, is_poison: bool) -> Lane | None:
    """None if it would hold up nobody, or the disk is too far behind to write it again."""
    own = delivery.page.lane
    if not queue.vhost.store.is_behind():
        for lane in reversed(queue.lanes):
            if lane.ready and (lane is own or (is_poison and lane.id < own.id)):
                return lane
    return None


def _move_to_back(queue: Queue, delivery: Delivery, message: Message, lane: Lane) -> None:
    """It keeps its age, unless a policy has changed the TTL, which must then count from now."""
    queue.scheduler.budget -= costs.MOVED_MESSAGE + len(message.body) // costs.COPIED_BYTES_PER_UNIT
    history, ttl_ms = queue.ttl_history, queue.options.ttl_ms
    has_same_ttl = history is None or history.ttl_at(delivery.page, delivery.slot) == ttl_ms
    time_ms = message.time_ms if has_same_ttl else queue.scheduler.now_ms
    copy = relocated(delivery.page.lane.id, delivery.seq(), message, time_ms)
    failures = delivery.failures()
    delivery.note_move()
    lane.append_again(copy, failures, durable=queue.keeps(copy))
    lane.add_releases(lane.next_seq - 1, delivery.page.lane.count_releases(delivery.seq()))
    if queue.history is not None:
        queue.history.note_relocation(delivery.page, delivery.slot, lane, copy)
    delivery.page.lane.settle(delivery.page, delivery.slot, delivery.body_bytes)  # It has not left.
    if queue.deduplicator is not None:
        queue.deduplicator.note_move(copy, lane.id % LANES_PER_QUEUE)
