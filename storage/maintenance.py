"""Deciding when to flush, compact and delete, so that memory, restart time and disk stay bounded.

One job runs at a time. A pack is deleted only when no durable checkpoint lists it, and through the
reader's worker, so after any read of it that was already asked for.
"""

from functools import partial
from typing import Final, final

from leveret.storage.commit import Committer
from leveret.storage.disks.disk import Disk, Workers
from leveret.storage.disks.space import Space
from leveret.storage.flush import Flush, is_durable
from leveret.storage.formats.checkpoint import Checkpoint, write_checkpoint
from leveret.storage.lanes.contents import Contents
from leveret.storage.lanes.pack import Pack
from leveret.storage.sizes import Sizes

_MAX_SMALL_PACKS: Final = 64
"""A queue that trickles leaves a small pack at every checkpoint. Past this many they are merged."""


@final
class Maintenance:
    def __init__(
        self,
        disk: Disk,
        workers: Workers,
        contents: Contents,
        committer: Committer,
        space: Space,
        checkpoint: Checkpoint,
        sizes: Sizes,
    ) -> None:
        self.busy = False
        self.checkpoint = checkpoint
        """The one on disk."""
        self.lingering_bytes = 0
        """Appended since the last spill, and known not to be read soon."""
        self._disk = disk
        self._workers = workers
        self._contents = contents
        self._pager = contents.pager
        self._committer = committer
        self._space = space
        self._checkpoint_bytes = sizes.checkpoint_bytes
        self._unwritten_bytes = sizes.unwritten_bytes
        self._garbage_bytes = sizes.garbage_bytes
        self._next_number = max(checkpoint.packs, default=0) + 1
        self._empty: list[Pack] = []
        self._resting = False  # After a job that did not fit, until the next tick.
        self._review_due = False
        self._short_of_space = False
        self._wanted_position = 0

    def tick(self, *, short_of_space: bool) -> None:
        self._resting = False
        self._review_due = True
        self._short_of_space = short_of_space

    def request_checkpoint(self, position: int) -> None:
        self._wanted_position = max(self._wanted_position, position)

    def advance(self) -> None:
        """Start the job that is most needed, if any."""
        if self.busy or self._resting or self._delete_empty_packs():
            return
        sparse = self._choose_sparse_packs() if self._review_due else []
        log_bytes = self._contents.journal.start - self.checkpoint.position
        # When space is short, the log is worth clearing early. If the log itself is stuck,
        # a checkpoint is the way past it.
        early = self._review_due and self._short_of_space
        wanted_bytes = self._checkpoint_bytes // 8 if early else self._checkpoint_bytes
        unwritten_bytes = self._pager.unwritten_bytes
        pressure = max(unwritten_bytes, 4 * min(unwritten_bytes, self.lingering_bytes))
        spill = pressure > self._unwritten_bytes and not self._space.full
        is_due = log_bytes >= wanted_bytes or self._wanted_position > self.checkpoint.position
        if spill or sparse or is_due or (early and self._committer.stuck):
            self._flush(sparse, spill=spill)
        self._review_due = bool(sparse)

    def _flush(self, sparse: list[Pack], *, spill: bool) -> None:
        pages = [page for page in self._pager.unwritten if spill or is_durable(page)]
        pages += [page for pack in sparse for page in pack.pages if page is not None]
        flush = Flush(self._contents, pages, self._next_number)
        self._next_number += 2
        if spill:
            self.lingering_bytes = 0
        position = self._committer.cut()
        if position > self.checkpoint.position or any(pack.durable for pack in sparse):
            flush.add_checkpoint(self.checkpoint.salt, position, self._committer.epoch, sparse)
        self.busy = True
        write = partial(self._space.attempt, partial(flush.write, self._disk))
        self._workers.maintenance.submit(write, partial(self._flushed, flush))

    def _flushed(self, flush: Flush, fitted: bool) -> None:
        if self._finish(fitted):
            flush.apply()
            if flush.checkpoint is not None:
                self.checkpoint = flush.checkpoint
                self._committer.checkpointed(self.checkpoint.position)

    def _delete_empty_packs(self) -> bool:
        """Delete those that can go, or else start a job to unlist them and return True.

        Unlisting rewrites the last checkpoint without them, which takes next to no space. That is
        safe once the settlements that emptied them are synced: replay skips what is not there.
        """
        while self._pager.emptied:
            self._empty.append(self._pager.emptied.pop())
            self._empty[-1].emptied_at = self._contents.journal.position()
        if not self._empty:
            return False
        listed = [pack for pack in self._empty if pack.number in self.checkpoint.packs]
        for pack in self._empty:
            if pack.number not in self.checkpoint.packs:
                del self._contents.packs[pack.number]
                self._workers.reader.submit(partial(self._disk.remove, pack.name), _ignore)
        self._empty = listed
        settled = [pack.number for pack in listed if pack.emptied_at <= self._committer.synced]
        if settled:
            self.busy = True
            amended = self.checkpoint.without(settled, self._committer.synced)
            write = partial(self._space.attempt, partial(write_checkpoint, self._disk, amended))
            self._workers.maintenance.submit(write, partial(self._amended, amended))
        return self.busy

    def _amended(self, checkpoint: Checkpoint, fitted: bool) -> None:
        if self._finish(fitted):
            self.checkpoint = checkpoint

    def _finish(self, fitted: bool) -> bool:
        self.busy = False
        if not fitted:
            self._resting = True
            self._space.ran_out()
        return fitted

    def _choose_sparse_packs(self) -> list[Pack]:
        """The emptiest packs that one flush can rewrite, if that is worth doing."""
        live = {pack: pack.live_bytes for pack in self._contents.packs.values() if pack.live_pages}
        for page in self._pager.touched:
            if page.pack is not None:
                live[page.pack] -= page.pack.settled_bytes(page)
        candidates = [pack for pack in live if 2 * live[pack] < pack.page_bytes]
        tolerated_bytes = self._garbage_bytes // 8 if self._short_of_space else self._garbage_bytes
        merging = sum(pack.page_bytes - 2 * live[pack] for pack in candidates) < tolerated_bytes
        if merging:
            candidates = [pack for pack in live if pack.size < self._unwritten_bytes // 128]
            if len(candidates) <= _MAX_SMALL_PACKS:
                return []
        chosen: list[Pack] = []
        room = min(self._unwritten_bytes, self._space.free_bytes // 4)
        for pack in sorted(candidates, key=live.__getitem__):
            room -= live[pack]
            if room < 0 and chosen:
                break
            chosen.append(pack)
        # A flush writes up to two files, so merging fewer than three might never end.
        return [] if merging and len(chosen) < 3 else chosen


def _ignore(_result: None) -> None:
    pass
