"""Which of a queue's messages an operator means: by their state, their ids, or a filter."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Final, final

from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.messages.ids import MessageId, id_of
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.storage.formats import states
from leveret.storage.lanes.page import Page
from leveret.storage.store import Store

READY: Final = "ready"
UNACKED: Final = "unacked"
RETRYING: Final = "retrying"
DEAD_LETTERING: Final = "dead_lettering"
"""It has died, and waits for the disk or for a queue that will take it."""
DELAYED: Final = "delayed"
"""It waits in a delayed exchange, which would route it to the queue now."""
STATES: Final = (READY, UNACKED, RETRYING, DEAD_LETTERING, DELAYED)


def state_at(page: Page, slot: int) -> str | None:
    """Of a slot in a queue's own lane, or None if it is settled."""
    flags = page.state(slot)
    if flags == states.SETTLED:
        return None
    if flags & states.READY:
        return READY
    if flags & states.DEAD:
        return DEAD_LETTERING
    return RETRYING if page.first_seq + slot in page.lane.deferred else UNACKED


@final
class Ids:
    """Some ids, and the pages that may hold their messages, so that no others need be read."""

    def __init__(self, store: Store, ids: Iterable[MessageId]) -> None:
        self.all = set(ids)
        self._seqs: dict[int, list[int]] = {}  # By lane, of those that are in their first places.
        self._displaced_in: set[int] = set()  # The ids of the queues that may have the others.
        for lane_id, seq, _ in sorted(self.all):
            lane = store.contents.lanes.get(lane_id)
            if lane is not None and lane.holds(seq):
                self._seqs.setdefault(lane_id, []).append(seq)
            else:
                self._displaced_in.add(lane_id // LANES_PER_QUEUE)

    def may_be_in(self, page: Page, *, is_delayed: bool) -> bool:
        """In a queue, only a message that has failed changes its place."""
        lane, end_seq = page.lane, page.first_seq + page.slots()
        seqs = self._seqs.get(lane.id, [])
        if bisect_left(seqs, page.first_seq) < bisect_left(seqs, end_seq):
            return True
        if lane.id // LANES_PER_QUEUE not in self._displaced_in:
            return False
        if is_delayed or not lane.failures:
            return is_delayed
        return any(seq in lane.failures for seq in range(page.first_seq, end_seq))


@final
class Selection:
    def __init__(
        self,
        wanted_states: Iterable[str] = (READY,),
        message_filter: MessageFilter | None = None,
        ids: Ids | None = None,
    ) -> None:
        self.states = set(wanted_states)
        self.filter = message_filter or MessageFilter()
        self.ids = ids
        self.wants_ready = READY in self.states
        self.wants_any_out = bool(self.states - {READY, DELAYED})

    def may_be_in(self, page: Page, *, is_delayed: bool = False) -> bool:
        """As far as can be told without reading the page."""
        if not is_delayed:
            has_ready = page.ready > 0 and self.wants_ready
            has_out = page.live > page.ready and self.wants_any_out
            if not (has_ready or has_out) or page.first_ms >= self.filter.until_ms:
                return False
        return self.ids is None or self.ids.may_be_in(page, is_delayed=is_delayed)

    def has(self, page: Page, slot: int, enqueued_ms: int, *, at_a_glance: bool = False) -> bool:
        """For a resident message that is in one of the states."""
        message, seq = page.message(slot), page.first_seq + slot
        if self.ids is not None and id_of(page.lane.id, seq, message) not in self.ids.all:
            return False
        is_in_span = self.filter.since_ms <= enqueued_ms < self.filter.until_ms
        return is_in_span and self.filter.matches_content(message, at_a_glance=at_a_glance)
