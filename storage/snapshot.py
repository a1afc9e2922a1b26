"""A consistent copy of a live store: taking one, and making a store of it elsewhere.

A snapshot is a checkpoint that needs no log, with the packs that it lists. Packs never change, so
it copies nothing in advance: it pins each, and maintenance deletes no pack that is pinned. A
cluster's leader sends snapshots to its followers, and a backup is a snapshot in a file.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing

import msgspec

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import StorageError
from leveret.storage.flush import Flush
from leveret.storage.formats.checkpoint import Checkpoint, write_checkpoint
from leveret.storage.formats.log import begin_log
from leveret.storage.formats.packfile import read_table
from leveret.storage.lanes.pack import Pack
from leveret.storage.sizes import MIB
from leveret.storage.store import Store

PIECE_BYTES = MIB


class Snapshot:
    """It holds every change from before it was made. Call `take`, `prepare`, and at last `close`.

    `prepare` and `pieces` wait for the disk, so they run on a thread. The rest runs with the store.
    """

    checkpoint: Checkpoint

    def __init__(self, store: Store) -> None:
        self.packs: dict[int, Pack] = {}
        """By number, oldest first, those that are yet to be released."""
        self._store = store
        self._position = store.barrier()
        self._is_taken = False
        self._flush: Flush | None = None
        self._memory = MemoryDisk()

    def take(self) -> bool:
        """Ask after each `Store.advance`, until it says yes."""
        if not self._is_taken and (checkpoint := self._find_checkpoint()) is not None:
            self.checkpoint, self._is_taken = checkpoint, True
            held = self._store.contents.packs
            self.packs = {n: held[n] for n in sorted(checkpoint.packs) if n in held}
            for pack in self.packs.values():
                pack.pins += 1
        return self._is_taken

    def prepare(self) -> None:
        """Write the pack that the disk had no room for, if there is one."""
        flush, self._flush = self._flush, None
        if flush is not None:
            flush.write(self._memory)
            self._memory.remove(files.CHECKPOINT)
            for number in files.numbers(self._memory, files.PACK):
                name = files.numbered(files.PACK, number)
                size, entries = self._memory.size(name), read_table(self._memory, name)
                self.packs = self.packs | {number: Pack(files.PACK, number, size, entries)}

    def pieces(self, pack: Pack) -> Iterator[bytes]:
        """A pack's bytes. Raises StorageError or OSError."""
        disk = self._memory if pack.name in self._memory.names() else self._store.disk
        for offset in range(0, pack.size, PIECE_BYTES):
            piece = disk.read(pack.name, offset, PIECE_BYTES)
            if self._store.is_closed:  # The next store on this folder may use the name again.
                raise StorageError("the store has been closed")
            yield piece

    def release(self, pack: Pack) -> None:
        """Let go of a pack that has been read."""
        del self.packs[pack.number]
        if pack.pins:
            self._store.maintenance.unpin(pack)
        else:
            self._memory.remove(pack.name)

    def close(self) -> None:
        for pack in list(self.packs.values()):
            self.release(pack)

    def memory_bytes(self) -> int:
        return self._memory.memory_bytes()

    def is_taking_room(self) -> bool:
        """Whether it keeps any pack that the store has finished with."""
        return any(pack.pins and not pack.live_pages for pack in self.packs.values())

    def _find_checkpoint(self) -> Checkpoint | None:
        store, checkpoint = self._store, self._store.maintenance.checkpoint
        # Only the log has the messages that have moved out of a pack that was unlisted since.
        wanted = min(max(self._position, checkpoint.earliest_cut()), store.barrier())
        if checkpoint.position >= wanted:
            return msgspec.structs.replace(checkpoint, unlisted_at=0)
        if store.space.full:
            return None if store.pager.discarded else self._flush_to_memory()
        store.maintenance.request_checkpoint(wanted)
        return None

    def _flush_to_memory(self) -> Checkpoint | None:
        """The flush is never applied, so the store goes on as if there had been none."""
        contents, committer = self._store.contents, self._store.committer
        position = committer.cut()  # First, as ending a unit may add to the pages.
        pages = [page for page in contents.pager.unwritten if page.lane.durable]
        self._flush = Flush(contents, pages, max(contents.packs, default=0) + 1, spill=False)
        salt = self._store.maintenance.checkpoint.salt
        self._flush.add_checkpoint(salt, position, committer.epoch, [])
        return self._flush.checkpoint


def install_pack(disk: Disk, number: int, pieces: Iterable[bytes]) -> None:
    with closing(disk.open(files.numbered(files.PACK, number))) as file:
        offset = 0
        for piece in pieces:
            file.write(offset, [piece])
            offset += len(piece)
        file.sync()


def install_checkpoint(disk: Disk, checkpoint: Checkpoint, salt: int) -> None:
    """Make a store of a folder that has only a snapshot's packs. No two folders share a salt."""
    begin_log(disk, checkpoint.position)
    write_checkpoint(disk, msgspec.structs.replace(checkpoint, salt=salt))
