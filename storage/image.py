"""A copy of some of a live store's lanes as of one instant, and putting it into another store.

Unlike a snapshot it has transient messages too, and its way in is the log.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from leveret.storage.formats.message import Chunks, Message, decode_message
from leveret.storage.formats.packfile import Extent, read_pages
from leveret.storage.formats.states import DURABLE
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page
from leveret.storage.store import Store


class PageCopy(msgspec.Struct, tag=True, array_like=True):
    lane: int
    is_durable: bool
    logged_seq: int
    first_seq: int
    states: bytes
    messages: bytes
    """Those of the slots that are not settled."""


class LaneEnd(msgspec.Struct, tag=True, array_like=True):
    """It follows the lane's pages."""

    lane: int
    is_durable: bool
    logged_seq: int
    next_seq: int
    failures: dict[int, int]
    deferred: dict[int, int]


class _Pictured(NamedTuple):
    first_seq: int
    states: bytes
    source: list[Message | None] | Extent


class Image:
    """Make it between two operations, and `close` it in the end. `parts` waits for the disk."""

    def __init__(self, store: Store, lanes: list[Lane]) -> None:
        self._store = store
        self._packs = {page.pack for lane in lanes for page in lane.pages if page.pack is not None}
        for pack in self._packs:
            pack.pins += 1
        self._lanes = [([self._picture(page) for page in e.pages], _end_of(e)) for e in lanes]

    def parts(self) -> Iterator[PageCopy | LaneEnd]:
        while self._lanes:
            pages, end = self._lanes.pop()
            for first_seq, states, source in pages:
                messages = self._read(states, source)
                yield PageCopy(
                    end.lane, end.is_durable, end.logged_seq, first_seq, states, messages
                )
            yield end

    def close(self) -> None:
        while self._packs:
            self._store.maintenance.unpin(self._packs.pop())

    def _picture(self, page: Page) -> _Pictured:
        if page.pack is not None:
            return _Pictured(page.first_seq, page.copy_states(), page.pack.extent(page))
        self._store.pager.decode(page)
        return _Pictured(page.first_seq, page.copy_states(), page.messages.copy())

    def _read(self, states: bytes, source: list[Message | None] | Extent) -> bytes:
        messages = (
            read_pages(self._store.disk, [source])[0] if isinstance(source, Extent) else source
        )
        chunks = Chunks()
        for message, state in zip(messages, states, strict=False):
            if state:
                assert message is not None
                message.encode(chunks)
        return b"".join(chunks.take())


def _end_of(lane: Lane) -> LaneEnd:
    counters = lane.logged_seq, lane.next_seq, lane.failures.copy(), lane.deferred.copy()
    return LaneEnd(lane.id, lane.durable, *counters)


def put_part(store: Store, part: PageCopy | LaneEnd) -> Lane:
    """Every message is ready again, in its old place. Returns its lane."""
    lane = store.lane(part.lane, durable=part.is_durable)
    if isinstance(part, PageCopy):
        offset = 0
        for seq, state in enumerate(part.states, part.first_seq):
            if state:
                message = decode_message(part.messages, offset)
                offset += message.stored_bytes()
                if seq >= part.logged_seq > lane.logged_seq:
                    _use_up(lane, part.logged_seq - 1)
                lane.append_as(seq, message, state)
    else:
        _finish(lane, part)
    return lane


def _finish(lane: Lane, end: LaneEnd) -> None:
    if end.logged_seq > lane.logged_seq:
        _use_up(lane, end.logged_seq - 1)
    lane.skip_to(end.next_seq)
    for seq, failures in end.failures.items():
        if lane.holds(seq):
            page = lane.pages[lane.find(seq)]
            page.thaw()
            lane.set_failures(page, seq - page.first_seq, failures)
            if seq in end.deferred:
                lane.defer(page, seq - page.first_seq, end.deferred[seq])


def _use_up(lane: Lane, seq: int) -> None:
    """The log knows a lane's numbers only from its messages, and this one is used up."""
    lane.append_as(seq, Message(b"", b"", b"", 0), DURABLE)
    lane.settle_run(seq, 1)
