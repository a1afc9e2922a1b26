"""A follower's store. There is no engine on it: it takes the leader's records as they are, and
flushes and compacts by itself.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from leveret.broker.server.keeper import Keeper
from leveret.storage.disks.disk import Disk

_TICK_S = 1.0


class Mirror:
    def __init__(self, disk: Disk, memory_bytes: int) -> None:
        """Raises StorageError or OSError."""
        self._disk = disk
        self._memory_bytes = memory_bytes
        self._loop = asyncio.get_running_loop()
        self._failure: Exception | None = None
        self._turned = asyncio.Event()
        self._turn_is_due = False
        self._open()

    def wake(self) -> None:
        if not self._turn_is_due:
            self._turn_is_due = True
            self._loop.call_soon(self._turn)

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._turned.set()

    def position(self) -> int:
        return self.store.contents.journal.position()

    def apply(self, records: bytes) -> None:
        self.store.copy(records)
        self.wake()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Raises whatever has made the store fail."""
        while self._failure is None and not condition():
            self._turned.clear()
            await self._turned.wait()
        if self._failure is not None:
            raise self._failure

    async def synced(self) -> None:
        await self.until(self.store.committer.is_idle)

    async def has_room(self) -> None:
        await self.until(lambda: not (self.store.is_log_behind() or self.store.is_flush_behind()))

    @asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        """Close the store for the length of the block, which may change its files."""
        closing = asyncio.create_task(self.close())
        try:
            await asyncio.shield(closing)
            yield
        finally:
            await closing  # Even if cancelled, so that the store is always open afterwards.
            self._open()

    def hand_over(self) -> Keeper:
        """Give up the store, still open, to an engine."""
        self._stop()
        self.store.contents.recount(self._disk)
        return self._keeper

    async def close(self) -> None:
        if self._is_open:
            self.wake()
            try:
                await self.until(self.store.wind_down)
            finally:
                self._stop()
                await self._keeper.close()

    def _open(self) -> None:
        self._keeper = Keeper(self._disk, self._memory_bytes)
        self._keeper.owner = self
        self.store = self._keeper.store
        self._is_open = True
        self._ticker = self._loop.call_later(_TICK_S, self._tick)

    def _stop(self) -> None:
        self._is_open = False
        self._ticker.cancel()

    def _tick(self) -> None:
        self._ticker = self._loop.call_later(_TICK_S, self._tick)
        self.store.space.measure()
        self.store.contents.forget_stale_failures()
        self.store.tick(short_of_space=False)
        self.wake()

    def _turn(self) -> None:
        self._turn_is_due = False
        if self._is_open and self._failure is None:
            self.store.advance(time.monotonic_ns() // 1_000_000)
        self._turned.set()
