"""Opening a data folder: the checkpoint, the tables of its packs, then the log after it.

Reading changes nothing, so a folder that is refused is left as it was. Only `tidy` writes.
"""

import logging
import secrets
from contextlib import closing
from typing import Final

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.errors import CorruptionError
from leveret.storage.formats.checkpoint import Checkpoint, PackState, write_checkpoint
from leveret.storage.formats.journal import replay
from leveret.storage.formats.log import Batch, Segment, begin_log
from leveret.storage.formats.packfile import Entry, read_table
from leveret.storage.formats.reach import read_reach
from leveret.storage.formats.states import RECOVERED, SETTLED
from leveret.storage.lanes.contents import Contents
from leveret.storage.lanes.pack import Pack
from leveret.storage.lanes.page import Page
from leveret.storage.space import Space

log: Final = logging.getLogger("leveret.storage")


def create_if_new(disk: Disk) -> None:
    """The log comes first, so a checkpoint without a log is always a sign of loss."""
    if files.CHECKPOINT in disk.names():
        return
    logs = [files.numbered(files.LOG, number) for number in files.numbers(disk, files.LOG)]
    is_unused = logs in ([], [files.numbered(files.LOG, 0)]) and not files.numbers(disk, files.PACK)
    if (
        not is_unused
        or read_reach(disk)
        or any(disk.size(name) != len(files.HEADER) for name in logs)
    ):
        raise CorruptionError(disk.path(files.CHECKPOINT), 0, "the file is missing")
    begin_log(disk, 0)
    write_checkpoint(disk, Checkpoint(salt=secrets.randbits(63)))


class Recovery:
    """Fills `contents` from the disk, or raises StorageError."""

    def __init__(self, disk: Disk, contents: Contents, checkpoint: Checkpoint) -> None:
        self._disk = disk
        self._contents = contents
        self.checkpoint = checkpoint
        self.position = self.checkpoint.position
        self.epoch = self.checkpoint.epoch
        self.reach = 0
        self._last_segment = ""
        self._whole_bytes = 0
        self._torn = b""

    def run(self) -> None:
        self.load_checkpoint()
        for number, state in self.checkpoint.packs.items():
            entries = read_table(self._disk, files.numbered(files.PACK, number))
            self.load_pack(number, state, entries)
        self.order_pages()
        self._replay_log()
        self.reach = read_reach(self._disk)
        if self.position < self.reach:
            path = self._disk.path(self._last_segment)
            raise CorruptionError(path, self._whole_bytes, shortfall(self.position, self.reach))
        self.finish()

    def load_checkpoint(self) -> None:
        self._contents.definitions.update(self.checkpoint.definitions)
        for number, state in self.checkpoint.lanes.items():
            lane = self._contents.lane(number)
            lane.next_seq = lane.logged_seq = state.next_seq
            # Later numbers were those of transient messages, and others are given them again.
            lane.failures = {seq: n for seq, n in state.failures.items() if seq < lane.next_seq}
            lane.deferred = {seq: ms for seq, ms in state.deferred.items() if seq < lane.next_seq}

    def load_pack(self, number: int, state: PackState, entries: list[Entry]) -> None:
        name = files.numbered(files.PACK, number)
        pack = Pack(files.PACK, number, self._disk.size(name), entries)
        self._contents.packs[number] = pack
        for index, entry in enumerate(entries):
            states = state.touched.get(index) or entry.states or bytes([RECOVERED]) * entry.slots
            if state.alive[index] and RECOVERED in states:
                page = self._add_page(entry, states)
                self._contents.pager.attach(page, pack, index)
                if index in state.touched:
                    self._contents.pager.touched[page] = None
        if pack.live_pages == 0:
            self._contents.pager.emptied.append(pack)

    def order_pages(self) -> None:
        for lane in self._contents.lanes.values():
            lane.pages.sort(key=_first_seq)

    def finish(self) -> None:
        self._contents.recount(self._disk)
        self._contents.journal.start = self.position

    def tidy(self, space: Space) -> None:
        """Make what was read durable, and only then clear away what it does not need.

        After a killed process, what was read may be only in the kernel's cache.
        """
        disk = self._disk
        if self._torn:
            kept = f"{self._last_segment}.torn-at-{self._whole_bytes}"
            while kept in disk.names():  # An earlier crash tore the same place.
                kept += "+"
            saved = space.attempt(lambda: _save(disk, kept, self._torn))
            log.warning(
                "Trimmed %d bytes of an unfinished write from %s at offset %d; %s",
                len(self._torn),
                disk.path(self._last_segment),
                self._whole_bytes,
                f"a copy is in {kept}" if saved else "there is no room for a copy",
            )
        with closing(disk.open(self._last_segment)) as file:
            file.truncate(self._whole_bytes)
            file.sync()
        disk.sync_names()
        if disk.read(files.CHECKPOINT, 0, len(files.HEADER)) != files.HEADER:
            # From now on the log may hold what an older release would pass over.
            space.attempt(lambda: write_checkpoint(disk, self.checkpoint))
        for name in files.unfinished(disk):
            disk.remove(name)
        for kind in (files.PACK, files.SPILL):
            for number in files.numbers(disk, kind):
                if kind == files.SPILL or number not in self.checkpoint.packs:
                    disk.remove(files.numbered(kind, number))

    def _add_page(self, entry: Entry, states: bytes) -> Page:
        lane = self._contents.lane(entry.lane)
        page = Page(lane, entry.first_seq, entry.first_ms)
        page.freeze(states.rstrip(b"\0"))  # Numbers after the last that was logged are used again.
        page.live = page.ready = len(states) - states.count(SETTLED)
        page.ready_bytes = entry.body_bytes
        page.min_ttl_ms = entry.min_ttl_ms
        lane.pages.append(page)
        lane.ready += page.ready
        lane.ready_bytes += page.ready_bytes
        return page

    def _replay_log(self) -> None:
        numbers = needed_segments(self._disk, self.position)
        if not numbers:
            raise CorruptionError(self._disk.path(f"*.{files.LOG}"), 0, "the log is missing")
        for number in numbers:
            segment = Segment(self._disk, self.checkpoint.salt, number)
            files.check_header(segment.path, segment.data)
            self._check_no_gap(segment, 0, number)
            offset = len(files.HEADER)
            for batch in segment.batches():
                if batch.offset != offset:
                    raise CorruptionError(segment.path, offset, "a batch's checksum fails")
                self._check_no_gap(segment, offset, batch.position)
                self.replay_batch(segment, batch)
                offset = batch.end_offset
            if offset < len(segment.data) and number != numbers[-1]:
                raise CorruptionError(segment.path, offset, "a batch's checksum fails")
            self._last_segment, self._whole_bytes = segment.name, offset
            self._torn = segment.torn_tail(offset)

    def _check_no_gap(self, segment: Segment, offset: int, position: int) -> None:
        if position > self.position:
            missing = f"the log from position {self.position} to {position} is missing"
            raise CorruptionError(segment.path, offset, missing)

    def replay_batch(self, segment: Segment, batch: Batch) -> None:
        """Apply the part of a batch that the checkpoint does not already hold."""
        if batch.end_position > self.position:
            try:
                replay(batch.records[max(0, self.position - batch.position) :], self._contents)
            except (ValueError, IndexError) as error:
                raise CorruptionError(segment.path, batch.offset, str(error)) from error
            self.position = batch.end_position
        self.epoch = max(self.epoch, batch.epoch)


def needed_segments(disk: Disk, position: int) -> list[int]:
    """The segments from the one that holds `position` on."""
    numbers = files.numbers(disk, files.LOG)
    earlier = sum(number <= position for number in numbers)
    return numbers[max(0, earlier - 1) :]


def shortfall(position: int, reach: int) -> str:
    return f"the log ends at position {position}, but had been synced up to {reach}"


def _first_seq(page: Page) -> int:
    return page.first_seq


def _save(disk: Disk, name: str, data: bytes) -> None:
    try:
        with closing(disk.open(name)) as file:
            file.write(0, [data])
            file.sync()
    except OSError:
        disk.remove(name)
        raise
    disk.sync_names()  # The copy must exist before the original is trimmed.
