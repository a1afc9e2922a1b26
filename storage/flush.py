"""One flush: moving pages into new packs, and writing the checkpoint that lists them.

It is made on the event loop, between two operations, and there takes a picture of the store. A
worker writes the picture while the store moves on. Back on the loop, `apply` tells the pages that
are still alive where they now lie. Until then, and if the write fails, nothing has changed.
"""

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.formats.checkpoint import Checkpoint, LaneState, PackState, write_checkpoint
from leveret.storage.formats.packfile import Entry, Image, write_pack
from leveret.storage.formats.states import RECOVERED, SETTLED, after_restart
from leveret.storage.lanes.contents import Contents
from leveret.storage.lanes.pack import Pack
from leveret.storage.lanes.page import Page


def is_durable(page: Page) -> bool:
    return page.lane.durable and RECOVERED in after_restart(page.copy_states())


class _NewPack:
    def __init__(self, kind: str, number: int, pages: list[Page]) -> None:
        self.kind = kind
        self.number = number
        self.name = files.numbered(kind, number)
        self.pages = pages
        self.images = [_picture(page) for page in pages]
        self.entries: list[Entry] = []
        self.size = 0

    def write(self, disk: Disk) -> None:
        self.entries = write_pack(disk, self.name, self.images, sync=self.kind == files.PACK)
        self.size = disk.size(self.name)

    def apply(self, contents: Contents) -> None:
        pack = contents.packs[self.number] = Pack(self.kind, self.number, self.size, self.entries)
        for index, page in enumerate(self.pages):
            if page.live:
                contents.pager.place(page, pack, index)
                states = self.images[index].states
                if page.live != len(states) - states.count(SETTLED):
                    contents.pager.touched[page] = None
                elif page.copy_states().count(RECOVERED) == page.live:
                    # Replay only guesses the size of what it settles in a page that is on disk.
                    page.lane.recount(page, self.entries[index].body_bytes)
        if pack.live_pages == 0:
            contents.pager.emptied.append(pack)


class Flush:
    def __init__(self, contents: Contents, pages: list[Page], number: int) -> None:
        """Write `pages` to a pack with this number, and to a spill file with the next."""
        self.checkpoint: Checkpoint | None = None
        self._contents = contents
        pages = sorted(pages, key=_place_in_lane)
        durable = [page for page in pages if is_durable(page)]
        transient = [page for page in pages if not is_durable(page)]
        self._packs = [_NewPack(files.PACK, number, durable)] if durable else []
        if transient:
            self._packs.append(_NewPack(files.SPILL, number + 1, transient))

    def add_checkpoint(self, salt: int, position: int, epoch: int, vacated: list[Pack]) -> None:
        """The flush must take every unwritten durable page, and every page of `vacated`."""
        contents = self._contents
        packs = {
            pack.number: PackState(bytes(pack.alive), {})
            for pack in contents.packs.values()
            if pack.durable and pack.live_pages and pack not in vacated
        }
        for page in contents.pager.touched:
            if page.pack is not None and page.pack.number in packs:
                packs[page.pack.number].touched[page.index] = after_restart(page.copy_states())
        for new in self._packs:
            if new.kind == files.PACK:
                packs[new.number] = PackState(b"\x01" * len(new.pages), {})
        lanes = {
            lane.id: LaneState(lane.logged_seq, lane.failures.copy(), lane.deferred.copy())
            for lane in contents.lanes.values()
            if lane.durable and lane.logged_seq
        }
        definitions = contents.definitions.copy()
        self.checkpoint = Checkpoint(salt, position, epoch, definitions, lanes, packs)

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

    def apply(self) -> None:
        for pack in self._packs:
            pack.apply(self._contents)


def _place_in_lane(page: Page) -> tuple[int, int]:
    return page.lane.id, page.first_seq


def _picture(page: Page) -> Image:
    page.lane.seal(page)
    source = page.messages.copy() if page.pack is None else page.pack.extent(page)
    states = page.copy_states()
    return Image(page.lane.id, page.first_seq, states, page.first_ms, page.min_ttl_ms, source)
