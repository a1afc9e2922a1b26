"""A store's workers: threads for a real disk, and the loop itself for one in memory."""

import asyncio
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any, Protocol, TypeVar

from leveret.storage.disks.disk import Disk, Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Callable[[Any], None]]


class Owner(Protocol):
    def run_with_turn(self, action: Callable[..., None], *arguments: object) -> None: ...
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
            self.owner.run_with_turn(done, *result)


class ThreadWorker(LoopWorker):
    """A confirm waits for this, and an executor's futures would cost more than its write."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name=f"leveret-{name}", daemon=True)
        self._ended = asyncio.Event()

    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        assert not self._stopped
        if self._thread.ident is None:
            self._thread.start()
        self._jobs.put((work, done))

    async def stop(self) -> None:
        if self._thread.ident is not None:
            self._jobs.put(None)
            await self._ended.wait()
            self._thread.join()
        self._stopped = True

    def _serve(self) -> None:
        while self._run(self._jobs.get()):
            pass
        self._loop.call_soon_threadsafe(self._ended.set)

    def _run(self, job: _Job | None) -> bool:
        if job is not None:
            work, done = job
            try:
                self._loop.call_soon_threadsafe(self._deliver, done, work())
            except Exception as error:  # noqa: BLE001 - the owner reports it
                self._loop.call_soon_threadsafe(self._fail, error)
        return job is not None

    def _fail(self, error: Exception) -> None:
        self.owner.fail(error)
