"""An open store and the workers that it runs on."""

from leveret.broker.server.workers import LoopWorker, Owner, ThreadWorker
from leveret.storage.disks.disk import Disk, Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store


class Keeper:
    """Its owner can change: a follower's store becomes a leader's without being reopened."""

    owner: Owner
    """Must be set before the event loop runs again."""

    def __init__(self, disk: Disk, memory_bytes: int) -> None:
        """Raises StorageError or OSError."""
        self._workers = [
            LoopWorker(self) if isinstance(disk, MemoryDisk) else ThreadWorker(self, name)
            for name in Workers._fields
        ]
        self.store = Store(disk, Workers(*self._workers), Sizes.within(memory_bytes))

    def wake(self) -> None:
        self.owner.wake()

    def fail(self, error: Exception) -> None:
        self.owner.fail(error)

    async def close(self) -> None:
        for worker in self._workers:
            await worker.stop()
        self.store.close()
