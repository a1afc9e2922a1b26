"""Which pages are in memory.

A resident page is either *unwritten*, and must stay until maintenance puts it in a pack, or
*cached*, and goes when the cache is full or nobody has wanted it for a while.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.storage.disks.disk import Disk, Worker
from leveret.storage.formats.message import Message
from leveret.storage.formats.packfile import Extent, read_pages
from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.storage.lanes.lane import Lane
    from leveret.storage.lanes.pack import Pack

READ_AHEAD_PAGES: Final = 16
_SLOT_BYTES: Final = 16


@final
class Pager:
    def __init__(self, disk: Disk, reader: Worker, cache_bytes: int) -> None:
        self.unwritten: dict[Page, None] = {}
        self.unwritten_bytes = 0
        self.cached_bytes = 0
        self.touched: dict[Page, None] = {}
        """Written pages that have lost some messages since."""
        self.emptied: list[Pack] = []
        """Packs that have lost their last page, until maintenance takes them."""
        self._disk = disk
        self._reader = reader
        self._cache_bytes = cache_bytes
        self._cached: dict[Page, int] = {}  # Oldest first, each with its size.
        self._stale: list[Page] = []
        self._cached_lanes: dict[Lane, int] = {}
        self._loading: dict[Page, list[Callable[[], None]]] = {}

    def hold(self, message: Message) -> None:
        """Account for a message that an unwritten page has taken."""
        self.unwritten_bytes += _SLOT_BYTES
        if message.holders == 0:
            self.unwritten_bytes += message.footprint_bytes()
        message.holders += 1

    def release(self, message: Message) -> None:
        self.unwritten_bytes -= _SLOT_BYTES
        message.holders -= 1
        if message.holders == 0:
            self.unwritten_bytes -= message.footprint_bytes()

    def forget(self, page: Page) -> None:
        """Let go of a page that has left its lane."""
        if page.pack is None:
            self._release_page(page)
        else:
            self._uncache(page)
            self._detach(page, page.pack)
        page.messages = []

    def place(self, page: Page, pack: Pack, index: int) -> None:
        """Note that a page is now written in `pack`, and keep it only if it is about to be read."""
        if page.pack is not None:
            self._detach(page, page.pack)
        else:
            self._release_page(page)
            if page.lane.is_about_to_read(page):
                self._cache(page)
            else:
                page.evict()
        pack.attach(page, index)

    def load(self, page: Page, loaded: Callable[[], None]) -> None:
        """Read an evicted page, with those after it if the cache has room, then call `loaded`."""
        if page not in self._loading:
            pages = self._with_following(page)
            for each in pages:
                self._loading[each] = []
            read = partial(read_pages, self._disk, [_extent(each) for each in pages])
            self._reader.submit(read, partial(self._loaded, pages))
        if loaded not in self._loading[page]:
            self._loading[page].append(loaded)

    def load_now(self, page: Page) -> None:
        """Make a page resident, waiting for the disk. Only for use before clients are served."""
        if not page.is_resident():
            self.shrink()
            page.fill(read_pages(self._disk, [_extent(page)])[0])
            self._cache(page)

    def is_loading(self) -> bool:
        return bool(self._loading)

    def shrink(self) -> None:
        """Evict down to the cache's size. Call it after those who waited have had their turn."""
        while self.cached_bytes > self._cache_bytes and len(self._cached) > 1:
            self._evict(next(iter(self._cached)))

    def sweep(self) -> None:
        """Evict the pages that were already cached at the last sweep."""
        for page in self._stale:
            if page in self._cached:
                self._evict(page)
        self._stale = list(self._cached)

    def _with_following(self, page: Page) -> list[Page]:
        # Loaded pages take more memory than disk, and every lane being read gets its share.
        room = self._cache_bytes // 8 // (1 + len(self._cached_lanes) + len(self._loading))
        pages = [page]
        index = page.lane.find(page.first_seq)
        for following in page.lane.pages[index + 1 : index + READ_AHEAD_PAGES]:
            if following.is_resident() or following in self._loading:
                break
            room -= _extent(following).size
            if room < 0:
                break
            pages.append(following)
        return pages

    def _loaded(self, pages: list[Page], contents: list[list[Message | None]]) -> None:
        for page, messages in zip(pages, contents, strict=True):
            if page.live:
                page.fill(messages)
                self._cache(page)
        for page in pages:
            for loaded in self._loading.pop(page):
                loaded()

    def _cache(self, page: Page) -> None:
        size = _SLOT_BYTES * len(page.messages)
        for message in page.messages:
            if message is not None:
                size += message.footprint_bytes()
        self._cached[page] = size
        self.cached_bytes += size
        self._cached_lanes[page.lane] = self._cached_lanes.get(page.lane, 0) + 1

    def _uncache(self, page: Page) -> None:
        if page in self._cached:
            self.cached_bytes -= self._cached.pop(page)
            self._cached_lanes[page.lane] -= 1
            if self._cached_lanes[page.lane] == 0:
                del self._cached_lanes[page.lane]

    def _evict(self, page: Page) -> None:
        self._uncache(page)
        page.evict()

    def _release_page(self, page: Page) -> None:
        del self.unwritten[page]
        for message in page.messages:
            if message is not None:
                self.release(message)

    def _detach(self, page: Page, pack: Pack) -> None:
        self.touched.pop(page, None)
        pack.detach(page)
        if pack.live_pages == 0:
            self.emptied.append(pack)


def _extent(page: Page) -> Extent:
    assert page.pack is not None
    return page.pack.extent(page)
