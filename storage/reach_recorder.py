"""Keeping the `reach` file close behind the log, on a worker that no confirm waits for."""

from functools import partial
from typing import Final, final

from leveret.storage.commit import Committer
from leveret.storage.disks.disk import Disk, Worker
from leveret.storage.formats.reach import ReachWriter
from leveret.storage.sizes import NEVER
from leveret.storage.space import Space

_INTERVAL_MS: Final = 50


@final
class ReachRecorder:
    """A write outlasts a killed process, and is frequent. A sync is needed only for a power cut."""

    def __init__(
        self, disk: Disk, worker: Worker, committer: Committer, space: Space, position: int
    ) -> None:
        """`position` is what the file says now."""
        self._writer = ReachWriter(disk)
        self._worker = worker
        self._committer = committer
        self._space = space
        self._written = self._synced = position
        self._next_ms = 0
        self._busy = False

    def due_ms(self) -> int:
        is_behind = self._written < self._committer.synced and not self._busy
        return self._next_ms if is_behind else NEVER

    def advance(self, now_ms: int) -> None:
        if now_ms >= self.due_ms():
            self._next_ms = now_ms + _INTERVAL_MS
            self._write(sync=False)

    def sync(self) -> bool:
        """Start a sync if one is needed, and say whether none is needed or under way."""
        if self._synced < self._committer.synced and not self._busy:
            self._write(sync=True)
        return not self._busy

    def _write(self, *, sync: bool) -> None:
        """A write that finds no room is not repeated: the file only lags until the next."""
        self._busy = True
        self._written = self._committer.synced
        if sync:
            self._synced = self._written
        write = partial(self._writer.write, self._written, sync=sync)
        self._worker.submit(partial(self._space.attempt, write), self._done)

    def _done(self, fitted: bool) -> None:
        self._busy = False
        if not fitted:
            self._space.ran_out()
