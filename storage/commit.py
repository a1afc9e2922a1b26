"""Group commit. One batch is on its way to the disk at a time, and all that is recorded meanwhile
is the next, so batches grow with the load and need no timer.
"""

from collections.abc import Callable
from functools import partial
from typing import Final, final

from leveret.storage.disks.disk import Worker
from leveret.storage.formats.journal import Journal
from leveret.storage.formats.log import LogWriter
from leveret.storage.sizes import NEVER
from leveret.storage.space import Space

_SETTLEMENT_DELAY_MS: Final = 10
"""Settlements alone wait this long for company, so that an ack's sync does not delay a confirm."""


@final
class Committer:
    def __init__(
        self, journal: Journal, log: LogWriter, worker: Worker, space: Space, epoch: int
    ) -> None:
        self.synced = journal.position()
        """Everything before this position survives a crash."""
        self.epoch = epoch
        self.due_ms = NEVER
        """When `advance` next has work that only time brings."""
        self.stuck = False
        """Whether the last batch did not fit on the disk, and waits for `retry`."""
        self.batches = 0
        # These three matter only to a cluster's leader.
        self._on_cut: Callable[[int, list[bytes]], None] | None = None
        self._replicated: int = NEVER
        self._keep_from: int = NEVER
        self._journal = journal
        self._log = log
        self._worker = worker
        self._space = space
        self.writing = False
        self._retrying = False
        # Records from `_start` to `end` that have left the journal, and may not be synced yet.
        self._chunks: list[bytes] = []
        self._start = self.end = self.synced

    def lead(self, epoch: int, on_cut: Callable[[int, list[bytes]], None]) -> None:
        """Commit nothing from now on until `note_replicated` allows it.

        `on_cut` gets each atomic unit of records, after its position, as it leaves the journal.
        """
        self.epoch = epoch
        self._on_cut = on_cut
        self._replicated = 0

    def note_replicated(self, position: int) -> None:
        """The other nodes have synced this far. What is committed stays so."""
        self._replicated = max(position, self.committed())

    def keep_log_from(self, position: int) -> None:
        """Even behind a checkpoint. NEVER lets it all go again."""
        self._keep_from = position

    def committed(self) -> int:
        return min(self.synced, self._replicated)

    def unsynced_bytes(self) -> int:
        return self.end - self.synced + self._journal.size()

    def held_bytes(self) -> int:
        """The records in memory. A checkpoint can overtake those that are being written."""
        return self.end - self._start + self._journal.size()

    def is_idle(self) -> bool:
        return not self.writing and self.end == self.synced and self._journal.is_empty()

    def cut(self) -> int:
        """End the atomic unit being recorded, and return the position after it."""
        self._journal.complete()
        if not self._journal.is_empty():
            unit = self._journal.take()
            self._chunks += unit
            if self._on_cut is not None:
                self._on_cut(self.end, unit)
            self.end = self._journal.start
        return self.end

    def advance(self, now_ms: int) -> None:
        """Start writing the next batch, if there is one and the disk is free for it."""
        if self.writing or self.stuck or self.is_idle():
            self.due_ms = NEVER
            return
        if not self._journal.urgent and self.end == self.synced:
            self.due_ms = min(self.due_ms, now_ms + _SETTLEMENT_DELAY_MS)
            if now_ms < self.due_ms:
                return
        self.due_ms = NEVER
        self.cut()
        self._write()

    def retry(self) -> None:
        self._retrying = self._retrying or self.stuck
        self.stuck = False

    def checkpointed(self, position: int) -> None:
        """A checkpoint holds all before `position`, so the log need not, even if it has yet to."""
        if self._keep_from == NEVER or self._space.full:
            self.synced = max(self.synced, position)
        if not self.writing:
            self._forget_synced()
        needless = min(position, self.synced, self._keep_from)
        trim = partial(self._space.attempt, partial(self._log.trim, needless))
        self._worker.submit(trim, self._trimmed)

    def _trimmed(self, fitted: bool) -> None:
        if not fitted:
            self._space.ran_out()

    def _write(self) -> None:
        self._forget_synced()
        self.writing = True
        append = partial(self._log.append, self._start, self.epoch, self._chunks.copy())
        self._worker.submit(partial(self._space.attempt, append), partial(self._written, self.end))

    def _written(self, position: int, fitted: bool) -> None:
        self.writing = False
        self.batches += 1
        if fitted:
            self.synced = max(self.synced, position)
            self._forget_synced()
            if self._retrying:  # Room has come back, so publishers need not wait another tick.
                self._retrying = False
                self._space.reclaim()
        else:
            self.stuck = True
            self._space.ran_out()

    def _forget_synced(self) -> None:
        done = 0
        while self._start < self.synced:
            self._start += len(self._chunks[done])
            done += 1
        del self._chunks[:done]
