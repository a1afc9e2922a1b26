"""Reading a whole data folder past any damage, to learn what is wrong and what is left.

Unlike recovery it reads every page, and stops at nothing but a newer format. It writes nothing.
Only bytes that a checksum vouches for get into `contents`.
"""

import errno
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import CorruptionError, StorageError
from leveret.storage.formats.blocks import REFERENCES
from leveret.storage.formats.checkpoint import (
    Checkpoint,
    PackState,
    read_checkpoint,
    surviving_copy,
)
from leveret.storage.formats.journal import replay
from leveret.storage.formats.log import BATCH_HEADER_BYTES, Batch, Segment
from leveret.storage.formats.message import Message
from leveret.storage.formats.packfile import Entry, Extent, find_pages, read_pages, read_table
from leveret.storage.formats.reach import read_reach
from leveret.storage.lanes.contents import Contents
from leveret.storage.lanes.pack import Pack
from leveret.storage.lanes.page import Page
from leveret.storage.lanes.pager import Pager
from leveret.storage.recovery import Recovery, needed_segments, shortfall
from leveret.storage.repair.gap_replay import GapReplay
from leveret.storage.sizes import Sizes

T = TypeVar("T")

_BLOCK_BYTES = 4096


class Damage(NamedTuple):
    name: str
    offset: int
    problem: str


class _Inline:
    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        done(work())


class DamageScan:
    """Raises StorageError for a folder that is newer, or no data folder at all."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.contents = Contents(Pager(disk, _Inline(), Sizes(cache_bytes=0)), Sizes())
        self.damage: list[Damage] = []
        self.tear: Damage | None = None
        """An unfinished last write, which a broker trims by itself."""
        self.lost: Counter[int] = Counter()
        """By lane, the messages that were in damaged pages."""
        self.unknowns: list[str] = []
        """Losses that cannot be counted, in an operator's words."""
        self.orphans: dict[str, list[Message]] = {}
        """By pack, whole messages whose lane is not known."""
        self._bad_pages: list[Page] = []
        self._log_end: tuple[str, int] | None = None  # A name and offset, unless known to be lost.
        self._passing_over: bytes | None = None  # Damaged records since the last whole batch.

        self._refuse_foreign_folder()
        checkpoint = self._read_checkpoint()
        self._has_salt = checkpoint is not None
        self.checkpoint = checkpoint or Checkpoint(salt=secrets.randbits(63))
        self.position, self.epoch = self.checkpoint.position, self.checkpoint.epoch
        self._recovery = Recovery(disk, self.contents, self.checkpoint)
        self._replay = GapReplay(self.contents, overlaps_packs=checkpoint is None)
        self._recovery.load_checkpoint()
        if checkpoint is None:
            self._read_unlisted_packs()
        for number, state in self.checkpoint.packs.items():
            self._read_listed_pack(number, state)
        self._recovery.order_pages()
        self._read_log()
        self._check_reach()
        self.lost_from_log = self._replay.estimate_losses()
        """By lane, about how many messages the damaged parts of the log held."""
        for page in self._bad_pages:
            if page.live:
                self.lost[page.lane.id] += page.live
                page.lane.replay_settle(page.first_seq, page.slots())
        self._recovery.finish()

    def _refuse_foreign_folder(self) -> None:
        disk = self.disk
        names = [
            files.numbered(kind, number)
            for kind in (files.LOG, files.PACK)
            for number in files.numbers(disk, kind)
        ]
        names += {files.CHECKPOINT, files.REACH}.intersection(disk.names())
        if not names:
            raise StorageError(f"{disk.path('')} holds no Leveret data")
        for name in names:
            with suppress(CorruptionError):
                files.check_header(disk.path(name), _read_block(disk, name, 0))

    def _note(self, name: str, error: CorruptionError | OSError) -> None:
        if isinstance(error, CorruptionError):
            self.damage.append(Damage(name, error.offset, error.problem))
        else:
            self.damage.append(Damage(name, 0, f"{error.strerror}"))

    def _read_checkpoint(self) -> Checkpoint | None:
        try:
            return read_checkpoint(self.disk)
        except (CorruptionError, OSError) as error:
            self._note(files.CHECKPOINT, error)
        checkpoint = surviving_copy(read_what_remains(self.disk, files.CHECKPOINT))
        if checkpoint is None:
            self.unknowns.append(
                "the checkpoint: definitions and delivery counts older than the log are gone, "
                "and acknowledged messages may return"
            )
        return checkpoint

    def _read_listed_pack(self, number: int, state: PackState) -> None:
        entries = self._read_table(number, state)
        if entries is not None:
            self._recovery.load_pack(number, state, entries)
            self._verify_pages(self.contents.packs[number], entries)

    def _read_unlisted_packs(self) -> None:
        """Without a checkpoint any pack may matter. Of two copies of a page, the later is right."""
        seen: set[tuple[int, int]] = set()
        for number in reversed(files.numbers(self.disk, files.PACK)):
            entries = self._read_table(number, None)
            if entries is None:
                continue
            alive = bytes((entry.lane, entry.first_seq) not in seen for entry in entries)
            self._recovery.load_pack(number, PackState(alive, {}), entries)
            self._verify_pages(self.contents.packs[number], entries)
            for entry in entries:
                seen.add((entry.lane, entry.first_seq))
                lane = self.contents.lane(entry.lane)
                end = entry.first_seq + (len(entry.states.rstrip(b"\0")) or entry.slots)
                lane.next_seq = lane.logged_seq = max(lane.next_seq, end)

    def _read_table(self, number: int, state: PackState | None) -> list[Entry] | None:
        """A pack's table. If that is beyond saving, its messages become orphans."""
        name = files.numbered(files.PACK, number)
        try:
            return read_table(self.disk, name)
        except CorruptionError as error:
            self._note(name, error)
        pages, entries = find_pages(read_what_remains(self.disk, name))
        if entries is not None:
            return entries
        references = [page.pop(REFERENCES) for page in pages if REFERENCES in page]
        # With no shared blocks among them, and none missing, each has one table row.
        if state is not None and not references and len(pages) == len(state.alive):
            pages = [
                {slot: page[slot] for slot in page if _is_live(state, index, slot)}
                for index, page in enumerate(pages)
            ]
        else:
            self.unknowns.append(
                f"whatever {name} held beyond its first {len(pages)} pages, for unknown queues"
            )
        self.orphans[name] = [message for page in pages for message in page.values()]
        return None

    def _verify_pages(self, pack: Pack, entries: list[Entry]) -> None:
        bad_offsets = set()
        for extent in dict.fromkeys(Extent(pack.name, e.offset, e.size, e.slots) for e in entries):
            try:
                read_pages(self.disk, [extent])
            except CorruptionError as error:
                self._note(pack.name, error)
                bad_offsets.add(extent.offset)
        for page, entry in zip(pack.pages, entries, strict=True):
            if page is not None and entry.offset in bad_offsets:
                self._bad_pages.append(page)

    def _read_log(self) -> None:
        numbers = needed_segments(self.disk, self.position)
        if not numbers:
            self.damage.append(Damage(f"*.{files.LOG}", 0, "the log is missing"))
            self._lose_log("on")
        elif not self._has_salt:
            self.position = numbers[0]
        for number in numbers:
            self._read_segment(self._open_segment(number), is_last=number == numbers[-1])

    def _open_segment(self, number: int) -> Segment:
        try:
            return Segment(self.disk, self.checkpoint.salt, number)
        except OSError as error:
            name, remains = files.numbered(files.LOG, number), MemoryDisk()
            self._note(name, error)
            remains.open(name).write(0, [read_what_remains(self.disk, name)])
            return Segment(remains, self.checkpoint.salt, number)

    def _read_segment(self, segment: Segment, *, is_last: bool) -> None:
        self._skip_to(segment.number, segment, 0)
        try:
            files.check_header(segment.path, segment.data)
        except CorruptionError as error:
            self._note(segment.name, error)
        offset = len(files.HEADER)
        for batch in segment.batches() if self._has_salt else segment.chained_batches():
            if batch.offset != offset:
                self._pass_over(segment, offset, batch.offset)
            self._skip_to(batch.position, segment, batch.offset)
            self._apply(segment, batch)
            offset = batch.end_offset
        if not is_last:
            if offset < len(segment.data):
                self._pass_over(segment, offset, len(segment.data))
            return
        if torn := segment.torn_tail(offset):
            self.tear = Damage(segment.name, offset, f"{len(torn)} bytes")
        if len(segment.data) != offset and self._is_damaged(segment.name):
            self._lose_log("on")
        else:
            self._log_end = segment.name, offset
            self._passing_over = torn[BATCH_HEADER_BYTES:]

    def _check_reach(self) -> None:
        try:
            reach = read_reach(self.disk)
        except (CorruptionError, OSError) as error:
            self._note(files.REACH, error)
            return
        if self.position < reach:
            if self._log_end is not None:
                self.damage.append(Damage(*self._log_end, shortfall(self.position, reach)))
                self._lose_log(f"to {reach}")
            self.position, self.tear = reach, None

    def _is_damaged(self, name: str) -> bool:
        return any(each.name == name for each in self.damage)

    def _pass_over(self, segment: Segment, start: int, end: int) -> None:
        self.damage.append(Damage(segment.name, start, "a batch's checksum fails"))
        self._passing_over = segment.data[start + BATCH_HEADER_BYTES : end]

    def _skip_to(self, position: int, segment: Segment, offset: int) -> None:
        if position > self.position:
            if self._passing_over is None:
                problem = f"the log from position {self.position} to {position} is missing"
                self.damage.append(Damage(segment.name, offset, problem))
            self._lose_log(f"to {position}")
            self.position = position

    def _lose_log(self, extent: str) -> None:
        self._replay.skip(self._passing_over or b"")
        self.unknowns.append(
            f"the log from position {self.position} {extent}: its publishes and declarations "
            "are gone, and what it acknowledged or deleted may return"
        )

    def _apply(self, segment: Segment, batch: Batch) -> None:
        self._passing_over = None
        self.epoch = max(self.epoch, batch.epoch)
        if batch.end_position > self.position:
            try:
                replay(batch.records[self.position - batch.position :], self._replay)
            except (ValueError, IndexError) as error:
                self.damage.append(Damage(segment.name, batch.offset, str(error)))
                self._lose_log(f"to {batch.end_position}")
            self.position = batch.end_position


def read_what_remains(disk: Disk, name: str) -> bytes:
    """A file's bytes, with zeros for any blocks that the disk cannot read."""
    if name not in disk.names():
        return b""
    offsets = range(0, disk.size(name), _BLOCK_BYTES)
    return b"".join(_read_block(disk, name, offset) for offset in offsets)


def _read_block(disk: Disk, name: str, offset: int) -> bytes:
    try:
        return disk.read(name, offset, _BLOCK_BYTES)
    except OSError as error:
        if error.errno != errno.EIO:  # A file that is only forbidden must not be repaired away.
            raise
        return bytes(min(_BLOCK_BYTES, disk.size(name) - offset))


def _is_live(state: PackState, index: int, slot: int) -> bool:
    states = state.touched.get(index)
    return bool(state.alive[index] and (states is None or states[slot]))
