"""A follower's store. There is no engine on it: it takes the leader's records as they are, and
flushes and compacts by itself.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from leveret.broker.server.store_runner import StoreRunner
from leveret.broker.server.tasks import spawn
from leveret.broker.server.workers import OpenStore
from leveret.storage.disks.disk import Disk

_TICK_MS = 1000


class Replica(StoreRunner):
    def __init__(self, disk: Disk, memory_bytes: int) -> None:
        """Raises StorageError or OSError."""
        super().__init__(OpenStore(disk, memory_bytes))
        self._disk = disk
        self._memory_bytes = memory_bytes
        self._tick_ms = self._now_ms + _TICK_MS

    def position(self) -> int:
        return self.store.contents.journal.position()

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

    def release(self) -> OpenStore:
        """Give up the store, still open, to an engine."""
        opened = self.detach()
        self.store.contents.recount(self._disk)
        return opened

    def _work(self) -> int:
        store, now_ms = self.store, self._now_ms
        if now_ms >= self._tick_ms:
            self._tick_ms = now_ms + _TICK_MS
            store.space.measure()
            store.contents.forget_stale_failures()
            store.tick(short_of_space=False)
        store.advance(now_ms)
        return max(0, min(self._tick_ms, store.due_ms()) - now_ms)
