"""A follower's store. There is no engine on it: it takes the leader's records as they are, and
flushes and compacts by itself.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from leveret.broker.engine.core.catalog import GLOBAL_PARAMETER, make_key
from leveret.broker.server.loading import run_in_slices
from leveret.broker.server.store_runner import StoreRunner
from leveret.broker.server.tasks import spawn
from leveret.broker.server.workers import OpenStore
from leveret.protocol.content.tables import decode_table
from leveret.storage.disks.disk import Disk
from leveret.storage.formats.message import Message
from leveret.storage.formats.packfile import read_pages
from leveret.storage.lanes.page import Page

_TICK_MS = 1000
_READ_PAGES = 64


class Replica(StoreRunner):
    def __init__(self, disk: Disk, memory_bytes: int) -> None:
        """Raises StorageError or OSError."""
        super().__init__(OpenStore(disk, memory_bytes))
        self._disk = disk
        self._memory_bytes = memory_bytes
        self._tick_ms = self._now_ms + _TICK_MS
        self._is_recounting = False

    def position(self) -> int:
        return self.store.contents.journal.position()

    def cluster_name(self) -> str:
        """As its leader stored it. It is empty until that has been copied."""
        stored = self.store.contents.definitions.get(make_key(GLOBAL_PARAMETER, "cluster_name"))
        return str(decode_table(stored)["value"]) if stored else ""

    async def synced(self) -> None:
        await self.until(self.store.committer.is_idle)

    async def has_room(self) -> None:
        await self.until(lambda: not self.store.is_behind())

    @asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        """Close the store for the length of the block, which may change its files."""
        closing = spawn(self, self.close())
        try:
            await asyncio.shield(closing)
            yield
        finally:
            await closing  # Even if cancelled, so that the store is always open afterwards.
            self._attach(OpenStore(self._disk, self._memory_bytes))

    async def release(self) -> OpenStore:
        """Give up the store, still open, to an engine."""
        await run_in_slices(self.store.contents.recounting(self._disk))
        if self.failure is not None:
            raise self.failure
        return self.detach()

    def _work(self) -> int:
        store, now_ms = self.store, self._now_ms
        if now_ms >= self._tick_ms:
            self._tick_ms = now_ms + _TICK_MS
            store.space.measure()
            store.contents.forget_stale_failures()
            store.tick(short_of_space=False)
            if not self._is_recounting:
                self._recount_ahead(store.contents.pages_to_recount())
        store.advance(now_ms)
        return max(0, min(self._tick_ms, store.due_ms()) - now_ms)

    def _recount_ahead(self, waiting: list[Page]) -> None:
        """Read these pages a few at a time, so that a takeover has only the latest left to read."""
        extents = {page: page.pack.extent(page) for page in waiting[-_READ_PAGES:] if page.pack}
        self._is_recounting = bool(waiting)
        del waiting[-_READ_PAGES:]

        def recount(read: list[list[Message | None]]) -> None:
            self._is_recounting = False
            if self._is_attached:  # Or else an engine may have taken messages out of them.
                for page, messages in zip(extents, read, strict=True):
                    self.store.contents.recount_page(page, messages)
                self._recount_ahead(waiting)

        if self._is_recounting:
            self._opened.reader.submit(
                partial(read_pages, self._disk, [*extents.values()]), recount
            )
