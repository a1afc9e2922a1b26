"""Retry with backoff.

A message that a consumer gives back stays out, as a delivery to nobody, until its time comes. So it
keeps its place and its age, and holds up nothing behind it.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import RETRY_BYTES
from leveret.broker.engine.queues.delivery import Delivery, take_out
from leveret.broker.engine.queues.feature import Feature
from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


@final
class Retries(Feature):
    def __init__(self, queue: Queue) -> None:
        super().__init__(queue)
        # Ordered by due time, then lane and sequence number, which no two share.
        self._heap: list[tuple[int, int, int, Delivery]] = []
        self._ended = 0  # Of those, how many `end_wait` has let go.

    def load(self) -> Iterator[None]:
        """After a restart, take out again the messages that wait, before the queue runs."""
        queue = self.queue
        for lane in queue.lanes:
            for seq in sorted(lane.deferred):
                page = lane.pages[lane.find(seq)]
                queue.vhost.store.pager.load_now(page)
                slot = seq - page.first_seq
                self._hold(take_out(queue, page, slot, len(page.message(slot).body)))
                yield

    def count(self) -> int:
        return len(self._heap) - self._ended

    def postpone(self, delivery: Delivery) -> None:
        due_ms = self.scheduler.due_after(self.queue.options.retry_delay_after(delivery.failures()))
        delivery.page.lane.defer(delivery.page, delivery.slot, due_ms)
        self._hold(delivery)

    def end_wait(self, page: Page, slot: int, body_bytes: int) -> None:
        """Make a waiting message ready, for a caller that settles it at once."""
        del page.lane.deferred[page.first_seq + slot]
        page.lane.restore(page, slot, body_bytes)
        self._ended += 1

    def purge(self) -> None:
        """Make every message ready now, for the purge to take."""
        for _, _, _, delivery in self._heap:
            self._release(delivery)
        self.destroy()

    def destroy(self) -> None:
        super().destroy()
        self.queue.vhost.memory.delivery_bytes -= RETRY_BYTES * len(self._heap)
        self._heap, self._ended = [], 0

    def run(self) -> None:
        while self._heap and self.scheduler.budget > 0:
            if self._heap[0][0] > self.scheduler.now_ms:
                self.wake_by(self._heap[0][0])
                return
            self._release(heapq.heappop(self._heap)[3])
            self.queue.vhost.memory.delivery_bytes -= RETRY_BYTES
            self.scheduler.budget -= costs.RETRY
            self.queue.wake()

    def _hold(self, delivery: Delivery) -> None:
        lane, seq = delivery.page.lane, delivery.seq()
        delivery.pinned = None
        self.queue.vhost.memory.delivery_bytes += RETRY_BYTES
        heapq.heappush(self._heap, (lane.deferred[seq], lane.id, seq, delivery))
        self.wake_by(lane.deferred[seq])

    def _release(self, delivery: Delivery) -> None:
        if delivery.page.lane.deferred.pop(delivery.seq(), None) is None:
            self._ended -= 1
        else:
            delivery.restore()
