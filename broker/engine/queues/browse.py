"""Looking at a queue's ready messages without taking, marking or reordering any."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import final

from leveret.broker.engine.queues.queue import Queue
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import READY, SEEN
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.page import Page


@final
class Browsed:
    def __init__(self, message: Message, *, redelivered: bool) -> None:
        self.message = message
        self.redelivered = redelivered


@final
class Browser:
    """Goes through a queue in delivery order, a page at a time, while the queue carries on.

    It leaves out what is published after it was made.
    """

    def __init__(self, queue: Queue, offset: int = 0) -> None:
        """The first `offset` messages are passed over by their counts, and not read back."""
        self._queue = queue
        self._cursors = deque([LaneCursor(lane) for lane in queue.lanes])
        self._offset = offset

    def read(self, done: Callable[[list[Browsed]], None]) -> None:
        """Call `done` with the next messages, now or once read back, or with none at the end."""
        while self._cursors and not self._queue.deleted:
            cursor = self._cursors[0]
            page = cursor.page()
            if page is None:
                self._cursors.popleft()
            elif page.ready <= self._offset:
                self._offset -= page.ready
                cursor.leave(page)
            elif not page.is_resident():
                self._queue.vhost.store.pager.load(page, partial(self.read, done))
                return
            elif found := self._look_into(page, cursor.leave(page)):
                done(found)
                return
        done([])

    def _look_into(self, page: Page, slots: range) -> list[Browsed]:
        offset, self._offset = self._offset, 0
        return [
            Browsed(page.message(slot), redelivered=page.state(slot) & SEEN != 0)
            for slot in slots
            if page.state(slot) & READY
        ][offset:]
