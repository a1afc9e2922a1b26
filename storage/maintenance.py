"""Deciding when to flush, compact and delete, so that memory, restart time and disk stay bounded.

One job runs at a time. A pack is deleted only when no durable checkpoint lists it and no snapshot
pins it, and through the reader's worker, so after any read of it that was already asked for.
"""

from collections.abc import Iterator
from functools import partial
from typing import Final, final

from leveret.storage.commit import Committer
from leveret.storage.disks.disk import Disk, Workers
from leveret.storage.flush import Flush
from leveret.storage.formats.checkpoint import Checkpoint, write_checkpoint
from leveret.storage.lanes.contents import Contents
from leveret.storage.lanes.pack import Pack
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import Sizes
from leveret.storage.space import Space

_MAX_SMALL_PACKS: Final = 64
"""A queue that trickles leaves a small pack at every checkpoint. Past this many they are merged."""
CROWD_PAGES: Final = 16384
"""More unwritten pages than this are flushed, however little they hold."""
_PAGE_SLOTS: Final = 80
"""A page adds as much to a part of a flush as this many more slots would."""
_OVERDUE_PARTS: Final = 8
_MOST_PARTS: Final = 128
"""A checkpoint that is due waits for no more, as transient pages could put it off for ever."""
_COLD_PACKS: Final = 3
"""So many earlier packs of retired pages are uncached again, as they may be written out by now."""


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
        self.flushing_bytes = 0
        """The most that the flush under way keeps in memory, even if it is settled meanwhile."""
        self.is_overdue = False
        """Whether pages come so fast that parts leave no time for a checkpoint."""
        self.copied_to = 0
        """The end of the records that came from another store, of which any may be a move."""
        self._disk = disk
        self._workers = workers
        self._contents = contents
        self._pager = contents.pager
        self._committer = committer
        self._space = space
        self._checkpoint_bytes = sizes.checkpoint_bytes
        self._unwritten_bytes = sizes.unwritten_bytes
        self._backlog_bytes = sizes.backlog_bytes
        self._part_slots = sizes.part_slots
        self._compaction_pages = sizes.compaction_pages
        self._garbage_bytes = sizes.garbage_bytes
        self._next_number = max(checkpoint.packs, default=0) + 1
        self._empty: list[Pack] = []
        self._pinned: set[Pack] = set()  # Those that would have been deleted.
        self._resting = False  # After a job that did not fit, until the next tick.
        self._review_due = False
        self._short_of_space = False
        self._wanted_position = 0
        self._is_spill_wanted = False
        self._late_parts = 0  # Those since a checkpoint fell due.
        self._placing: Iterator[None] | None = None
        self._cold_names: list[str] = []

    def tick(self, *, short_of_space: bool) -> None:
        self._resting = False
        self._review_due = True
        self._short_of_space = short_of_space

    def request_checkpoint(self, position: int) -> None:
        """One that holds the log up to this position, or all of it if it is shorter."""
        position = min(position, self._contents.journal.position())
        self._wanted_position = max(self._wanted_position, position)

    def request_spill(self) -> None:
        self._is_spill_wanted |= self._pager.unwritten_bytes > self._unwritten_bytes // 16

    def unpin(self, pack: Pack) -> None:
        pack.pins -= 1
        if pack.pins == 0 and pack in self._pinned:
            self._pinned.remove(pack)
            self._empty.append(pack)

    def advance(self) -> None:
        """Start the job that is most needed, if any."""
        if self.busy or self._resting or self._pager.discarded or self._delete_empty_packs():
            return
        sparse = self._choose_sparse_packs() if self._review_due else []
        if self._committer.stuck and self._rewrite_alone(sparse):
            return
        position = self.checkpoint.position
        log_bytes = self._contents.journal.start - position
        # When space is short, the log is worth clearing early. If the log itself is stuck,
        # a checkpoint is the way past it.
        early = self._review_due and self._short_of_space
        wanted_bytes = self._checkpoint_bytes // 8 if early else self._checkpoint_bytes
        # Retired pages go by themselves, which spares those that are about to be settled.
        retired_bytes = self._pager.retired_bytes
        has_backlog = self._pager.backlog_bytes > self._backlog_bytes
        has_retired = 4 * retired_bytes > self._unwritten_bytes or has_backlog
        has_retired = has_retired and not self._space.full
        unwritten_bytes = self._pager.unwritten_bytes - (retired_bytes if has_retired else 0)
        pressure = max(unwritten_bytes, 4 * min(unwritten_bytes, self.lingering_bytes))
        is_crowded = self._is_spill_wanted or len(self._pager.unwritten) > CROWD_PAGES
        spill = (pressure > self._unwritten_bytes or is_crowded) and not self._space.full
        is_due = log_bytes >= wanted_bytes or self._wanted_position > position
        is_urgent = early or log_bytes >= 4 * wanted_bytes or self._late_parts >= _MOST_PARTS
        if (spill or is_due) and not is_urgent and (part := self._first_part()):
            self._is_spill_wanted = True
            self._late_parts += is_due
            self.is_overdue = log_bytes >= 2 * wanted_bytes or self._late_parts > _OVERDUE_PARTS
            self._start(Flush(self._contents, part, self._next_number, spill=True))
            return
        if spill or sparse or is_due or (early and self._committer.stuck):
            self._flush(sparse, spill=spill)
        elif has_retired:
            self._flush_retired()
        self._review_due = bool(sparse)

    def _rewrite_alone(self, sparse: list[Pack]) -> bool:
        """With no new checkpoint, which would have to hold all that the log has no room for."""
        listed = [pack for pack in sparse if pack.number in self.checkpoint.packs]
        packs = [pack for pack in listed if self._has_no_pending_move(pack)]
        if packs:
            pages = [page for pack in packs for page in pack.pages if page is not None]
            flush = Flush(self._contents, pages, self._next_number, spill=False)
            flush.amend_checkpoint(self.checkpoint, packs)
            self._start(flush)
        return bool(packs)

    def _first_part(self) -> list[Page]:
        """The oldest unwritten pages, or none if one flush can take them all."""
        part: list[Page] = []
        slots = 0
        for page in self._pager.unwritten:
            if slots > self._part_slots:
                return part
            part.append(page)
            slots += _PAGE_SLOTS + page.slots()
        return []

    def _flush(self, sparse: list[Pack], *, spill: bool) -> None:
        pages = [page for page in self._pager.unwritten if spill or page.lane.durable]
        pages += [page for pack in sparse for page in pack.pages if page is not None]
        flush = Flush(self._contents, pages, self._next_number, spill=spill)
        self.is_overdue, self._late_parts = False, 0
        if spill:
            self.lingering_bytes, self._is_spill_wanted = 0, False
        position = self._committer.cut()
        if position > self.checkpoint.position or any(pack.durable for pack in sparse):
            flush.add_checkpoint(self.checkpoint.salt, position, self._committer.epoch, sparse)
        self._start(flush)

    def _flush_retired(self) -> None:
        """Their packs would only crowd the system's cache, which is also slow to grow."""
        flush = Flush(self._contents, list(self._pager.retired), self._next_number, spill=True)
        self._start(flush)
        self._cold_names = self._cold_names[-_COLD_PACKS:] + flush.names()
        self._workers.maintenance.submit(partial(_uncache, self._disk, self._cold_names), _ignore)

    def _start(self, flush: Flush) -> None:
        self._next_number += 2
        self.busy, self.flushing_bytes = True, self._pager.unwritten_bytes
        write = partial(self._space.attempt, partial(flush.write, self._disk))
        self._workers.maintenance.submit(write, partial(self._flushed, flush))

    def _flushed(self, flush: Flush, fitted: bool) -> None:
        if self._finish(fitted):
            self._placing, self.busy = flush.apply(), True
            if flush.checkpoint is not None:
                self.checkpoint = flush.checkpoint
                self._committer.checkpointed(self.checkpoint.position)
            self.place_pages()

    def place_pages(self) -> None:
        """Go on telling pages where the last flush has put them."""
        if self._placing is not None:
            for _ in self._placing:
                return
            self._placing, self.busy, self.flushing_bytes = None, False, 0

    def is_placing(self) -> bool:
        return self._placing is not None

    def _delete_empty_packs(self) -> bool:
        """Delete those that can go, or else start a job to unlist them and return True.

        Unlisting rewrites the last checkpoint without them, which takes next to no space. That is
        safe once the settlements that emptied them are synced: replay skips what is not there.
        If the log is stuck for lack of space they cannot be, and unlisting takes their place.
        """
        while self._pager.emptied:
            self._empty.append(self._pager.emptied.pop())
            self._empty[-1].emptied_at = self._contents.journal.position()
        if not self._empty:
            return False
        listed = [pack for pack in self._empty if pack.number in self.checkpoint.packs]
        for pack in self._empty:
            if pack.number not in self.checkpoint.packs:
                self._delete(pack)
        self._empty = listed
        settled = [pack for pack in listed if self._may_unlist(pack)]
        if settled:
            self.busy = True
            position = max([self._committer.synced] + [pack.emptied_at for pack in settled])
            amended = self.checkpoint.without([pack.number for pack in settled], position)
            write = partial(self._space.attempt, partial(write_checkpoint, self._disk, amended))
            self._workers.maintenance.submit(write, partial(self._amended, amended))
        return self.busy

    def _delete(self, pack: Pack) -> None:
        if pack.pins:
            self._pinned.add(pack)
        else:
            del self._contents.packs[pack.number]
            self._workers.reader.submit(partial(self._disk.remove, pack.name), _ignore)

    def _may_unlist(self, pack: Pack) -> bool:
        if self._committer.stuck and self._has_no_pending_move(pack):
            return True
        return pack.emptied_at <= self._committer.synced

    def _has_no_pending_move(self, pack: Pack) -> bool:
        """Whether nothing that has left it depends on a part of the log that is not synced."""
        return max(pack.moved_by, self.copied_to) <= self._committer.synced

    def _amended(self, checkpoint: Checkpoint, fitted: bool) -> None:
        if self._finish(fitted):
            self.checkpoint = checkpoint

    def _finish(self, fitted: bool) -> bool:
        self.busy = False
        if not fitted:
            self._resting, self.flushing_bytes = True, 0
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
            candidates = [pack for pack in live if self._is_small(pack)]
            if len(candidates) <= _MAX_SMALL_PACKS:
                return []
        chosen: list[Pack] = []
        room_bytes = min(self._unwritten_bytes, self._space.free_bytes // 4)
        room_pages = self._compaction_pages
        for pack in sorted(candidates, key=live.__getitem__):
            room_bytes -= live[pack]
            room_pages -= pack.live_pages
            if min(room_bytes, room_pages) < 0 and chosen:
                break
            chosen.append(pack)
        # A flush writes up to two files, so merging fewer than three might never end.
        return [] if merging and len(chosen) < 3 else chosen

    def _is_small(self, pack: Pack) -> bool:
        """A wide fan-out leaves packs of few bytes but many pages, which are slow to merge."""
        has_few_pages = 16 * pack.live_pages < self._compaction_pages
        return has_few_pages and 128 * pack.size < self._unwritten_bytes


def _uncache(disk: Disk, names: list[str]) -> None:
    for name in names:
        disk.uncache(name)


def _ignore(_result: None) -> None:
    pass
