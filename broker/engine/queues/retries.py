"""Retry with backoff.

A message that a consumer gives back stays out, as a delivery to nobody, until its time comes. So it
keeps its place and its age, and holds up nothing behind it.
"""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.queues.delivery import Delivery
from leveret.storage.lanes.lane import Lane

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


@final
class Retries(Task):
    def __init__(self, queue: Queue) -> None:
        super().__init__(queue.scheduler)
        self._queue = queue
        # Ordered by due time, then lane and sequence number, which no two share.
        self._heap: list[tuple[int, int, int, Delivery]] = []
        self._timer = self.scheduler.timer(self.wake)

    def count(self) -> int:
        return len(self._heap)

    def postpone(self, delivery: Delivery) -> None:
        """Hold back a message whose failure has just been counted."""
        page, slot = delivery.page, delivery.slot
        delay_ms = self._queue.options.retry_delay_after(page.lane.failures[page.first_seq + slot])
        page.lane.defer(page, slot, self.scheduler.due_after(delay_ms))
        self._hold(delivery)

    def recover(self, lane: Lane) -> None:
        """Take out again the messages that were held back before a restart."""
        for seq in sorted(lane.deferred):
            page = lane.pages[lane.find(seq)]
            self._queue.vhost.store.pager.load_now(page)
            slot = seq - page.first_seq
            delivery = Delivery(self._queue, page, slot, len(page.message(slot).body))
            lane.take(page, slot, delivery.body_bytes)
            self._hold(delivery)

    def release_all(self) -> None:
        """Make every message ready now, for a purge to take."""
        for _, _, _, delivery in self._heap:
            _release(delivery)
        self.abandon()

    def abandon(self) -> None:
        self._heap = []
        self._timer.cancel()

    def run(self) -> None:
        while self._heap and self.scheduler.budget > 0:
            if self._heap[0][0] > self.scheduler.now_ms:
                self._timer.fire_by(self._heap[0][0])
                return
            _release(heapq.heappop(self._heap)[3])
            self.scheduler.budget -= 2
            self._queue.wake()

    def _hold(self, delivery: Delivery) -> None:
        lane, seq = delivery.page.lane, delivery.page.first_seq + delivery.slot
        delivery.pinned = None
        heapq.heappush(self._heap, (lane.deferred[seq], lane.id, seq, delivery))
        self._timer.fire_by(lane.deferred[seq])


def _release(delivery: Delivery) -> None:
    page = delivery.page
    del page.lane.deferred[page.first_seq + delivery.slot]
    page.lane.restore(page, delivery.slot, delivery.body_bytes)
