"""Which messages have left a queue, and when: what a rewind chooses by, and retention goes by.

One record lists those that left in one turn, as runs of keys. It also has what their bodies take,
and a running total of that, so that a start need read only the first record and the last.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Final, final

from librt.strings import BytesWriter, read_i64_le, write_i64_le, write_u32_le

from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.history.masks import MASK_BYTES, offsets_in
from leveret.broker.engine.history.reading import Steps, cursor_from, ends_of, note, walk
from leveret.storage.formats.message import Message
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

DEPARTURE_LANE: Final = 1021
MESSAGE_BYTES: Final = 100
"""What a message is taken to need beside its body, as its properties may be on disk."""

_HEAD: Final = struct.Struct("<qqq")  # bytes, messages, bytes of all stored records before it
_RUN: Final = struct.Struct("<qI")  # first key, count. A count of zero is followed by a mask.
_MOST_MESSAGES: Final = 4096
"""In one record, which is dropped in one step."""


@final
class _Draft:
    def __init__(self, time_ms: int) -> None:
        self.time_ms = time_ms
        self.size_bytes = 0
        self.count = 0
        self.runs = BytesWriter()
        self._first_key = 0
        self._end_key = 0

    def add(self, key: int, count: int, size_bytes: int, mask: bytes) -> None:
        if mask:
            self.end_run()
            self.runs.write(_RUN.pack(key, 0) + mask)
        else:
            if key != self._end_key:
                self.end_run()
                self._first_key = key
            self._end_key = key + count
        self.count += count
        self.size_bytes += size_bytes

    def end_run(self) -> None:
        if self._end_key != self._first_key:
            write_i64_le(self.runs, self._first_key)
            write_u32_le(self.runs, self._end_key - self._first_key)
            self._first_key = self._end_key


@final
class Departures:
    def __init__(self, vhost: Scope, first_lane_id: int, *, stored: bool) -> None:
        self.lane = vhost.store.lane(first_lane_id + DEPARTURE_LANE, durable=stored)
        self.size_bytes = 0
        """Of the messages that it lists."""
        self.oldest_ms: int = NEVER
        """None of them left earlier."""
        self._store = vhost.store
        self._scheduler = vhost.scheduler
        self._stored: _Draft | None = None
        self._transient: _Draft | None = None
        self._stored_bytes = 0
        self._dropped = 0  # Of the oldest record's messages. A restart drops them again.

    def load(self) -> None:
        if ends := ends_of(self._store, self.lane):
            size_bytes, _, before_bytes = _HEAD.unpack_from(ends[1].body)
            self._stored_bytes = before_bytes + size_bytes
            self.size_bytes = self._stored_bytes - _HEAD.unpack_from(ends[0].body)[2]
            self.oldest_ms = ends[0].time_ms

    def load_runs(self) -> list[tuple[int, int]]:
        """All of them, waiting for the disk. Only for use before clients are served."""
        runs: list[tuple[int, int]] = []
        for page in self.lane.pages:
            self._store.pager.load_now(page)
            runs += [
                run for record in page.messages if record is not None for run in runs_of(record)
            ]
        return runs

    def add(self, key: int, count: int, body_bytes: int, mask: bytes, *, durable: bool) -> None:
        """So many keys from this one on, or else those in the mask."""
        draft = self._stored if durable else self._transient
        if draft is None or draft.count >= _MOST_MESSAGES:
            self._write(draft, durable=durable)
            draft = _Draft(self._scheduler.now_ms)
            if durable:
                self._stored = draft
            else:
                self._transient = draft
        draft.add(key, count, body_bytes + count * MESSAGE_BYTES, mask)

    def flush(self) -> None:
        self._write(self._stored, durable=True)
        self._write(self._transient, durable=False)
        self._stored = self._transient = None

    def oldest_page(self) -> Page:
        """There must be a record. Once the page is resident, `oldest_ms` is exact."""
        page = self.lane.front()
        if page.is_resident():
            self.oldest_ms = page.message(page.cursor).time_ms
        return page

    def drop_oldest(self, wanted_bytes: int, drop: Callable[[int, int], None]) -> None:
        """Forget the oldest record, which must be resident, or enough of its first messages."""
        page = self.lane.front()
        record = page.message(page.cursor)
        size_bytes, count = int(read_i64_le(record.body, 0)), int(read_i64_le(record.body, 8))
        wanted = min(wanted_bytes, size_bytes) * count // size_bytes + 1
        start, end, passed = self._dropped, min(count, self._dropped + wanted), 0
        for key, length in runs_of(record):
            first, last = max(start - passed, 0), min(end - passed, length)
            if first < last:
                drop(key + first, last - first)
            passed += length
        self.size_bytes -= size_bytes * end // count - size_bytes * start // count
        self._dropped = end % count
        if end == count:
            self.lane.settle_run(page.first_seq + page.cursor, 1)
        if not self.lane.ready:
            self.size_bytes, self.oldest_ms = 0, NEVER

    def clear(self) -> None:
        self._stored = self._transient = None
        self.lane.purge()
        self.size_bytes, self.oldest_ms, self._dropped = 0, NEVER, 0

    def read(self, since_ms: int, until_ms: int, visit: Callable[[int, int], None]) -> Steps:
        """Call `visit` with each run that left in this span: its first key, and its length."""

        def read_record(_seq: int, record: Message) -> bool:
            if since_ms <= record.time_ms < until_ms:
                for key, length in runs_of(record):
                    self._scheduler.budget -= 1
                    visit(key, length)
            return record.time_ms < until_ms

        yield from walk(self._scheduler, cursor_from(self.lane, since_ms), read_record)

    def _write(self, draft: _Draft | None, *, durable: bool) -> None:
        if draft is not None:
            draft.end_run()
            head = _HEAD.pack(draft.size_bytes, draft.count, self._stored_bytes)
            self.lane.append(note(head + draft.runs.getvalue(), draft.time_ms), durable=durable)
            self._stored_bytes += draft.size_bytes if durable else 0
            self.size_bytes += draft.size_bytes
            self.oldest_ms = min(self.oldest_ms, draft.time_ms)


def runs_of(record: Message) -> Iterator[tuple[int, int]]:
    body, start = record.body, _HEAD.size
    while start < len(body):
        key, count = _RUN.unpack_from(body, start)
        start += _RUN.size
        if count:
            yield key, count
        else:
            for offset in offsets_in(body[start : start + MASK_BYTES]):
                yield key + offset, 1
            start += MASK_BYTES
