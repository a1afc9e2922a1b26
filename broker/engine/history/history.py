"""One queue's history: the hooks that the queue calls, and retention.

It outlives its queue by its age, so that a deletion can be looked into and undone too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import HISTORY, Entry, make_key
from leveret.broker.engine.core.parties import because
from leveret.broker.engine.core.resource import describe
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.history import events
from leveret.broker.engine.history.bodies import FIRST_BODY_LANE, Bodies
from leveret.broker.engine.history.departures import DEPARTURE_LANE, Departures
from leveret.broker.engine.history.event_log import EventLog
from leveret.broker.engine.history.events import (
    GROUP_KEYS,
    NO_KEY,
    SEQ_BITS,
    BlockWriter,
)
from leveret.broker.engine.history.masks import make_mask
from leveret.broker.engine.history.reading import Stepper, Steps
from leveret.broker.engine.history.sweeping import Sweeper
from leveret.protocol.content.strings import to_bytes
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import DEAD, DURABLE, READY
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

if TYPE_CHECKING:
    from leveret.broker.engine.history.histories import Histories

HISTORY_LANES: Final = range(FIRST_BODY_LANE, DEPARTURE_LANE + 1)
WAS_OFF: Final = "history was off"
WAS_SHORTER: Final = "x-history-age was shorter"
OVER_LIMIT: Final = "x-history-bytes was reached"

_REVIEW_MS: Final = 1000

# Each turns a page's states into the digits of a mask. The first state is that of a settled slot.
_IS_READY: Final = b"".join([b"1" if state & READY else b"0" for state in range(256)])
_IS_HELD: Final = b"0" + b"1" * 255
_IS_ALIVE: Final = b"0" + b"".join([b"0" if state & DEAD else b"1" for state in range(1, 256)])
"""A message that has died has its event already, and is on its way to another queue."""


@final
class Loss:
    """What happened before a time is not all there, though it is not too old."""

    def __init__(self, until_ms: int = 0, reason: str = "") -> None:
        self.until_ms = until_ms
        self.reason = reason


@final
class History(Stepper):
    def __init__(
        self,
        histories: Histories,
        vhost: Scope,
        name: str,
        first_lane_id: int,
        priorities: int,
        *,
        stored: bool,
    ) -> None:
        super().__init__(vhost.scheduler, vhost.store)
        self.vhost = vhost
        self.name = name
        self.first_lane_id = first_lane_id
        self.stored = stored
        self.age_ms = 0
        self.max_bytes: int = NEVER
        self.began_ms = self.scheduler.now_ms
        self.is_ended = False
        """Whether its queue has been deleted."""
        self.is_discarded = False
        self.lost_events = Loss()
        self.lost_bodies = Loss()
        self.events = EventLog(vhost, first_lane_id, stored=stored)
        self.departures = Departures(vhost, first_lane_id, stored=stored)
        self.bodies = Bodies(vhost, first_lane_id, priorities, self._note_copy, stored=stored)
        self.counted_bytes = 0
        """Its part of the node's total."""
        self._histories = histories
        self._sweeper = Sweeper(vhost, self.events, self.bodies, self.wake)
        self._priorities = priorities
        self._is_writing = False
        self._cap_bytes: int = NEVER  # To shrink to once, for the reason below.
        self._cap_reason = ""
        self._saved_ms = 0
        self._is_unsaved = False

    def describe(self) -> str:
        return "the history of " + describe("queue", self.name, self.vhost.name)

    def page_count(self) -> int:
        """Less those that stand for the queue's own."""
        queued = sum([len(lane.pages) for lane in self.bodies.queue_lanes()])
        return max(0, sum([len(lane.pages) for lane in self.lanes()]) - queued)

    def size_bytes(self) -> int:
        return self.events.size_bytes() + self.departures.size_bytes

    def horizon_ms(self) -> int:
        """What happened earlier is too old."""
        return self.scheduler.now_ms - self.age_ms + 1

    def lanes(self) -> list[Lane]:
        return [self.departures.lane, *self.events.lanes(), *self.bodies.lanes()]

    # Its life.

    def set_limits(self, age_ms: int, max_bytes: int) -> None:
        if 0 < self.age_ms < age_ms:  # What was too old has gone, though it no longer would be.
            for loss in (self.lost_events, self.lost_bodies):
                if max(self.began_ms, loss.until_ms) < self.horizon_ms():
                    loss.until_ms, loss.reason = self.horizon_ms(), WAS_SHORTER
        self.age_ms, self.max_bytes = age_ms, max_bytes
        self._sweeper.plan(age_ms)
        self.save()
        self.wake()

    def save(self) -> None:
        self._saved_ms, self._is_unsaved = self.scheduler.now_ms, False
        if self.stored:
            entry: Table = {
                "vhost": self.vhost.name,
                "name": self.name,
                "lane": self.first_lane_id,
                "priorities": self._priorities,
                "age_ms": self.age_ms,
                "max_bytes": self.max_bytes,
                "began_ms": self.began_ms,
                "ended": self.is_ended,
                "lost_events": [self.lost_events.until_ms, self.lost_events.reason],
                "lost_bodies": [self.lost_bodies.until_ms, self.lost_bodies.reason],
            }
            self.vhost.catalog.save(self._catalog_key(), entry)

    def restore(self, entry: Entry) -> None:
        self.age_ms, self.max_bytes = entry["age_ms"], entry["max_bytes"]
        self.began_ms, self.is_ended = entry["began_ms"], entry["ended"]
        self.lost_events = Loss(entry["lost_events"][0], entry["lost_events"][1])
        self.lost_bodies = Loss(entry["lost_bodies"][0], entry["lost_bodies"][1])
        self.events.load()
        self.departures.load()
        if self.store.has_unlogged_settlements:
            self.bodies.drop_orphans(self.departures.load_runs())
        self._sweeper.plan(self.age_ms)
        self.wake()

    def end(self, party: bytes, *, keeps_bodies: bool) -> None:
        """Its queue is about to be deleted, with all that is in it."""
        self.note_purge(because(party, "queue_deleted"), takes_all=True)
        self.is_ended = True
        self.bodies.stop_copying()
        if not keeps_bodies:
            self.give_up_bodies("the queue was exclusive")
        self.save()
        self.wake()

    def discard(self) -> None:
        self.is_discarded = True
        self.abandon()
        self._sweeper.abandon()
        self.bodies.suspend()
        for lane in self.lanes():
            self.store.drop(lane)
        self.vhost.catalog.forget(self._catalog_key())
        self._histories.remove(self)

    # What its queue tells it. A context is a party, perhaps with a reason.

    def note_enqueue(self, lane: Lane, message: Message, *, durable: bool) -> None:
        key = self._key(lane, lane.next_seq - 1)
        self._introduce(events.ENQUEUED, key, message.publisher, message)
        self.bodies.add(lane, message, durable=durable)

    def note_turned_away(self, kind: int, message: Message, reason: str) -> None:
        self._introduce(kind, NO_KEY, because(message.publisher, reason), message)

    def note(self, kind: int, page: Page, slot: int, context: bytes) -> None:
        """Of a message that is in the queue."""
        if self.bodies.is_copying:
            self.bodies.secure(page.lane, page.first_seq + slot)
        self._add_run(kind, self._key(page.lane, page.first_seq + slot), context, 1)

    def note_delivery(
        self, page: Page, slot: int, body_bytes: int, party: bytes, *, no_ack: bool
    ) -> None:
        self.note(events.TAKEN if no_ack else events.DELIVERED, page, slot, party)
        if no_ack:
            self.note_departure(page, slot, body_bytes)

    def note_link(
        self, kind: int, page: Page, slot: int, context: bytes, successor: bytes, queue: str
    ) -> None:
        if self.bodies.is_copying:
            self.bodies.secure(page.lane, page.first_seq + slot)
        stamp, tail = self._histories.stamp(1), successor + to_bytes(queue)
        block = self._block(stamp, 1)
        block.write(kind, stamp, self._key(page.lane, page.first_seq + slot), context, len(tail))
        block.buffer.write(tail)

    def note_departure(self, page: Page, slot: int, body_bytes: int) -> None:
        """Call it just before the message is settled."""
        self._depart(page.lane, page.first_seq + slot, 1, body_bytes, b"")
        if page.live == 1 and not self.bodies.is_suspended:
            self.bodies.note_emptying(page)

    def note_relocation(self, page: Page, slot: int, lane: Lane, copy: Message) -> None:
        """The message in this slot has been appended again, and so has not left."""
        self._introduce(events.RELOCATED, self._key(lane, lane.next_seq - 1), b"", copy)
        self.bodies.add(lane, copy, durable=lane.state(lane.next_seq - 1) & DURABLE != 0)
        self.bodies.drop(self._key(page.lane, page.first_seq + slot), 1)

    def note_purge(self, context: bytes, *, takes_all: bool = False) -> None:
        """The ready messages are about to go, or else all. No page is read back."""
        for lane in self.bodies.queue_lanes():
            for page in lane.pages:
                self._purge_page(page, context, takes_all=takes_all)

    # Making room.

    def shrink_to(self, size_bytes: int, reason: str) -> None:
        self._cap_bytes, self._cap_reason = size_bytes, reason
        self.wake()

    def give_up_bodies(self, reason: str) -> None:
        """Even of the messages that are still queued, until `take_up_bodies`."""
        self.bodies.suspend()
        self.departures.clear()
        self.lost_bodies = Loss(NEVER, reason)
        self.save()
        self._histories.recount(self)

    def take_up_bodies(self) -> None:
        if self.lost_bodies.until_ms == NEVER:
            self.lost_bodies.until_ms = self.scheduler.now_ms
            self.save()
        self.bodies.resume()

    def flush(self) -> None:
        """Put in its lanes what it has been told since the last call."""
        self._is_writing = False
        if not self.is_discarded:
            self.events.flush()
            self.departures.flush()
            self.bodies.retire()
            self._sweeper.plan(self.age_ms)
            self._plan()

    def steps(self) -> Steps:
        if self.is_discarded:
            return
        yield from self._expire()
        yield from self._trim()
        self.events.trim_index()
        while self.events.needs_index():
            yield from self.events.index_segment()
        if self.is_ended and not self._is_writing and self.size_bytes() == 0:
            self.discard()
            return
        self._drop_unlisted_bodies()
        if self._is_unsaved and self.scheduler.now_ms >= self._saved_ms + _REVIEW_MS:
            self.save()
        self._plan()

    def _plan(self) -> None:
        self._histories.recount(self)
        if self.events.needs_index() or self.size_bytes() > min(self.max_bytes, self._cap_bytes):
            self.wake()
        oldest_ms = self.departures.oldest_ms
        if self.events.first_page_end_ms() < self.bodies.oldest_ms():
            oldest_ms = min(oldest_ms, self.events.first_page_end_ms())
        if self._is_unsaved:
            self.wake_by(self._saved_ms + _REVIEW_MS)
        if oldest_ms != NEVER:
            self.wake_by(max(oldest_ms + self.age_ms, self.scheduler.now_ms + _REVIEW_MS))

    def _expire(self) -> Steps:
        departures = self.departures
        while departures.oldest_ms < self.horizon_ms():
            page = departures.oldest_page()
            if not page.is_resident():
                yield page
            elif departures.oldest_ms < self.horizon_ms():
                self._drop_bodies(NEVER)
            if self.scheduler.budget <= 0:
                yield None
        # A message's later events are found through its first, however long ago that was.
        while self.events.first_page_end_ms() < min(self.horizon_ms(), self.bodies.oldest_ms()):
            self.events.drop_page()
            self.scheduler.budget -= costs.TASK
            if self.scheduler.budget <= 0:
                yield None

    def _trim(self) -> Steps:
        """The oldest of the events or of the bodies go first, whichever take more."""
        departures = self.departures
        while (excess_bytes := self.size_bytes() - min(self.max_bytes, self._cap_bytes)) > 0:
            reason = self._cap_reason if self._cap_bytes < self.max_bytes else OVER_LIMIT
            lead_bytes = departures.size_bytes - self.events.size_bytes()
            if lead_bytes < 0:
                self._note_loss(self.lost_events, self.events.drop_oldest(), reason)
            elif (page := departures.oldest_page()).is_resident():
                self._note_loss(self.lost_bodies, departures.oldest_ms, reason)
                self._drop_bodies(min(excess_bytes, lead_bytes))
            else:
                yield page
            self.scheduler.budget -= costs.TASK
            if self.scheduler.budget <= 0:
                yield None
        self._cap_bytes = NEVER

    def _drop_bodies(self, wanted_bytes: int) -> None:
        self.departures.drop_oldest(wanted_bytes, self.bodies.drop)
        self._sweeper.plan(self.age_ms)

    def _note_loss(self, loss: Loss, time_ms: int, reason: str) -> None:
        if time_ms >= self.horizon_ms():
            loss.until_ms, loss.reason = max(loss.until_ms, time_ms + 1), reason
            self._is_unsaved = True

    def _drop_unlisted_bodies(self) -> None:
        """A repair may have lost the record that they left."""
        is_listed = self._is_writing or self.departures.lane.ready > 0
        if not is_listed and not any(lane.pages for lane in self.bodies.queue_lanes()):
            for lane in self.bodies.lanes():
                lane.purge()

    def _purge_page(self, page: Page, context: bytes, *, takes_all: bool) -> None:
        """In parts that cross neither the edge of a group nor `logged_seq`."""
        lane, states, slot = page.lane, page.copy_states(), 0
        total = page.live if takes_all else page.ready
        size_bytes = page.ready_bytes + (page.out_bytes if takes_all else 0)
        while total and slot < len(states):
            seq = page.first_seq + slot
            end = slot + GROUP_KEYS - seq % GROUP_KEYS
            if seq < lane.logged_seq:
                end = min(end, lane.logged_seq - page.first_seq)
            part = states[slot:end]
            count, mask = _choose(part, _IS_HELD if takes_all else _IS_READY)
            if count:
                self._depart(lane, seq, count, size_bytes * count // total, mask)
            if takes_all:
                count, mask = _choose(part, _IS_ALIVE)
            if mask:
                stamp, key = self._histories.stamp(count), self._key(lane, seq)
                self._block(stamp, count).add_purged(stamp, key, context, count, mask)
            elif count:
                self._add_run(events.PURGED, self._key(lane, seq), context, count)
            slot = end

    def _add_run(self, kind: int, key: int, context: bytes, count: int) -> None:
        stamps = 2 * count if kind == events.TAKEN else count
        stamp = self._histories.stamp(stamps)
        self._block(stamp, stamps).add_run(kind, stamp, key, context, count)

    def _depart(self, lane: Lane, seq: int, count: int, body_bytes: int, mask: bytes) -> None:
        """A restart gives out again the numbers from `logged_seq` on, so those are not stored."""
        if not self.bodies.is_suspended:
            self._begin_writing()
            durable = seq < lane.logged_seq
            self.departures.add(self._key(lane, seq), count, body_bytes, mask, durable=durable)

    def _note_copy(self, key: int, message: Message) -> None:
        if message.time_ms <= self.began_ms:
            self._introduce(events.BACKLOG, key, b"", message)

    def _introduce(self, kind: int, key: int, context: bytes, message: Message) -> None:
        stamp = self._histories.stamp(1)
        self._block(stamp, 1).introduce(kind, stamp, key, context, message)
        self.scheduler.enqueued += 1  # So that indexing and trimming keep up.

    def _block(self, stamp: int, count: int) -> BlockWriter:
        self._begin_writing()
        return self.events.block(stamp, count)

    def _begin_writing(self) -> None:
        if not self._is_writing:
            self._is_writing = True
            self.store.contents.journal.before_cut(self.flush)

    def _key(self, lane: Lane, seq: int) -> int:
        return (lane.id - self.first_lane_id) << SEQ_BITS | seq

    def _catalog_key(self) -> bytes:
        return make_key(HISTORY, str(self.first_lane_id))


def _choose(states: bytes, test: bytes) -> tuple[int, bytes]:
    """How many slots pass, and a mask of them unless that is all or none."""
    digits = states.translate(test)
    count = digits.count(b"1")
    return count, make_mask(digits) if 0 < count < len(digits) else b""
