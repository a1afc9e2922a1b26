"""A store's workers: threads for a real disk, and the loop itself for one in memory."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from leveret.storage.disks.disk import Disk, Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store

T = TypeVar("T")


class Owner(Protocol):
    def run(self, action: Callable[..., None], *arguments: object) -> None: ...
    def fail(self, error: Exception) -> None: ...


class OpenStore:
    """Its runner can change: a follower's store becomes a leader's without being reopened."""

    def __init__(self, disk: Disk, memory_bytes: int) -> None:
        """Raises StorageError or OSError."""
        self.workers = [
            LoopWorker() if isinstance(disk, MemoryDisk) else ThreadWorker(name)
            for name in Workers._fields
        ]
        workers = Workers(*self.workers)
        self.reader = workers.reader
        self.store = Store(disk, workers, Sizes.within(memory_bytes))

    async def close(self) -> None:
        for worker in self.workers:
            await worker.stop()
        self.store.close()


class LoopWorker:
    owner: Owner
    """Must be set before the event loop runs again."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._stopped = False

    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        self._loop.call_soon(self._deliver, lambda: done(work()))

    async def stop(self) -> None:
        """Finish the work in hand, and report no more of it."""
        self._stopped = True

    def _deliver(self, done: Callable[..., None], *result: object) -> None:
        if not self._stopped:
            self.owner.run(done, *result)


class ThreadWorker(LoopWorker):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._thread = ThreadPoolExecutor(1, f"leveret-{name}")

    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        self._thread.submit(self._run, work, done)

    async def stop(self) -> None:
        await asyncio.wrap_future(self._thread.submit(int))
        self._stopped = True
        self._thread.shutdown()

    def _run(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        try:
            self._loop.call_soon_threadsafe(self._deliver, done, work())
        except Exception as error:  # noqa: BLE001 - the owner reports it
            self._loop.call_soon_threadsafe(self._fail, error)

    def _fail(self, error: Exception) -> None:
        self.owner.fail(error)
