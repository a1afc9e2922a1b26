"""A queue's events: a lane of blocks, oldest first, and an index that is on disk too.

Blocks are indexed in *segments*. For each, the index has a checksum of every *term* in it: an id,
or a group of keys. Ids are spread over sixteen lanes by their checksum, so that a look-up reads a
sixteenth of the index, the segments that it names, and the blocks that are not yet indexed.
"""

from collections.abc import Callable
from functools import partial
from typing import Final, final

from librt.strings import BytesWriter, read_i64_le, write_i64_le, write_u32_le
from xxhash import xxh32_intdigest

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.history.events import (
    GROUP_BITS,
    STAMP_BITS,
    BlockReader,
    BlockWriter,
    group_term,
)
from leveret.broker.engine.history.reading import Steps, cursor_from, ends_of, note, walk
from leveret.storage.formats.message import FIXED_BYTES, Message
from leveret.storage.formats.states import SETTLED
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.lane import Lane
from leveret.storage.sizes import NEVER

FIRST_INDEX_LANE: Final = 1000
_BLOCK_LANE: Final = 1020
_GROUPS: Final = 16
"""The index's lane for groups comes after so many for ids."""
_BLOCK_BYTES: Final = 30 * 1024
_SEGMENT_BYTES: Final = 256 * 1024
_SPAN_BYTES: Final = 16  # An index entry starts with its segment's first block, and its end.
_FEW_TERMS: Final = 8


@final
class EventLog:
    def __init__(self, vhost: Scope, first_lane_id: int, *, stored: bool) -> None:
        self.lane = vhost.store.lane(first_lane_id + _BLOCK_LANE, durable=stored)
        self.last_stamp = 0
        self.segment_bytes = _SEGMENT_BYTES
        """Tests lower it."""
        self._store = vhost.store
        self._scheduler = vhost.scheduler
        self._first_index_id = first_lane_id + FIRST_INDEX_LANE
        self._block: BlockWriter | None = None
        self._indexed_seq = 0
        self._unindexed_bytes = 0

    def load(self) -> None:
        for block in ends_of(self._store, self.lane)[1:]:
            reader = BlockReader(block.body)
            while reader.advance():
                self.last_stamp = reader.stamp + reader.count() - 1
        for lane in self._index_lanes([_GROUPS]):
            for entry in ends_of(self._store, lane)[1:]:
                self._indexed_seq = min(int(read_i64_le(entry.body, 8)), self.lane.next_seq)
        unindexed = self.lane.pages[self.lane.find(self._indexed_seq) :]
        self._unindexed_bytes = sum([page.ready_bytes for page in unindexed])

    def size_bytes(self) -> int:
        return self.lane.ready_bytes + FIXED_BYTES * self.lane.ready

    def lanes(self) -> list[Lane]:
        return [self.lane, *self._index_lanes(list(range(_GROUPS + 1)))]

    # Writing.

    def block(self, stamp: int, count: int) -> BlockWriter:
        """For a record of so many events, from this stamp on."""
        self.last_stamp = stamp + count - 1
        block = self._block
        if block is None or len(block.buffer) > _BLOCK_BYTES:
            self.flush()
            block = self._block = BlockWriter(stamp)
        return block

    def flush(self) -> None:
        block, self._block = self._block, None
        if block is not None:
            block.end_run()
            written = note(block.buffer.getvalue(), block.first_stamp >> STAMP_BITS)
            self.lane.append(written, durable=self.lane.durable)
            self._unindexed_bytes += len(written.body)

    def needs_index(self) -> bool:
        return self._unindexed_bytes >= self.segment_bytes

    def index_segment(self) -> Steps:
        cursor, segment = LaneCursor(self.lane, self._indexed_seq), _Segment(self.segment_bytes)
        yield from walk(self._scheduler, cursor, segment.add)
        is_last = cursor.seq >= self.lane.next_seq or segment.size_bytes == 0
        self._unindexed_bytes = 0 if is_last else self._unindexed_bytes - segment.size_bytes
        self._scheduler.budget -= segment.size_bytes // costs.EVENT_BYTES_PER_UNIT
        if segment.size_bytes:  # An empty one has no time, and the index is trimmed by time.
            self._write_index(segment, cursor.seq)
        self._indexed_seq = cursor.seq

    def _write_index(self, segment: "_Segment", end_seq: int) -> None:
        for number, checksums in enumerate(segment.checksums):
            if len(checksums) or number == _GROUPS:
                entry = BytesWriter()
                write_i64_le(entry, self._indexed_seq)
                write_i64_le(entry, end_seq)
                entry.write(checksums.getvalue())
                lane = self._store.lane(self._first_index_id + number, durable=self.lane.durable)
                lane.append(note(entry.getvalue(), segment.time_ms), durable=lane.durable)

    # Forgetting, which reads no block.

    def first_page_end_ms(self) -> int:
        """No event in the oldest page is later."""
        pages = self.lane.pages
        if len(pages) > 1:
            return pages[1].first_ms
        return self.last_stamp >> STAMP_BITS if pages else NEVER

    def drop_page(self) -> None:
        self.lane.settle_run(self.lane.pages[0].first_seq, self.lane.pages[0].slots())

    def drop_oldest(self) -> int:
        """A block, or a whole page if that is on disk. Returns a time that none is later than."""
        page = self.lane.front()
        if page.is_resident() and page.live > 1:
            self.lane.settle_run(page.first_seq + page.cursor, 1)
            return page.message(self.lane.front().cursor).time_ms
        end_ms = self.first_page_end_ms()
        self.drop_page()
        return end_ms

    def trim_index(self) -> None:
        """Drop the pages that list only blocks that are gone."""
        oldest_ms = self.lane.pages[0].first_ms if self.lane.pages else NEVER
        for lane in self.lanes()[1:]:
            end_seq = cursor_from(lane, oldest_ms).seq if self.lane.pages else lane.next_seq
            if lane.pages and end_seq > lane.pages[0].first_seq:
                lane.settle_run(lane.pages[0].first_seq, end_seq - lane.pages[0].first_seq)

    def sweep_index(self, before_ms: int) -> Steps:
        """Drop each entry from before this time whose blocks are all gone, wherever it lies."""
        for lane in self.lanes()[1:]:
            yield from walk(
                self._scheduler, LaneCursor(lane), partial(self._sweep, lane, before_ms)
            )

    def _sweep(self, lane: Lane, before_ms: int, seq: int, entry: Message) -> bool:
        if entry.time_ms >= before_ms:
            return False
        blocks = LaneCursor(self.lane, int(read_i64_le(entry.body, 0)))
        blocks.end_seq = int(read_i64_le(entry.body, 8))
        while (page := blocks.page()) is not None:
            self._scheduler.budget -= costs.TASK
            if any(page.state(slot) != SETTLED for slot in blocks.leave(page)):
                return True
        lane.settle_run(seq, 1)
        return True

    # Reading. Each calls `visit` with one block after another, until it returns False.

    def read_from(self, stamp: int, visit: Callable[[bytes], bool]) -> Steps:
        def read(_seq: int, block: Message) -> bool:
            self._scheduler.budget -= len(block.body) // costs.EVENT_BYTES_PER_UNIT
            return visit(block.body)

        yield from walk(self._scheduler, cursor_from(self.lane, stamp >> STAMP_BITS), read)

    def read_matching(
        self, ids: list[bytes], keys: set[int], visit: Callable[[bytes], bool]
    ) -> Steps:
        """At least the blocks that mention any of these."""
        groups = list({group_term(key) for key in keys})
        terms, unindexed_seq = ids + groups, self._indexed_seq
        spans: dict[int, int] = {}  # The first block of each segment to read, and its end.
        is_wanted = True

        def read(_seq: int, block: Message) -> bool:
            nonlocal is_wanted
            self._scheduler.budget -= len(block.body) // costs.COPIED_BYTES_PER_UNIT
            if len(terms) > _FEW_TERMS or _has_any(block.body, terms):
                self._scheduler.budget -= len(block.body) // costs.EVENT_BYTES_PER_UNIT
                is_wanted = visit(block.body)
            return is_wanted

        for term in ids:
            yield from self._find_spans(xxh32_intdigest(term) % _GROUPS, [term], spans)
        if groups:
            yield from self._find_spans(_GROUPS, groups, spans)
        spans[unindexed_seq] = self.lane.next_seq
        for first_seq in sorted(spans):
            if is_wanted and first_seq <= unindexed_seq:
                cursor = LaneCursor(self.lane, first_seq)
                cursor.end_seq = spans[first_seq]
                yield from walk(self._scheduler, cursor, read)

    def _find_spans(self, number: int, terms: list[bytes], spans: dict[int, int]) -> Steps:
        checksums = [xxh32_intdigest(term).to_bytes(4, "little") for term in terms]

        def check(_seq: int, entry: Message) -> bool:
            self._scheduler.budget -= len(terms) * len(entry.body) // costs.COPIED_BYTES_PER_UNIT
            if _has_any(entry.body[_SPAN_BYTES:], checksums):
                spans[int(read_i64_le(entry.body, 0))] = int(read_i64_le(entry.body, 8))
            return True

        for lane in self._index_lanes([number]):
            yield from walk(self._scheduler, LaneCursor(lane), check)

    def _index_lanes(self, numbers: list[int]) -> list[Lane]:
        """Those that exist. A quiet queue never has any."""
        lanes = self._store.contents.lanes
        ids = [self._first_index_id + number for number in numbers]
        return [lanes[each] for each in ids if each in lanes]


@final
class _Segment:
    def __init__(self, limit_bytes: int) -> None:
        self.checksums = [BytesWriter() for _ in range(_GROUPS + 1)]
        self.size_bytes = 0
        self.time_ms = 0
        """That of its last block."""
        self._limit_bytes = limit_bytes
        self._groups: set[int] = set()

    def add(self, _seq: int, block: Message) -> bool:
        """Says whether it has room for more."""
        reader, group = BlockReader(block.body), -1
        terms: list[bytes] = []
        while reader.advance():
            reader.add_terms(terms)
            if reader.key >> GROUP_BITS != group:
                group = reader.key >> GROUP_BITS
                if group not in self._groups:
                    self._groups.add(group)
                    write_u32_le(self.checksums[_GROUPS], xxh32_intdigest(group_term(reader.key)))
        for term in terms:
            checksum: int = xxh32_intdigest(term)
            write_u32_le(self.checksums[checksum % _GROUPS], checksum)
        self.size_bytes += len(block.body)
        self.time_ms = block.time_ms
        return self.size_bytes < self._limit_bytes


def _has_any(data: bytes, terms: list[bytes]) -> bool:
    return any(term in data for term in terms)
