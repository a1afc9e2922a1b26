"""One flush: moving pages into new packs, and writing the checkpoint that lists them.

It is made on the event loop, between two operations, and there takes a picture of the store. A
worker writes the picture while the store moves on. Back on the loop, `apply` tells the pages that
are still alive where they now lie. Until then, and if the write fails, nothing has changed.
"""

from collections.abc import Iterator
from typing import Final

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.formats.blocks import EncodedPage
from leveret.storage.formats.checkpoint import (
    Checkpoint,
    LaneState,
    PackState,
    lane_states,
    write_checkpoint,
)
from leveret.storage.formats.packfile import Entry, Image, write_pack
from leveret.storage.formats.states import RECOVERED, SETTLED, after_restart
from leveret.storage.lanes.contents import Contents
from leveret.storage.lanes.pack import Pack
from leveret.storage.lanes.page import Page

_SLICE_SLOTS: Final = 32768
_PAGE_SLOTS: Final = 32
"""Placing a page takes as long as this many more slots would."""


def _is_durable(page: Page, states: bytes) -> bool:
    return page.lane.durable and RECOVERED in after_restart(states)


class _NewPack:
    def __init__(self, kind: str, number: int) -> None:
        self.kind = kind
        self.number = number
        self.name = files.numbered(kind, number)
        self.pages: list[Page] = []
        self.images: list[Image] = []
        self.pack: Pack | None = None
        self.entries: list[Entry] = []

    def add(self, page: Page, states: bytes, encoded: EncodedPage | None) -> None:
        page.lane.seal(page)
        if page.is_resident():
            page.update_first_ms(page.messages)
        source = (encoded or page.messages.copy()) if page.pack is None else page.pack.extent(page)
        self.pages.append(page)
        self.images.append(
            Image(page.lane.id, page.first_seq, states, page.first_ms, page.min_ttl_ms, source)
        )

    def write(self, disk: Disk) -> None:
        self.entries = write_pack(disk, self.name, self.images, sync=self.kind == files.PACK)
        self.pack = Pack(self.kind, self.number, disk.size(self.name), self.entries)

    def apply(self, contents: Contents) -> Iterator[int]:
        """Yields the work that each page was."""
        pack, pager = self.pack, contents.pager
        assert pack is not None
        contents.packs[self.number] = pack
        pack.live_pages += 1  # So that it is not taken for empty half-way.
        self.images.reverse()  # Each is let go in its turn, as freeing its messages takes time.
        for index, page in enumerate(self.pages):
            states = self.images.pop().states
            pack.moved_by = pager.moved_by  # The page may have lost some meanwhile.
            if page.live:
                pager.place(page, pack, index)
                if page.live != len(states) - states.count(SETTLED):
                    pager.touched[page] = None
                elif page.copy_states().count(RECOVERED) == page.live:
                    # Replay only guesses the size of what it settles in a page that is on disk.
                    page.lane.recount(page, self.entries[index].body_bytes)
            yield _PAGE_SLOTS + len(states)
        pack.live_pages -= 1
        if pack.live_pages == 0:
            pager.emptied.append(pack)


class _LanePicture:
    """The least that a checkpoint must take on the event loop, as there may be very many lanes."""

    def __init__(self, contents: Contents) -> None:
        self.ids = list(contents.lanes)
        self.next_seqs: list[int] = []
        self.with_failures: dict[int, LaneState] = {}
        for lane in contents.lanes.values():
            seq = lane.logged_seq if lane.durable else 0
            self.next_seqs.append(seq)
            if seq and lane.failures:
                state = LaneState(seq, lane.failures.copy(), lane.deferred.copy())
                self.with_failures[lane.id] = state


class Flush:
    def __init__(self, contents: Contents, pages: list[Page], number: int, *, spill: bool) -> None:
        """Durable pages go to a pack with this number. With `spill`, others go to the next."""
        self._checkpoint: Checkpoint | None = None
        self._lanes: _LanePicture | None = None  # Until `_checkpoint` has them.
        self._contents = contents
        durable, transient = _NewPack(files.PACK, number), _NewPack(files.SPILL, number + 1)
        for page in sorted(pages, key=_place_in_lane):
            states = page.copy_states()
            if _is_durable(page, states):
                durable.add(page, states, contents.pager.block_of(page))
            elif spill or page.pack is not None:
                transient.add(page, states, contents.pager.block_of(page))
        self._packs = [pack for pack in (durable, transient) if pack.pages]

    @property
    def checkpoint(self) -> Checkpoint | None:
        """Its lanes are filled in at the first use, which is usually the worker's."""
        lanes, self._lanes = self._lanes, None
        if self._checkpoint is not None and lanes is not None:
            self._checkpoint.lanes = lane_states(lanes.ids, lanes.next_seqs, lanes.with_failures)
        return self._checkpoint

    def names(self) -> list[str]:
        return [pack.name for pack in self._packs]

    def add_checkpoint(self, salt: int, position: int, epoch: int, vacated: list[Pack]) -> None:
        """The flush must take every unwritten durable page, and every page of `vacated`."""
        contents = self._contents
        assert not contents.pager.discarded, "their messages would come back"
        packs = {
            pack.number: PackState(bytes(pack.alive), {})
            for pack in contents.packs.values()
            if pack.durable and pack.live_pages and pack not in vacated
        }
        for page in contents.pager.touched:
            if page.pack is not None and page.pack.number in packs:
                packs[page.pack.number].touched[page.index] = after_restart(page.copy_states())
        packs |= self._listed_packs()
        definitions = contents.definitions.copy()
        self._checkpoint = Checkpoint(salt, position, epoch, definitions, {}, packs)
        self._lanes = _LanePicture(contents)

    def amend_checkpoint(self, last: Checkpoint, vacated: list[Pack]) -> None:
        """The flush must take every page of `vacated`, which `last` lists, and no other."""
        position = self._contents.journal.position()
        self._checkpoint = last.without([pack.number for pack in vacated], position)
        self._checkpoint.packs |= self._listed_packs()

    def _listed_packs(self) -> dict[int, PackState]:
        durable = [pack for pack in self._packs if pack.kind == files.PACK]
        return {pack.number: PackState(b"\x01" * len(pack.pages), {}) for pack in durable}

    def write(self, disk: Disk) -> None:
        try:
            for pack in self._packs:
                pack.write(disk)
            if self.checkpoint is not None:
                disk.sync_names()  # The packs must exist before a checkpoint that lists them.
                write_checkpoint(disk, self.checkpoint)
        except OSError:
            for pack in self._packs:
                disk.remove(pack.name)
            raise

    def apply(self) -> Iterator[None]:
        """Yields after each slice, when the store may be used."""
        slots = 0
        for pack in self._packs:
            for more in pack.apply(self._contents):
                slots += more
                if slots >= _SLICE_SLOTS:
                    slots = 0
                    yield


def _place_in_lane(page: Page) -> tuple[int, int]:
    return page.lane.id, page.first_seq
