"""Everything that a store holds, as it stands in memory."""

from collections import deque
from collections.abc import Iterator
from typing import final

from leveret.storage.disks.disk import Disk
from leveret.storage.formats.journal import Journal
from leveret.storage.formats.message import Message, body_bytes
from leveret.storage.formats.packfile import read_pages
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.pack import Pack
from leveret.storage.lanes.page import Page
from leveret.storage.lanes.pager import Pager
from leveret.storage.sizes import Sizes


@final
class Contents:
    """Also a `journal.ReplayTarget`: its calls of that name change it without being recorded."""

    def __init__(self, pager: Pager, sizes: Sizes) -> None:
        self.definitions: dict[bytes, bytes] = {}
        self.lanes: dict[int, Lane] = {}
        self.packs: dict[int, Pack] = {}
        self.journal = Journal()
        self.pager = pager
        self._sizes = sizes
        self._recounted: dict[Page, int] = {}  # Each with how many messages it had left then.

    def lane(self, lane: int) -> Lane:
        if lane not in self.lanes:
            self.lanes[lane] = Lane(lane, self.journal, self.pager, self._sizes)
        return self.lanes[lane]

    def recount(self, disk: Disk) -> None:
        deque(self.recounting(disk), maxlen=0)

    def recounting(self, disk: Disk) -> Iterator[None]:
        """Work out what replay cannot know: the exact sizes left in pages that were on disk."""
        for page in self.pages_to_recount():
            assert page.pack is not None
            [messages] = read_pages(disk, [page.pack.extent(page)])
            self.recount_page(page, messages)
            yield
        self._recounted = {}
        self.forget_stale_failures()

    def pages_to_recount(self) -> list[Page]:
        touched = self.pager.touched
        self._recounted = {page: live for page, live in self._recounted.items() if page in touched}
        return [page for page in touched if page.live and self._recounted.get(page) != page.live]

    def recount_page(self, page: Page, messages: list[Message | None]) -> None:
        """Given what its pack holds for it. None of its messages may be out."""
        if page.live:
            page.lane.recount(page, body_bytes(messages, page.copy_states()))
            page.update_first_ms(messages)
            page.evict()
            self._recounted[page] = page.live

    def forget_stale_failures(self) -> None:
        for lane in self.lanes.values():
            if lane.failures or lane.deferred:
                lane.forget_stale_failures()

    def define(self, key: bytes, value: bytes) -> None:
        self.definitions[key] = value

    def undefine(self, key: bytes) -> None:
        self.definitions.pop(key, None)

    def append(self, lane: int, seq: int, message: Message) -> None:
        self.lane(lane).replay_append(seq, message)

    def settle(self, lane: int, seq: int, count: int) -> None:
        if lane in self.lanes:
            self.lanes[lane].replay_settle(seq, count)

    def count(self, lane: int, seq: int, failures: int) -> None:
        self.lane(lane).failures[seq] = failures

    def defer(self, lane: int, seq: int, due_ms: int) -> None:
        self.lane(lane).deferred[seq] = due_ms

    def drop(self, lane: int) -> None:
        if lane in self.lanes:
            self.lanes.pop(lane).clear()
