"""Which pages are in memory.

A page that holds messages is either *unwritten*, and must stay until maintenance puts it in a pack,
or *cached*, and goes when the cache is full or nobody has wanted it for a while. Reads wait their
turn, so that those under way take no more than half the cache.

An unwritten page that nobody expects to read can be *retired*, and is then flushed early. One that
began as a `Draft` is *encoded*: it has a block in place of its messages, until any use decodes it.
"""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from leveret.storage.disks.disk import Disk, Worker
from leveret.storage.formats.blocks import EncodedPage
from leveret.storage.formats.message import Message
from leveret.storage.formats.packfile import Extent, read_pages
from leveret.storage.lanes.draft import Draft
from leveret.storage.lanes.page import SLOT_BYTES, Page
from leveret.storage.sizes import Sizes

if TYPE_CHECKING:
    from leveret.storage.lanes.lane import Lane
    from leveret.storage.lanes.pack import Pack

READ_AHEAD_PAGES: Final = 16

# What the objects take, as measured.
_MESSAGE_BYTES: Final = 200
_WRITTEN_PAGE_BYTES: Final = 250
_UNWRITTEN_PAGE_BYTES: Final = 400
_FAILURE_BYTES: Final = 100

_YOUNG_PAGES: Final = 1024


@final
class _Load:
    def __init__(self) -> None:
        self.waiters: list[Callable[[], None]] = []
        self.is_whole = False
        self.is_alone = False


@final
class Pager:
    def __init__(self, disk: Disk, reader: Worker, sizes: Sizes) -> None:
        self.unwritten: dict[Page, None] = {}
        self.unwritten_bytes: i64 = 0
        self.retired: dict[Page, int] = {}
        """Some of the unwritten, each with its size when it was retired."""
        self.retired_bytes = 0
        self.backlog_bytes = 0
        """The part of that which is in queues' backlogs, and is flushed sooner."""
        self.encoded: dict[Page, EncodedPage] = {}
        """Some of the retired, which are not resident."""
        self.drafts: dict[Page, Draft] = {}
        """The other unwritten pages that are not resident."""
        self.cached_bytes = 0
        self.failure_count = 0
        self.written_pages = 0
        self.moved_by = 0
        """As for a pack, but of any page."""
        self.touched: dict[Page, None] = {}
        """Written pages that have lost some messages since."""
        self.emptied: list[Pack] = []
        """Packs that have lost their last page, until maintenance takes them."""
        self.discarded: list[list[Page]] = []
        """Pages that have left their lanes, and are yet to be forgotten. No flush may see them."""
        self.is_memory_low = False
        """Set by the owner, to keep the cache small."""
        self.may_read: Callable[[int], bool] = _always
        """Its owner's say on whether this many more bytes may come into memory."""
        self._backlog: set[Page] = set()
        self._discard_pages = sizes.discard_pages
        self._disk = disk
        self._reader = reader
        self._cache_bytes = sizes.cache_bytes
        self._cache_growth_bytes = sizes.cache_growth_bytes
        self._lane_bytes = 2 * sizes.page_bytes
        self._cached: dict[Page, int] = {}  # Oldest first, each with its size.
        self._stale: list[Page] = []
        self._cached_lanes: dict[Lane, int] = {}
        self._loads: dict[Page, _Load] = {}
        self._unstarted: deque[Page] = deque()
        self._refused: deque[Page] = deque()  # Those that `may_read` had no room for.
        self._reading_bytes = 0
        self._young_pages = 0

    def memory_bytes(self) -> int:
        pages = len(self.unwritten) * _UNWRITTEN_PAGE_BYTES + self.index_bytes()
        return (
            pages + self.unwritten_bytes + self.read_bytes() + self.failure_count * _FAILURE_BYTES
        )

    def index_bytes(self) -> int:
        """What the pages on disk take, which only settling their messages gives back."""
        return self.written_pages * _WRITTEN_PAGE_BYTES

    def read_bytes(self) -> int:
        return self.cached_bytes + self._reading_bytes

    def add(self, page: Page) -> None:
        """The garbage collector counts a page as three objects, but must walk all its slots."""
        self.unwritten[page] = None
        self._young_pages = (self._young_pages + 1) % _YOUNG_PAGES
        if self._young_pages == 0 and gc.isenabled():
            gc.collect(1)

    def hold(self, message: Message) -> None:
        """Account for a message that an unwritten page has taken."""
        self.unwritten_bytes += SLOT_BYTES
        if message.holders == 0:
            self.unwritten_bytes += message.footprint_bytes()
        message.holders += 1

    def release(self, message: Message) -> None:
        self.unwritten_bytes -= SLOT_BYTES
        message.holders -= 1
        if message.holders == 0:
            self.unwritten_bytes -= message.footprint_bytes()

    def retire(self, page: Page) -> None:
        """For a sealed page. It does nothing while another shares a message, to store that once."""
        if page.pack is None and page.is_resident() and page not in self.retired:
            for message in reversed(page.messages):
                if message is not None and message.holders > 1:
                    return
            self._retire(page, page.footprint_bytes())

    def retire_backlog(self, page: Page) -> None:
        self.retire(page)
        if page in self.retired and page not in self._backlog:
            self._backlog.add(page)
            self.backlog_bytes += self.retired[page]

    def begin_draft(self, page: Page, last: Draft | None) -> Draft:
        """For a new page, given its lane's last."""
        draft = self.drafts[page] = Draft(page)
        page.drop_messages()
        if last is not None and last.is_open and last.page.live:
            self._close(last, draft)
            self.unwritten_bytes += draft.counted_bytes
        return draft

    def block_of(self, page: Page) -> EncodedPage | None:
        """If it is encoded. It then takes no more messages."""
        if page in self.drafts:
            self._close(self.drafts[page], None)
        return self.encoded.get(page)

    def decode(self, page: Page) -> bool:
        """Make a page resident if it is encoded, and say whether it was."""
        encoded = self.block_of(page)
        if encoded is None:
            return False
        self.unwritten_bytes -= len(self.encoded.pop(page).block)
        page.fill(encoded.decode(page.slots()))
        for message in page.messages:
            if message is not None:
                self.hold(message)
        return True

    def forget(self, page: Page) -> None:
        """Let go of a page that has left its lane."""
        if page.pack is None:
            self._release_page(page)
        else:
            self._uncache(page)
            self._detach(page, page.pack)
        page.drop_messages()

    def discard(self, pages: list[Page]) -> None:
        """Like `forget`, but of very many it leaves most to `forget_discarded`."""
        if pages:
            self.discarded.append(pages)
            self.forget_discarded()

    def forget_discarded(self) -> None:
        if self.discarded:
            pages = self.discarded[-1]
            for _ in range(min(len(pages), self._discard_pages)):
                self.forget(pages.pop())
            if not pages:
                self.discarded.pop()

    def place(self, page: Page, pack: Pack, index: int) -> None:
        """Note that a page is now written in `pack`, and keep it only if it is about to be read."""
        if page.pack is not None:
            self._detach(page, page.pack)
        else:
            self._release_page(page)
            if page.lane.is_about_to_read(page) and self.cached_bytes < self._capacity_bytes():
                self._cache(page)
            else:
                page.evict()
        self.attach(page, pack, index)

    def attach(self, page: Page, pack: Pack, index: int) -> None:
        pack.attach(page, index)
        self.written_pages += 1

    def load(self, page: Page, loaded: Callable[[], None], *, is_alone: bool = False) -> None:
        """Make a page resident, then call `loaded`. Unless it `is_alone`, read ahead too."""
        if self.decode(page):
            loaded()
        else:
            self._ask(page, loaded, is_alone=is_alone).is_whole = True

    def load_front(self, page: Page, loaded: Callable[[], None]) -> None:
        """Like `load`, for whoever needs only its first ready message. It may not be retired."""
        self._ask(page, loaded)

    def load_now(self, page: Page) -> None:
        """Make a page resident, waiting for the disk. Only for use before clients are served."""
        if not page.is_resident() and not self.decode(page):
            self.shrink()
            page.fill(read_pages(self._disk, [_extent(page)])[0])
            self._cache(page)

    def is_loading(self) -> bool:
        return bool(self._loads)

    def is_short_of_memory(self) -> bool:
        return bool(self._refused)

    def shrink(self) -> None:
        """Evict down to the cache's size. Call it after those who waited have had their turn."""
        while len(self._cached) > 1 and self.cached_bytes > self._capacity_bytes():
            self._evict(next(iter(self._cached)))
        if self._refused and len(self._cached) == 1 and not next(iter(self._cached)).ready:
            self._evict(next(iter(self._cached)))
        if self._refused and self.may_read(_loaded_bytes(self._refused[0])):
            self._unstarted += self._refused
            self._refused.clear()
        if self._unstarted:
            self._start_reads()

    def sweep(self) -> None:
        """Evict the pages that were already cached at the last sweep."""
        for page in self._stale:
            if page in self._cached:
                self._evict(page)
        self._stale = list(self._cached)

    def _capacity_bytes(self) -> int:
        if self.is_memory_low:
            return self._cache_bytes // 2
        growth = min(self._cache_growth_bytes, self._lane_bytes * len(self._cached_lanes))
        return self._cache_bytes + growth

    def _ask(self, page: Page, loaded: Callable[[], None], *, is_alone: bool = False) -> _Load:
        load = self._loads.get(page)
        if load is None:
            load = self._loads[page] = _Load()
            load.is_alone = is_alone
            self._unstarted.append(page)
            if len(self._unstarted) == 1:
                self._start_reads()
        if loaded not in load.waiters:
            load.waiters.append(loaded)
        return load

    def _start_reads(self) -> None:
        while self._unstarted:
            page = self._unstarted[0]
            size = _loaded_bytes(page)
            if self._reading_bytes and self._reading_bytes + size > self._cache_bytes // 2:
                return
            self._unstarted.popleft()
            if not self.may_read(size):
                self._refused.append(page)
                continue
            pages = self._with_following(page) if page.live else []
            size = sum([_loaded_bytes(each) for each in pages])
            self._reading_bytes += size
            read = partial(read_pages, self._disk, [_extent(each) for each in pages])
            self._reader.submit(read, partial(self._loaded, pages or [page], size))

    def _with_following(self, page: Page) -> list[Page]:
        room = self._cache_bytes // 4 // (len(self._cached_lanes) + len(self._loads))
        pages = [page]
        if self._loads[page].is_alone:
            return pages
        index = page.lane.find(page.first_seq)
        for following in page.lane.pages[index + 1 : index + READ_AHEAD_PAGES]:
            room -= _loaded_bytes(following)
            is_in_memory = following.is_resident() or following.pack is None
            if is_in_memory or following in self._loads or room < 0:
                break
            self._loads[following] = _Load()
            pages.append(following)
        return pages

    def _loaded(self, pages: list[Page], size: int, contents: list[list[Message | None]]) -> None:
        self._reading_bytes -= size
        # Every lane that is being read gets its share, or each would evict another's next message.
        share = self._capacity_bytes() * 3 // 4 // (len(self._cached_lanes) + len(self._loads))
        for page, messages in zip(pages, contents, strict=False):
            if page.live:
                page.fill(messages)
                if not self._loads[page].is_whole and page is pages[0]:
                    page.keep_front(max(1, share - SLOT_BYTES * len(messages)))
                self._cache(page)
        for load in [self._loads.pop(page) for page in pages]:
            for loaded in load.waiters:
                loaded()

    def _cache(self, page: Page) -> None:
        self._uncache(page)
        size = self._cached[page] = page.footprint_bytes()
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
        if not page.is_resident() and self.block_of(page) is not None:
            self.unwritten_bytes -= len(self.encoded.pop(page).block)
        if self.retired_bytes:
            size = self.retired.pop(page, 0)
            self.retired_bytes -= size
            if page in self._backlog:
                self._backlog.remove(page)
                self.backlog_bytes -= size
        for message in page.messages:
            if message is not None:
                self.release(message)

    def _retire(self, page: Page, size: int) -> None:
        self.retired[page] = size
        self.retired_bytes += size

    def _close(self, draft: Draft, heir: Draft | None) -> None:
        page = draft.page
        del self.drafts[page]
        encoded = self.encoded[page] = draft.close(heir)
        self.unwritten_bytes += len(encoded.block) - draft.counted_bytes
        page.freeze(page.copy_states())
        self._retire(page, len(encoded.block))

    def _detach(self, page: Page, pack: Pack) -> None:
        self.touched.pop(page, None)
        pack.detach(page)
        self.written_pages -= 1
        if pack.live_pages == 0:
            self.emptied.append(pack)


def _always(size_bytes: int) -> bool:
    return True


def _extent(page: Page) -> Extent:
    assert page.pack is not None
    return page.pack.extent(page)


def _loaded_bytes(page: Page) -> int:
    return 0 if page.pack is None else page.pack.stored_bytes(page) + page.slots() * _MESSAGE_BYTES
