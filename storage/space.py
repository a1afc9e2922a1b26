"""Living with a full disk.

Making room takes room: the acks, purges and checkpoints that free space must first be written.
So a reserve file holds some back. The first write that fails gives it up, and the disk then counts
as full until the reserve can be claimed again.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import final

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk, Worker
from leveret.storage.errors import is_out_of_space


@final
class Space:
    def __init__(self, disk: Disk, worker: Worker, reserve_bytes: int) -> None:
        self._disk = disk
        self._worker = worker
        self._reserve_bytes = reserve_bytes
        self._claiming = False
        self._failures = 0
        self.full = not self._claim(0)
        self.free_bytes = disk.free_bytes()

    def attempt(self, write: Callable[[], None]) -> bool:
        """On a worker, run a write that cleans up after itself, and say whether it fitted."""
        try:
            write()
        except OSError as error:
            if not is_out_of_space(error):
                raise
            self._disk.remove(files.RESERVE)
            return False
        return True

    def ran_out(self) -> None:
        """Report that an attempt failed."""
        self.full = True
        self._failures += 1

    def measure(self) -> None:
        self.free_bytes = self._disk.free_bytes()

    def reclaim(self) -> None:
        """Try to claim the reserve again, if there is room for it and as much again."""
        if self.full and not self._claiming:
            self._claiming = True
            claim = partial(self._claim, 2 * self._reserve_bytes)
            self._worker.submit(claim, partial(self._claimed, self._failures))

    def _claim(self, wanted_free_bytes: int) -> bool:
        return self._disk.free_bytes() >= wanted_free_bytes and self.attempt(self._allocate)

    def _allocate(self) -> None:
        with closing(self._disk.open(files.RESERVE)) as file:
            file.allocate(0, self._reserve_bytes)

    def _claimed(self, failures_before: int, claimed: bool) -> None:
        self._claiming = False
        self.full = not claimed or self._failures != failures_before
