"""Writing a snapshot as a backup, and reading backups back into a folder.

An incremental backup has a whole checkpoint, and leaves out the packs that its base has. A store
uses a pack's number again after a restart, and each node of a cluster numbers its own. So packs
are matched by their contents, and a restore numbers them afresh.
"""

import secrets
from collections.abc import Callable, Iterator
from itertools import chain

import msgspec
from xxhash import xxh3_128

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import CorruptionError
from leveret.storage.formats.backup import (
    About,
    BackupError,
    Base,
    FrameReader,
    FrameWriter,
    Kind,
    PackId,
)
from leveret.storage.formats.checkpoint import Checkpoint, PackState
from leveret.storage.formats.packfile import Extent, read_pages, read_table
from leveret.storage.lanes.pack import Pack
from leveret.storage.snapshot import Snapshot, install_checkpoint, install_pack

_PAGES_PER_READ = 16


class BackupWriter:
    def __init__(
        self,
        snapshot: Snapshot,
        base: Base,
        time_ms: int,
        source: str,
        shard: int = 0,
        shards: int = 1,
    ) -> None:
        """The snapshot must be prepared."""
        pack_bytes = sum(pack.size for pack in snapshot.packs.values())
        self.about = About(
            secrets.token_hex(8), time_ms, source, base.chain, pack_bytes, shard, shards
        )
        self.done_bytes = 0
        """Of `about.pack_bytes`."""
        self._snapshot = snapshot
        self._frames = FrameWriter(self.about.id)
        self._in_base = set(base.packs) if base.chain else set()
        self._sizes_in_base = {each.size for each in self._in_base}
        self._index: list[PackId] = []

    def parts(self) -> Iterator[Iterator[bytes]]:
        """Run this with the store. Each part waits for the disk, so run that on a thread."""
        yield self._frames.value(Kind.ABOUT, self.about)
        yield self._frames.value(Kind.CHECKPOINT, self._snapshot.checkpoint)
        for pack in list(self._snapshot.packs.values()):
            yield self._pack(pack)
            self._snapshot.release(pack)
        yield self._frames.ending(self._index)

    def _pack(self, pack: Pack) -> Iterator[bytes]:
        if not pack.checksum and pack.size in self._sizes_in_base:
            for _ in self._pieces(pack):
                yield b""
        if PackId(pack.size, pack.checksum) in self._in_base:
            self.done_bytes += pack.size
        else:
            for piece in self._pieces(pack):
                self.done_bytes += len(piece)
                yield self._frames.frame(Kind.PIECE, piece)
        self._index.append(PackId(pack.size, pack.checksum))
        yield self._frames.frame(Kind.PACK, msgspec.msgpack.encode(self._index[-1]))

    def _pieces(self, pack: Pack) -> Iterator[bytes]:
        hasher = xxh3_128()
        for piece in self._snapshot.pieces(pack):
            hasher.update(piece)
            yield piece
        pack.checksum = hasher.hexdigest()


class BackupChain:
    """Reads a full backup and then each that adds to it, and checks every byte and message.

    Its methods raise BackupError, or the disk's OSError.
    """

    about: About
    """This and `checkpoint` are the last backup's."""
    checkpoint: Checkpoint

    def __init__(
        self,
        disk: Disk | None = None,
        base: Base | None = None,
        on_progress: Callable[[int, int], None] = lambda done_bytes, all_bytes: None,
        other_disk: Callable[[int], Disk | None] = lambda shard: None,
    ) -> None:
        """Packs go to `disk`, if there is one. A `base` stands for backups that are not read."""
        base = base or Base()
        self.shards = [self]
        """Each further one has a chain of its own, on the `other_disk` of its number."""
        self._other_disk = other_disk
        self._other_bases = dict(enumerate(base.others, 1))
        self.disk = disk or MemoryDisk()
        self._keeps_packs = disk is not None
        self._on_progress = on_progress
        self._chain = base.chain
        self._numbers = dict.fromkeys(base.packs, 0)  # Here, of the last backup's packs.
        self._last_number = 0
        self._done_bytes = 0

    def read(self, name: str, read: Callable[[int], bytes]) -> None:
        """Read to the end of a file, which may be several backups one after another."""
        self._read_shards(FrameReader(name, read), read)
        while start := read(1):
            self._read_shards(FrameReader(f"what follows the backup in {name}", read, start), read)

    def install(self, definitions: dict[bytes, bytes]) -> None:
        """Make the disk a store, with these definitions added."""
        checkpoint = msgspec.structs.replace(
            self.checkpoint, definitions=self.checkpoint.definitions | definitions
        )
        install_checkpoint(self.disk, checkpoint, secrets.randbits(63))

    def _read_shards(self, frames: FrameReader, read: Callable[[int], bytes]) -> None:
        self._read_backup(frames, 0)
        if self.about.shards < len(self.shards):
            raise BackupError(f"{frames.name} has fewer shards than the backup before it")
        for shard in range(1, self.about.shards):
            if shard == len(self.shards):
                disk, base = self._other_disk(shard), self._other_bases.get(shard)
                self.shards.append(BackupChain(disk, base, self._on_progress))
            name = f"the part of {frames.name} for shard {shard}"
            self.shards[shard]._read_backup(FrameReader(name, read), shard)

    def _read_backup(self, frames: FrameReader, shard: int) -> None:
        self.about = frames.value(Kind.ABOUT, About)
        if self.about.shard != shard:
            raise frames.damaged(f"it is of shard {self.about.shard}, where {shard} was due")
        self._check_order(frames.name)
        checkpoint = frames.value(Kind.CHECKPOINT, Checkpoint)
        if not (0 <= checkpoint.position < 2**63 and 0 <= checkpoint.epoch < 2**63):
            raise frames.damaged("its checkpoint has no position")
        numbers: dict[PackId, int] = {}
        packs: dict[int, PackState] = {}
        self._done_bytes = 0
        for _, state in sorted(checkpoint.packs.items()):
            pack_id, number = self._read_pack(frames, state)
            numbers[pack_id], packs[number] = number, state
        index = frames.value(Kind.INDEX, list[PackId])
        if index != list(numbers) or len(index) != len(checkpoint.packs):
            raise frames.damaged("its index does not match its packs")
        frames.end()
        for number in set(self._numbers.values()).difference(packs):
            self.disk.remove(files.numbered(files.PACK, number))
        self._chain, self._numbers = [*self._chain, self.about.id], numbers
        self.checkpoint = msgspec.structs.replace(checkpoint, packs=packs, unlisted_at=0)

    def _check_order(self, name: str) -> None:
        bases, count = self.about.bases, len(self._chain)
        if bases == self._chain:
            return
        if not bases:
            raise BackupError(f"{name} is a full backup, so nothing may come before it")
        if bases[:count] != self._chain:
            raise BackupError(f"{name} does not add to the backup that comes before it")
        raise BackupError(
            f"{name} is an incremental backup, and {len(bases) - count} of the {len(bases)} that "
            "it adds to must still come before it, the full one first"
        )

    def _read_pack(self, frames: FrameReader, state: PackState) -> tuple[PackId, int]:
        pieces, hasher = frames.pieces(), xxh3_128()

        def counted(piece: bytes) -> bytes:
            hasher.update(piece)
            self._advance(len(piece))
            return piece

        first = next(pieces, None)
        if first is not None:
            self._last_number += 1
            install_pack(self.disk, self._last_number, map(counted, chain([first], pieces)))
        pack_id = frames.decode(frames.closing_frame(Kind.PACK), PackId)
        if first is None:
            if pack_id not in self._numbers:
                raise frames.damaged("a pack is neither here nor in the backup before")
            self._advance(pack_id.size)
            return pack_id, self._numbers[pack_id]
        name = files.numbered(files.PACK, self._last_number)
        if pack_id != PackId(self.disk.size(name), hasher.hexdigest()):
            raise frames.damaged("a pack's checksum fails")
        self._check_pages(frames.name, name, state)
        if not self._keeps_packs:
            self.disk.remove(name)
        return pack_id, self._last_number

    def _check_pages(self, backup: str, name: str, state: PackState) -> None:
        """The broker sends its packs unread, so only this finds one that its disk has spoiled."""
        try:
            rows = zip(read_table(self.disk, name), state.alive, strict=True)
            live = {Extent(name, row.offset, row.size, row.slots) for row, alive in rows if alive}
            extents = sorted(live)
            for start in range(0, len(extents), _PAGES_PER_READ):
                read_pages(self.disk, extents[start : start + _PAGES_PER_READ])
        except Exception as error:  # noqa: BLE001 - bytes from outside can fail the decoders in any way
            problem = error.problem if isinstance(error, CorruptionError) else repr(error)
            raise BackupError(
                f"{backup} holds messages that were damaged before they were backed up "
                f"({problem}); run `leveret data check` on the broker's folder"
            ) from None

    def _advance(self, size_bytes: int) -> None:
        self._done_bytes += size_bytes
        self._on_progress(self._done_bytes, self.about.pack_bytes)
