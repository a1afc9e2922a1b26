"""Looking at a queue's ready messages without taking, marking or reordering any."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import final

from leveret.broker.engine.queues.queue import Queue
from leveret.storage.formats.message import Message
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import READY, SEEN, Page


@final
class Browsed:
    def __init__(self, message: Message, *, redelivered: bool) -> None:
        self.message = message
        self.redelivered = redelivered


@final
class Browser:
    """Goes through a queue in delivery order, a page at a time, while the queue carries on.

    Its place is a sequence number, so it holds no page in memory. It leaves out what is published
    after it was made, and so ends however fast the queue grows.
    """

    def __init__(self, queue: Queue, offset: int = 0) -> None:
        """The first `offset` messages are passed over by their counts, and not read back."""
        self._queue = queue
        self._lanes: deque[tuple[Lane, int]] = deque((lane, lane.next_seq) for lane in queue.lanes)
        self._seq = 0
        self._offset = offset

    def read(self, done: Callable[[list[Browsed]], None]) -> None:
        """Call `done` with the next messages, now or once read back, or with none at the end."""
        while self._lanes and not self._queue.deleted:
            lane, end_seq = self._lanes[0]
            page = self._next_page(lane, end_seq)
            if page is None:
                self._lanes.popleft()
                self._seq = 0
            elif not page.is_resident():
                self._queue.vhost.store.pager.load(page, partial(self.read, done))
                return
            elif found := self._look_into(page, end_seq):
                done(found)
                return
        done([])

    def _next_page(self, lane: Lane, end_seq: int) -> Page | None:
        for index in range(lane.find(self._seq), len(lane.pages)):
            page = lane.pages[index]
            if self._seq <= page.first_seq < end_seq:
                if page.ready > self._offset:
                    return page
                self._offset -= page.ready
                self._seq = page.first_seq + page.slots()
        return None

    def _look_into(self, page: Page, end_seq: int) -> list[Browsed]:
        self._seq = page.first_seq + page.slots()
        offset, self._offset = self._offset, 0
        return [
            Browsed(page.message(slot), redelivered=page.state(slot) & SEEN != 0)
            for slot in range(min(page.slots(), end_seq - page.first_seq))
            if page.state(slot) & READY
        ][offset:]
