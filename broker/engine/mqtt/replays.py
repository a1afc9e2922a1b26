"""Copying retained messages into a session's queue, for the subscriptions that it has just made.

A filter is first matched against the whole index. What it found is then read in the order in which
it lies on disk, and only as fast as the client takes it. A message that is replaced meanwhile is
left out, since the subscription is in effect and gets its successor. A persistent session
stores the filters that are unfinished, and a restart begins those again.
"""

from __future__ import annotations

from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import RETAINED_REPLAY, make_key
from leveret.broker.engine.messages import derive
from leveret.broker.engine.mqtt.retained import Reader, Retained, has_expired
from leveret.broker.engine.mqtt.topic_index import Search
from leveret.broker.engine.queues.base import publish_to
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.content.strings import to_text
from leveret.storage.formats.message import NO_TTL, Message
from leveret.storage.formats.states import READY
from leveret.storage.lanes.lane import Lane

_GROUP_SEQS: Final = 256
_GROUP_BYTES: Final = 200
_BURST_BYTES: Final = 256 * 1024


@final
class Replays(Reader):
    def __init__(self, retained: Retained, queue: Queue, session_id: int) -> None:
        super().__init__(queue.scheduler)
        self._session_id = session_id
        self._retained = retained
        self._queue = queue
        self._filters: dict[bytes, None] = {}  # The first is under way, if any is.
        self._search: Search | None = None
        self._end_seq = 0
        self._found: dict[int, int] = {}  # A bit for each number, in groups. The last goes first.
        self._counted_bytes = 0
        self._burst_bytes = 0
        self._last: tuple[Lane, int] | None = None  # Where the last copy was put.

    def describe(self) -> str:
        return f"the retained messages for {self._queue.describe()}"

    def add(self, topic_filter: bytes) -> None:
        self.cancel(topic_filter)
        self._filters[topic_filter] = None
        self.run_now()
        if topic_filter in self._filters:
            self.resume(topic_filter)

    def resume(self, topic_filter: bytes) -> None:
        self._filters[topic_filter] = None
        if self._queue.stored:
            entry = {"session": self._session_id, "filter": topic_filter}
            self._queue.vhost.catalog.save(replay_key(self._session_id, topic_filter), entry)
        self.wake()

    def cancel(self, topic_filter: bytes) -> None:
        if self._search is not None and topic_filter == next(iter(self._filters)):
            self._finish()
            self.wake()
        self._forget(topic_filter)

    def stop(self) -> None:
        if self._search is not None:
            self._finish()
        for topic_filter in list(self._filters):
            self._forget(topic_filter)

    def may_move(self) -> bool:
        return self._search is None or self._search.is_done

    def note_move(self, old_seq: int, new_seq: int) -> None:
        if self._found.get(old_seq // _GROUP_SEQS, 0) >> old_seq % _GROUP_SEQS & 1:
            self._note(new_seq)

    def run(self) -> None:
        while self._filters and self.scheduler.budget > 0 and not self._queue.deleted:
            if self._search is None:
                self._search = Search(next(iter(self._filters)))
                self._end_seq = self._retained.bodies.next_seq
                self._retained.readers[self] = None
            if not self._search.is_done:
                self._search_on(self._search)
            elif not self._found:
                self._finish()
            elif self._must_wait() or not self._copy_next():
                break
        self._count()

    def _search_on(self, search: Search) -> None:
        search.compared = 0
        for seq in self._retained.index.step(search):
            if seq < self._end_seq:
                self._note(seq)
        self.scheduler.budget -= costs.RETAINED + search.compared
        if search.is_done:
            self._found = {group: self._found[group] for group in sorted(self._found, reverse=True)}

    def _note(self, seq: int) -> None:
        group = seq // _GROUP_SEQS
        self._found[group] = self._found.get(group, 0) | 1 << seq % _GROUP_SEQS

    def _must_wait(self) -> bool:
        if self._last is not None and self._burst_bytes > _BURST_BYTES:
            if self._last[0].state(self._last[1]) & READY:
                self._queue.after_next_run(self.wake)
                return True
            self._burst_bytes = 0
        return self.scheduler.must_wait_for_disk(self)

    def _copy_next(self) -> bool:
        """False if it must first be read, or find room."""
        lane, (group, bits) = self._retained.bodies, self._found.popitem()
        lowest = bits & -bits
        seq = group * _GROUP_SEQS + lowest.bit_length() - 1
        self.scheduler.budget -= costs.MOVED_MESSAGE
        if lane.holds(seq):
            page = lane.pages[lane.find(seq)]
            if not page.is_resident():
                is_alone = group + 1 not in self._found
                self._found[group] = bits
                self._queue.vhost.store.pager.load(page, self.wake, is_alone=is_alone)
                return False
            message = page.message(seq - page.first_seq)
            if self._would_crowd(message):
                self._found[group] = bits
                self._queue.after_next_run(self.wake)
                return False
            self._copy(message)
        if bits != lowest:
            self._found[group] = bits ^ lowest
        return True

    def _would_crowd(self, message: Message) -> bool:
        """Half of a length limit is left for live messages, which could not wait."""
        count, size_bytes = self._queue.ready_count(), self._queue.ready_bytes() + len(message.body)
        return count > 0 and self._queue.options.is_exceeded_by(2 * (count + 1), 2 * size_bytes)

    def _copy(self, message: Message) -> None:
        queue, now_ms = self._queue, self.scheduler.now_ms
        if has_expired(message, now_ms):
            return
        copy = derive.retimed(message, now_ms)
        if message.ttl_ms != NO_TTL:
            copy.ttl_ms -= max(0, now_ms - message.time_ms)
        publish_to(queue, copy, deduplicate=False)
        lane = queue.lane(queue.options.rank(copy))
        self._last = lane, lane.next_seq - 1
        self._burst_bytes += copy.footprint_bytes()
        self.scheduler.budget -= len(copy.body) // costs.COPIED_BYTES_PER_UNIT

    def _finish(self) -> None:
        self._forget(next(iter(self._filters)))
        del self._retained.readers[self]
        self._search, self._found = None, {}
        self._count()

    def _forget(self, topic_filter: bytes) -> None:
        self._filters.pop(topic_filter, None)
        self._queue.vhost.catalog.forget(replay_key(self._session_id, topic_filter))

    def _count(self) -> None:
        size_bytes = _GROUP_BYTES * len(self._found)
        self._queue.vhost.memory.input_bytes += size_bytes - self._counted_bytes
        self._counted_bytes = size_bytes


def replay_key(session_id: int, topic_filter: bytes) -> bytes:
    return make_key(RETAINED_REPLAY, str(session_id), to_text(topic_filter))
