"""The front of a queue, where messages are dropped for their age, their failures or its length.

The front may be on disk. Its page is then asked for, and the queue is woken when that is read.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.engine.messages.x_death import DELIVERY_LIMIT, EXPIRED, MAXLEN
from leveret.broker.engine.queues.delivery import take_out
from leveret.storage.formats.states import READY, SEEN
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


def first_page(queue: Queue) -> Page | None:
    """The page with the first ready message at its cursor, or None while it is read back."""
    for lane in queue.lanes:
        if lane.ready:
            page = lane.front()
            if page.has(page.cursor):
                return page
            queue.vhost.store.pager.load_front(page, queue.wake)
            break
    return None


def next_page(queue: Queue, *, polled: bool = False) -> Page | None:
    """Like `first_page`, but past any messages that must not be delivered."""
    while (page := first_page(queue)) is not None:
        reason = cause_of_death(queue, page, polled=polled)
        if reason is None:
            return page
        if not _may_drop(queue):
            break
        _drop(queue, page, reason)
    return None


def cause_of_death(queue: Queue, page: Page, *, polled: bool = False) -> str | None:
    """At its very deadline, a message may still go to a subscriber once: that is a TTL of zero."""
    due_ms, now_ms = queue.deadline_ms(page, page.cursor), queue.scheduler.now_ms
    if due_ms <= now_ms and (due_ms < now_ms or polled or page.states[page.cursor] & SEEN):
        return EXPIRED
    if 0 <= queue.options.delivery_limit < failures_at(page):  # The limit may have been lowered.
        return None if queue.options.dead_letter_exchange is None else DELIVERY_LIMIT
    return None


def failures_at(page: Page) -> int:
    """The failed deliveries of the message at a page's cursor."""
    failures = page.lane.failures
    return failures.get(page.first_seq + page.cursor, 0) if len(failures) else 0


def _front_deadline_ms(queue: Queue, page: Page) -> int:
    slot = page.cursor
    while not page.state(slot) & READY:  # The cursor of a page on disk may be behind.
        slot += 1
    if page.pack is not None and page.has(slot):  # Or lanes could take turns to read it for ever.
        message = page.message(slot)
        page.lane.known_front = page.first_seq + slot, message.time_ms, message.ttl_ms
    return queue.deadline_ms(page, slot)


def drop_dead(queue: Queue, now_ms: int) -> None:
    """Drop what has expired by this time, or overflows."""
    for lane in queue.lanes:
        _expire(queue, lane, now_ms)
    if queue.options.drops_head and drop_overflow(queue):
        for lane in queue.lanes:  # Each may have a new front, with an earlier deadline.
            _expire(queue, lane, now_ms)


def has_dead(queue: Queue, now_ms: int) -> bool:
    """Whether `drop_dead` may have more to do."""
    return _overflows(queue) or any(
        lane.ready > 0 and _front_deadline_ms(queue, lane.front()) <= now_ms for lane in queue.lanes
    )


def _expire(queue: Queue, lane: Lane, now_ms: int) -> None:
    """As in RabbitMQ, a message expires only once it is at the front."""
    while lane.ready and queue.scheduler.budget > 0:
        page = lane.front()
        due_ms = _front_deadline_ms(queue, page)
        if due_ms > now_ms:
            if not queue.deleted:
                queue.wake_by(due_ms)
            return
        if queue.dead_letters is not None and queue.dead_letters.is_backed_up():
            return
        if not page.has(page.cursor):
            queue.vhost.store.pager.load_front(page, queue.wake)
            return
        _drop(queue, page, EXPIRED)


def _overflows(queue: Queue) -> bool:
    options = queue.options
    return options.drops_head and options.is_exceeded_by(queue.ready_count(), queue.ready_bytes())


def drop_overflow(queue: Queue) -> bool:
    """Drop messages to get within the length limits, and say whether that is done."""
    while _overflows(queue):
        page = first_page(queue) if _may_drop(queue) else None
        if page is None:
            return False
        _drop(queue, page, MAXLEN)
    return True


def _may_drop(queue: Queue) -> bool:
    """If not, the queue is run again: in the next turn, or when its dead letters move."""
    is_held_up = queue.dead_letters is not None and queue.dead_letters.is_held_up()
    return queue.scheduler.budget > 0 and not is_held_up


def _drop(queue: Queue, page: Page, reason: str) -> None:
    size = len(page.message(page.cursor).body)
    queue.discard(take_out(queue, page, page.cursor, size), reason)
    queue.scheduler.budget -= 1
