"""The messages that a history keeps: a second lane for each of the queue's, with the same numbers.

A message enters both lanes at once, so the log and the packs store it once, and nothing need be
written or read back when it leaves the queue. One that is only passing through is encoded at once,
as there will be nothing to share it with by the next flush. A backlog from before the history is
copied in slices, oldest first, and whatever comes meanwhile is copied after it.
"""

from collections.abc import Callable
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.history.events import SEQ_BITS, SEQ_MASK
from leveret.broker.engine.history.reading import Stepper, Steps
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import DURABLE, SETTLED
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

FIRST_BODY_LANE: Final = 256
BODY_LANES: Final = range(FIRST_BODY_LANE, FIRST_BODY_LANE + 256)
_PAGES_AT_ONCE: Final = 4
_PASSING_PAGES: Final = 64
"""A lane with consumers and no more pages than this has no backlog to speak of."""


@final
class Bodies(Stepper):
    def __init__(
        self,
        vhost: Scope,
        first_lane_id: int,
        priorities: int,
        copied: Callable[[int, Message], None],
        *,
        stored: bool,
    ) -> None:
        """`copied` hears of each message that is copied late, with its key."""
        super().__init__(vhost.scheduler, vhost.store)
        self.is_copying = False
        self.when_copied: Callable[[], None] = _nothing
        self.is_suspended = False
        """While there is no room for them, it keeps none."""
        self._first_lane_id = first_lane_id
        self._copied = copied
        self._stored = stored
        self._lanes: list[Lane | None] = [None] * priorities
        self._emptied: list[Page] = []  # The queue's, since `retire`.
        for priority in range(priorities):
            if first_lane_id + FIRST_BODY_LANE + priority in self.store.contents.lanes:
                self.lane(priority)

    def describe(self) -> str:
        return f"the copying of lane {self._first_lane_id} into its history"

    def lane(self, priority: int) -> Lane:
        lane = self._lanes[priority]
        if lane is None:
            lane_id = self._first_lane_id + FIRST_BODY_LANE + priority
            lane = self._lanes[priority] = self.store.lane(lane_id, durable=self._stored)
        return lane

    def lanes(self) -> list[Lane]:
        return [lane for lane in self._lanes if lane is not None]

    def priority_of(self, lane: Lane) -> int:
        return lane.id - self._first_lane_id - FIRST_BODY_LANE

    def queue_lanes(self) -> list[Lane]:
        """Highest priority first."""
        lanes, first = self.store.contents.lanes, self._first_lane_id
        ids = range(first + len(self._lanes) - 1, first - 1, -1)
        return [lanes[each] for each in ids if each in lanes]

    def holds(self, key: int) -> bool:
        lane = self._lanes[key >> SEQ_BITS] if key >> SEQ_BITS < len(self._lanes) else None
        return lane is not None and lane.holds(key & SEQ_MASK)

    def oldest_ms(self) -> int:
        """None of them was enqueued earlier."""
        return min([NEVER] + [lane.pages[0].first_ms for lane in self.lanes() if lane.pages])

    def add(self, source: Lane, message: Message, *, durable: bool) -> None:
        """The message has just been appended to one of the queue's lanes."""
        if self.is_suspended:
            return
        lane = self.lane(source.id - self._first_lane_id)
        if lane.next_seq + 1 == source.next_seq:
            is_passing = source.in_demand and len(source.pages) <= _PASSING_PAGES
            lane.archive(message, durable=durable, encode=is_passing and message.holders == 1)
        elif self.is_copying:
            self.scheduler.enqueued += costs.MOVED_MESSAGE  # So that the copying catches up.
        else:
            self.catch_up()

    def note_emptying(self, page: Page) -> None:
        """The last message of one of the queue's pages is about to leave."""
        self._emptied.append(page)

    def retire(self) -> None:
        """Tell the store of the pages whose messages may all have left the queue by now."""
        for page in self._emptied:
            lane = self._lanes[page.lane.id - self._first_lane_id]
            if lane is not None:  # The page before may have been the last, and so still open.
                lane.retire(page.first_seq - 1, page.first_seq + page.slots())
        self._emptied.clear()

    def secure(self, source: Lane, seq: int) -> None:
        """Before a message can leave, copy up to it, unless that must wait for the disk."""
        lane = self.lane(source.id - self._first_lane_id)
        for _ in range(_PAGES_AT_ONCE):
            if lane.next_seq > seq or self._copy_page(source) is not None:
                return

    def catch_up(self) -> None:
        if not self.is_suspended:
            for source in self.queue_lanes():
                if not source.pages:
                    self._copy_page(source)
            self.is_copying = bool(self._lagging())
            if self.is_copying:
                self.wake()

    def drop(self, key: int, count: int) -> None:
        self.scheduler.budget -= 1 + count // costs.ROUTING_STEPS_PER_UNIT
        lane = self._lanes[key >> SEQ_BITS]
        if lane is not None:
            lane.settle_run(key & SEQ_MASK, count)

    def drop_orphans(self, departed: list[tuple[int, int]]) -> None:
        """Those that are neither queued nor in these runs of keys, as nothing else would."""
        kept = departed
        for source in self.queue_lanes():
            first_key = (source.id - self._first_lane_id) << SEQ_BITS
            for page in source.pages:
                key, states = first_key + page.first_seq, page.copy_states()
                if SETTLED in states:
                    kept += [
                        (key + slot, 1) for slot, state in enumerate(states) if state != SETTLED
                    ]
                else:
                    kept.append((key, len(states)))
        kept.sort()
        for lane in self.lanes():
            start = self.priority_of(lane) << SEQ_BITS
            end = start + lane.next_seq
            for key, count in [*[run for run in kept if start <= run[0] < end], (end, 0)]:
                if key > start:
                    self.drop(start, key - start)
                start = max(start, key + count)

    def stop_copying(self) -> None:
        self.is_copying, self.when_copied = False, _nothing

    def backlog_bytes(self) -> int:
        return sum([lane.ready_bytes for lane in self.queue_lanes()])

    def suspend(self) -> None:
        self.is_suspended, self.is_copying = True, False
        self.when_copied()
        self.abandon()
        for lane in self.lanes():
            self.store.drop(lane)
        self._lanes = [None] * len(self._lanes)

    def resume(self) -> None:
        self.is_suspended = False
        self.catch_up()

    def steps(self) -> Steps:
        while self.is_copying and (lagging := self._lagging()):
            if self.scheduler.budget <= 0 or self.scheduler.must_wait_for_room(self):
                yield None
            elif (page := self._copy_page(lagging[0])) is not None:
                yield page
        self.is_copying = False
        self.when_copied()

    def _lagging(self) -> list[Lane]:
        return [
            source
            for source in self.queue_lanes()
            if self.lane(source.id - self._first_lane_id).next_seq < source.next_seq
        ]

    def _copy_page(self, source: Lane) -> Page | None:
        """Copy the next page that is yet to be, or else return it to be read back."""
        priority = source.id - self._first_lane_id
        lane = self.lane(priority)
        cursor = LaneCursor(source, lane.next_seq)
        page = cursor.page()
        if page is None:
            lane.skip_to(max(lane.next_seq, source.next_seq))
            return None
        if not page.is_resident():
            return page
        for slot in cursor.leave(page):
            message = page.messages[slot]
            if message is not None:
                lane.skip_to(page.first_seq + slot)
                lane.append(message, durable=page.states[slot] & DURABLE != 0)
                self.scheduler.budget -= 2 + len(message.body) // costs.COPIED_BYTES_PER_UNIT
                self._copied(priority << SEQ_BITS | page.first_seq + slot, message)
        lane.skip_to(cursor.seq)
        return None


def _nothing() -> None:
    pass
