"""What is remembered of a pack file: where its pages lie, and which of them are still wanted."""

from typing import Final, final

from librt.strings import BytesWriter, read_u32_le, read_u64_le, write_u32_le, write_u64_le

from leveret.storage.disks import files
from leveret.storage.formats.packfile import Entry, Extent
from leveret.storage.lanes.page import Page

_PLACE_BYTES: Final = 20


@final
class Pack:
    def __init__(self, kind: str, number: int, size: int, entries: list[Entry]) -> None:
        self.name = files.numbered(kind, number)
        self.number = number
        self.durable = kind == files.PACK
        self.size = size
        self.page_bytes = min(
            max([entry.offset + entry.size for entry in entries]) - len(files.HEADER),
            sum([entry.message_bytes or entry.size for entry in entries]),
        )
        """The part of `size` that is messages. Rewriting may not shrink the rest."""
        self.pages: list[Page | None] = [None] * len(entries)
        self.alive = bytearray(len(entries))
        """A byte for each of `pages`, kept up so that a checkpoint need not walk them."""
        self.live_pages = 0
        self.live_bytes = 0
        """The stored size of the pages that are alive, whatever part of them is settled."""
        self.emptied_at = 0
        """The log position by which its last page was gone."""
        self.moved_by = 0
        """The log position by which all that has left it for another lane had arrived there."""
        self.pins = 0
        """How many snapshots have yet to read it. It is not deleted before they have."""
        self.checksum = ""
        """Of the whole file, once a backup has read it."""
        places = BytesWriter()
        for entry in entries:
            write_u64_le(places, entry.offset)
            write_u32_le(places, entry.size)
            write_u32_le(places, entry.overhead_bytes)
            write_u32_le(places, entry.message_bytes or entry.size)
        self._places = places.getvalue()

    def attach(self, page: Page, index: int) -> None:
        page.pack = self
        page.index = index
        self.pages[index] = page
        self.alive[index] = 1
        self.live_pages += 1
        self.live_bytes += self.stored_bytes(page)

    def detach(self, page: Page) -> None:
        self.pages[page.index] = None
        self.alive[page.index] = 0
        self.live_pages -= 1
        self.live_bytes -= self.stored_bytes(page)
        page.pack = None

    def extent(self, page: Page) -> Extent:
        offset = int(read_u64_le(self._places, page.index * _PLACE_BYTES))
        size = int(read_u32_le(self._places, page.index * _PLACE_BYTES + 8))
        return Extent(self.name, offset, size, page.slots())

    def stored_bytes(self, page: Page) -> int:
        """With the messages that it shares."""
        return int(read_u32_le(self._places, page.index * _PLACE_BYTES + 16))

    def settled_bytes(self, page: Page) -> int:
        """About how much of a page's stored size is messages settled since it was written."""
        overhead = int(read_u32_le(self._places, page.index * _PLACE_BYTES + 12))
        live_bytes = page.ready_bytes + page.out_bytes + page.live * overhead
        return max(0, self.stored_bytes(page) - live_bytes)
