"""Looking through a queue's messages without taking, marking or reordering any."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple, final

from leveret.broker.engine.messages.delay_header import published_ms
from leveret.broker.engine.messages.ids import MessageId, id_of
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.selection import DELAYED, READY, Selection, state_at
from leveret.protocol.content.errors import precondition_failed
from leveret.storage.formats import states
from leveret.storage.formats.message import Message
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page

_UNREAD_PAGES_PER_SLICE: Final = 64


class Bookmark(NamedTuple):
    """Where a later browser can carry on. It holds nothing, so it outlasts a restart."""

    queue_id: int
    lane_id: int
    seq: int
    end_seq: int
    position: int
    """How many ready messages lay before it."""


class Inbound(NamedTuple):
    """The lanes of a delayed exchange, and a test of whether a message there is for the queue."""

    lanes: list[Lane]
    is_for_queue: Callable[[Message], bool]


@final
class Browsed:
    """A message as it was when it was seen."""

    def __init__(self, page: Page, slot: int, state: str, position: int, scanned: int) -> None:
        self.message = page.message(slot)
        self.lane = page.lane
        self.seq = page.first_seq + slot
        self.state = state
        self.position = position
        """How many ready messages lie before it."""
        self.scanned = scanned
        """Its browser's count of that name, on coming to it."""
        is_delayed = state == DELAYED
        self.enqueued_ms = published_ms(self.message) if is_delayed else self.message.time_ms
        self.redelivered = not is_delayed and page.state(slot) & states.SEEN != 0
        self.is_stored = page.state(slot) & states.DURABLE != 0
        self.failures = page.lane.failures.get(self.seq, 0)
        self.due_ms = self.message.time_ms if is_delayed else page.lane.deferred.get(self.seq)

    def id(self) -> MessageId:
        return id_of(self.lane.id, self.seq, self.message)


@final
class Browser:
    """Goes through a queue in delivery order, a page at a time, while the queue carries on.

    Delayed messages come last. It leaves out what is published after it was made.
    """

    def __init__(
        self,
        queue: Queue,
        offset: int = 0,
        selection: Selection | None = None,
        inbound: list[Inbound] | None = None,
    ) -> None:
        """The first `offset` ready messages are passed over by their counts, and not read back."""
        self.queue = queue
        self.scanned = 0
        """The messages that it has gone past, of those that `count` counts."""
        self._selection = selection or Selection()
        self.filter = self._selection.filter
        """The caller finishes each long search of this."""
        self._tests = {lane: each.is_for_queue for each in inbound or [] for lane in each.lanes}
        lanes = [*queue.lanes, *self._tests]
        self._cursors = deque([LaneCursor(lane) for lane in sorted(lanes, key=self._rank_lane)])
        self._end_seqs = {cursor.lane: cursor.end_seq for cursor in self._cursors}
        self._offset = offset
        self._position = 0

    def resume(self, bookmark: Bookmark) -> None:
        if bookmark.queue_id != self.queue.id:
            raise precondition_failed(f"the cursor is not one of {self.queue.describe()}")
        cursors, self._position = self._cursors, bookmark.position
        while cursors and self._rank_lane(cursors[0].lane) < self._rank(bookmark.lane_id):
            cursors.popleft()
        if cursors and cursors[0].lane.id == bookmark.lane_id:
            cursors[0].seq = bookmark.seq
            cursors[0].end_seq = self._end_seqs[cursors[0].lane] = bookmark.end_seq

    def count(self) -> int:
        """About how many messages a walk from the start has to go past."""
        queue, delayed = self.queue, sum([lane.ready for lane in self._tests])
        return self._total_of(queue.ready_count(), queue.unacked + queue.waiting_count()) + delayed

    def is_done(self) -> bool:
        return self._next_page() is None

    def bookmark(self) -> Bookmark | None:
        """For what it has yet to read, if there is any."""
        if self.is_done():
            return None
        cursor = self._cursors[0]
        return Bookmark(self.queue.id, cursor.lane.id, cursor.seq, cursor.end_seq, self._position)

    def bookmark_at(self, found: Browsed) -> Bookmark:
        """For a message that it has read, and all after that."""
        end_seq = self._end_seqs[found.lane]
        return Bookmark(self.queue.id, found.lane.id, found.seq, end_seq, found.position)

    def read(self, done: Callable[[list[Browsed]], None]) -> None:
        """Do a slice of the walk. `done` gets what that finds, now or once it is read back.

        That includes each message whose body is too long to search in a slice. See `filter`.
        """
        for _ in range(_UNREAD_PAGES_PER_SLICE):
            page = self._next_page()
            if page is None:
                break
            is_delayed = page.lane in self._tests
            to_skip = 0 if is_delayed else self._offset - self._position
            is_before_offset = to_skip > 0 and page.ready <= to_skip
            if is_before_offset or not self._selection.may_be_in(page, is_delayed=is_delayed):
                self._pass_over(page, is_delayed=is_delayed)
            elif page.is_resident():
                done(self._look_into_delayed(page) if is_delayed else self._look_into(page))
                return
            else:
                self.queue.vhost.store.pager.load(page, partial(self.read, done))
                return
        done([])

    def _next_page(self) -> Page | None:
        while self._cursors and not self.queue.deleted:
            page = self._cursors[0].page()
            if page is not None:
                return page
            self._cursors.popleft()
        return None

    def _pass_over(self, page: Page, *, is_delayed: bool) -> range:
        """Go past a page, and count and return the slots that were still ahead in it."""
        slots = self._cursors[0].leave(page)
        ready, live = page.ready, page.live
        if len(slots) < page.slots():
            ready = len([slot for slot in slots if page.state(slot) & states.READY])
            live = len([slot for slot in slots if page.state(slot) != states.SETTLED])
        self._position += 0 if is_delayed else ready
        self.scanned += live if is_delayed else self._total_of(ready, live - ready)
        return slots

    def _look_into(self, page: Page) -> list[Browsed]:
        found: list[Browsed] = []
        position, scanned, selection = self._position, self.scanned, self._selection
        for slot in self._pass_over(page, is_delayed=False):
            state = state_at(page, slot)
            if state is None:
                continue
            is_candidate = state in selection.states and position >= self._offset
            if is_candidate and self._may_want(page, slot, page.message(slot).time_ms):
                found.append(Browsed(page, slot, state, position, scanned))
            ready = int(state == READY)
            position += ready
            scanned += self._total_of(ready, 1 - ready)
        return found

    def _look_into_delayed(self, page: Page) -> list[Browsed]:
        found: list[Browsed] = []
        scanned, is_for_queue = self.scanned, self._tests[page.lane]
        for slot in self._pass_over(page, is_delayed=True):
            message = page.messages[slot]
            if message is None:
                continue
            if self._may_want(page, slot, published_ms(message)) and is_for_queue(message):
                found.append(Browsed(page, slot, DELAYED, self._position, scanned))
            scanned += 1
        return found

    def _may_want(self, page: Page, slot: int, enqueued_ms: int) -> bool:
        return self._selection.has(page, slot, enqueued_ms, at_a_glance=True)

    def _total_of(self, ready: int, out: int) -> int:
        selection = self._selection
        return (ready if selection.wants_ready else 0) + (out if selection.wants_any_out else 0)

    def _rank_lane(self, lane: Lane) -> tuple[bool, int]:
        return self._rank(lane.id)

    def _rank(self, lane_id: int) -> tuple[bool, int]:
        return lane_id // LANES_PER_QUEUE != self.queue.id, -lane_id
