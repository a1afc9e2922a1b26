"""A page whose messages are encoded as they come, into the block that a pack will have.

The page then holds no `Message`, so each is freed as soon as its other holders are done with it,
while it is still in the processor's cache. That costs far less than keeping it for the flush.
"""

from typing import final

from librt.strings import write_u16_le

from leveret.storage.formats.blocks import EncodedPage
from leveret.storage.formats.message import Chunks, Message
from leveret.storage.lanes.page import SLOT_BYTES, Page


@final
class Draft:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.is_open = True
        self.counted_bytes = 0
        """The most that its buffer has held, twice over as that grows by doubling, and slots."""
        self._chunks = Chunks()
        self._durable_body_bytes = 0

    def size_bytes(self) -> int:
        return len(self._chunks.buffer)

    def add(self, message: Message, *, durable: bool) -> int:
        """For the page's next slot. Its body must be small enough to copy. Returns the growth."""
        slot = len(self.page.states)
        write_u16_le(self._chunks.buffer, slot)
        message.encode(self._chunks)
        if durable:
            self._durable_body_bytes += len(message.body)
        growth_bytes = max(0, 2 * self.size_bytes() + SLOT_BYTES * (slot + 1) - self.counted_bytes)
        self.counted_bytes += growth_bytes
        return growth_bytes

    def close(self, heir: "Draft | None") -> EncodedPage:
        """An heir takes over its buffer, which has grown and is in the processor's cache."""
        block = self._chunks.buffer.getvalue()
        if heir is not None:
            self._chunks.buffer.truncate(0)
            heir._chunks, heir.counted_bytes = self._chunks, self.counted_bytes
        self._chunks, self.is_open = Chunks(), False
        return EncodedPage(block, self.page.ready_bytes, self._durable_body_bytes)
