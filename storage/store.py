"""The store, as its owner sees it.

It is used from one thread and never waits for the disk once open. The owner changes definitions
and lanes, then calls `advance`, at a moment when no operation is half done: whatever was changed
between two such calls survives a crash whole or not at all.
"""

from typing import Final, final

from leveret.storage.commit import Committer
from leveret.storage.disks.disk import Disk, Workers
from leveret.storage.formats.checkpoint import read_checkpoint
from leveret.storage.formats.journal import replay
from leveret.storage.formats.log import LogWriter
from leveret.storage.formats.message import Message
from leveret.storage.lanes.contents import Contents
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.pager import Pager
from leveret.storage.maintenance import CROWD_PAGES, Maintenance
from leveret.storage.reach_recorder import ReachRecorder
from leveret.storage.recovery import Recovery, create_if_new
from leveret.storage.sizes import Sizes
from leveret.storage.space import Space

_TICKS_PER_SWEEP: Final = 10


@final
class Store:
    def __init__(self, disk: Disk, workers: Workers, sizes: Sizes) -> None:
        """Open or create a store. Raises StorageError or OSError."""
        self.pager = Pager(disk, workers.reader, sizes)
        self.contents = Contents(self.pager, sizes)
        create_if_new(disk)
        recovery = Recovery(disk, self.contents, read_checkpoint(disk))
        recovery.run()
        self.space = Space(disk, workers.maintenance, sizes.reserve_bytes)
        recovery.tidy(self.space)

        self.disk = disk
        self._journal = self.contents.journal
        checkpoint = recovery.checkpoint
        self._log = LogWriter(disk, checkpoint.salt, recovery.position, sizes.segment_bytes)
        self.committer = Committer(
            self._journal, self._log, workers.log, self.space, recovery.epoch
        )
        self.committer.checkpointed(checkpoint.position)
        self.maintenance = Maintenance(
            disk, workers, self.contents, self.committer, self.space, checkpoint, sizes
        )
        self._reach = ReachRecorder(
            disk, workers.maintenance, self.committer, self.space, recovery.reach
        )
        self._unsynced_limit_bytes = sizes.unsynced_bytes
        self._unwritten_limit_bytes = sizes.unwritten_bytes * 5 // 4
        self._backlog_limit_bytes = 2 * sizes.backlog_bytes
        self.is_index_full = False
        """Set by the owner while there is no memory for more pages on disk."""
        self.has_unlogged_settlements = checkpoint.unlisted_at > recovery.position
        """Whether a crash on a full disk left packs unlisted, and the log silent about why."""
        self.is_closed = False
        self._ticks = 0
        self._is_retry_due = False
        self._closing = False

    def define(self, key: bytes, value: bytes) -> None:
        self.contents.define(key, value)
        self._journal.define(key, value)

    def undefine(self, key: bytes) -> None:
        if key in self.contents.definitions:
            self.contents.undefine(key)
            self._journal.undefine(key)

    def lane(self, number: int, *, durable: bool) -> Lane:
        """The lane with this id, which is empty unless it was recovered."""
        lane = self.contents.lane(number)
        lane.durable = durable
        return lane

    def drop(self, lane: Lane) -> None:
        self.contents.drop(lane.id)
        if lane.durable and lane.logged_seq:
            self._journal.drop(lane.id)

    def copy(self, records: bytes) -> None:
        """Apply and log another store's records. Call `contents.recount` before using its lanes."""
        replay(records, self.contents)
        self._journal.copy(records)
        self.maintenance.copied_to = self._journal.position()

    def note_lingering(self, message: Message) -> None:
        """Say that a message just appended will not be read soon, so it is worth flushing early."""
        self.maintenance.lingering_bytes += message.footprint_bytes()

    def barrier(self) -> int:
        """The position that `committed` must reach for every change so far to be safe."""
        if not self._journal.is_empty():
            self._journal.urgent = True
        return self._journal.position()

    def committed(self) -> int:
        return self.committer.committed()

    def is_log_behind(self) -> bool:
        """Whether those who add to the log should pause."""
        unreplicated_bytes = self.committer.synced - self.committed()
        return self.committer.unsynced_bytes() + unreplicated_bytes > self._unsynced_limit_bytes

    def is_flush_behind(self) -> bool:
        """Whether those who add to a backlog should pause."""
        has_backlog = self.pager.backlog_bytes > self._backlog_limit_bytes and not self.space.full
        return has_backlog or self._is_flush_far_behind()

    def is_behind(self) -> bool:
        """Whether the broker's own work should pause too."""
        return self.is_log_behind() or self._is_flush_far_behind()

    def memory_bytes(self) -> int:
        """The memory that messages take, wherever in the store they are."""
        # The log does not copy a large body, which its page has counted.
        unsynced_bytes = min(self.committer.unsynced_bytes(), 2 * self._unsynced_limit_bytes)
        return self.pager.memory_bytes() + unsynced_bytes + self.disk.memory_bytes()

    def has_files_in_memory(self) -> bool:
        return self.disk.memory_bytes() > 0

    def message_bytes(self) -> int:
        """About what the messages themselves take, which pages, the log and a flush may share."""
        shared = (
            self.pager.unwritten_bytes,
            self.maintenance.flushing_bytes,
            self.committer.held_bytes(),
        )
        return max(shared) + self.pager.read_bytes()

    def free_memory(self) -> None:
        """Let go of all the messages that can be, and soon."""
        self.maintenance.request_spill()
        self.pager.sweep()

    def advance(self, now_ms: int) -> None:
        """Start whatever disk work is due. Call it again by `due_ms` at the latest."""
        self._journal.complete()
        if self._is_retry_due and not self.maintenance.busy:  # Together, neither might fit.
            self._is_retry_due = False
            self.committer.retry()
        self.committer.advance(now_ms)
        self._reach.advance(now_ms)
        self.maintenance.place_pages()
        self.pager.forget_discarded()
        self.pager.shrink()
        if not self._closing:
            self.maintenance.advance()

    def due_ms(self) -> int:
        if self.maintenance.is_placing() or self.pager.discarded:
            return 0
        return min(self.committer.due_ms, self._reach.due_ms())

    def tick(self, *, short_of_space: bool) -> None:
        """Do the chores that are due about once a second. Follow it with `advance`."""
        self._journal.complete()
        self._is_retry_due = self.committer.stuck
        self.maintenance.tick(short_of_space=short_of_space or self.space.full)
        self.maintenance.advance()
        if not self._is_retry_due:
            self.space.reclaim()
        self._reach.sync()
        self._ticks += 1
        if self._ticks % _TICKS_PER_SWEEP == 0:
            self.pager.sweep()

    def wind_down(self) -> bool:
        """Start no more maintenance, and say whether all that can be synced is."""
        self._closing = True
        self._journal.complete()
        self.barrier()
        is_done = self.committer.is_idle() or self.committer.stuck
        return is_done and not self.maintenance.busy and self._reach.sync()

    def close(self) -> None:
        """Call it once the workers have stopped."""
        self.is_closed = True
        self._log.close()

    def _is_flush_far_behind(self) -> bool:
        pager = self.pager
        is_crowded = len(pager.unwritten) > CROWD_PAGES * 5 // 4 or self.maintenance.is_overdue
        return is_crowded or pager.unwritten_bytes > self._unwritten_limit_bytes
