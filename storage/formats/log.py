"""The log's segment files, each named for the position it starts at and holding whole batches.

A batch is written only once the one before it is synced. So a power cut can tear only the last
batch, and damage that has a whole batch anywhere after it is corruption.

A batch header's checksum is seeded with the folder's salt and the batch's place, so that a copy
of a batch inside some message's body is never taken for one.

The last segment may end in zeros. They are space claimed ahead, which makes a small batch's sync a
third faster, as neither the file's size nor its map of blocks need be synced with it.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final, NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.formats.reach import reset_reach

_MARK: Final = b"BTCH"
_FIELDS: Final = struct.Struct("<4sQQQQ")  # mark, position, epoch, size, checksum of the records
BATCH_HEADER_BYTES: Final = _FIELDS.size + 8  # and then the checksum of those fields
_HASHED_BYTES: Final = 63 * 1024
"""Hashing more at once hands over the GIL, and getting that back takes longer than the hashing."""
_LONG_CHUNK_BYTES: Final = 4 * 1024 * 1024


class Batch(NamedTuple):
    offset: int
    position: int
    epoch: int
    records: bytes

    @property
    def end_offset(self) -> int:
        return self.offset + BATCH_HEADER_BYTES + len(self.records)

    @property
    def end_position(self) -> int:
        return self.position + len(self.records)


def _header_checksum(fields: bytes, salt: int, segment: int, offset: int) -> bytes:
    seed = (salt + segment + offset) % 2**64
    return xxh3_64_intdigest(fields, seed).to_bytes(8, "little")


def batch_header(
    place: tuple[int, int, int], position: int, epoch: int, chunks: Sequence[bytes]
) -> bytes:
    """`place` is the folder's salt, the segment's number and the batch's offset."""
    hasher = xxh3_64()
    for chunk in chunks:
        if len(chunk) > _LONG_CHUNK_BYTES:
            hasher.update(chunk)
        else:
            for start in range(0, len(chunk), _HASHED_BYTES):
                hasher.update(memoryview(chunk)[start : start + _HASHED_BYTES])
    fields = _FIELDS.pack(_MARK, position, epoch, sum(map(len, chunks)), hasher.intdigest())
    return fields + _header_checksum(fields, *place)


class Segment:
    """A segment file, read whole."""

    def __init__(self, disk: Disk, salt: int, number: int) -> None:
        self.number = number
        self.name = files.numbered(files.LOG, number)
        self.path = disk.path(self.name)
        self.data = disk.read(self.name)
        self._salt = salt

    def batches(self) -> Iterator[Batch]:
        """Every whole batch. Any bytes between two of them are damage."""
        offset = self.data.find(_MARK, len(files.HEADER))
        while offset >= 0:
            batch = self._batch_at(offset)
            if batch is not None:
                yield batch
            offset = self.data.find(_MARK, offset + 1 if batch is None else batch.end_offset)

    def torn_tail(self, offset: int) -> bytes:
        """What follows the last segment's last batch, less any space claimed ahead."""
        return self.data[offset:].rstrip(b"\0")

    def chained_batches(self) -> Iterator[Batch]:
        """The whole batches, when the salt is lost: each header is trusted to lead to the next."""
        offset = len(files.HEADER)
        while (start := offset + BATCH_HEADER_BYTES) <= len(self.data):
            mark, position, epoch, size, checksum = _FIELDS.unpack_from(self.data, offset)
            records = self.data[start : start + size]
            if mark == _MARK and xxh3_64_intdigest(records) == checksum:
                yield Batch(offset, position, epoch, records)
            offset = start + size

    def _batch_at(self, offset: int) -> Batch | None:
        start = offset + BATCH_HEADER_BYTES
        fields, checksum = self.data[offset : start - 8], self.data[start - 8 : start]
        if checksum != _header_checksum(fields, self._salt, self.number, offset):
            return None
        _, position, epoch, size, records_checksum = _FIELDS.unpack(fields)
        records = self.data[start : start + size]
        if xxh3_64_intdigest(records) != records_checksum:
            return None
        return Batch(offset, position, epoch, records)


def begin_log(disk: Disk, position: int) -> None:
    """Begin an empty log, in place of any that there was."""
    _create_segment(disk, position)
    reset_reach(disk, position)


def _create_segment(disk: Disk, position: int) -> None:
    files.replace(disk, files.numbered(files.LOG, position), [])


class LogWriter:
    """Appends to the last segment. Its methods wait for the disk, so they run on a worker."""

    def __init__(self, disk: Disk, salt: int, position: int, segment_bytes: int) -> None:
        self._disk = disk
        self._salt = salt
        self._segment_bytes = segment_bytes
        self._segments = files.numbers(disk, files.LOG)
        name = files.numbered(files.LOG, self._segments[-1])
        self._offset = self._claimed = disk.size(name)
        self._file = disk.open(name)
        self._end_position = position

    def append(self, position: int, epoch: int, chunks: Sequence[bytes]) -> None:
        """Write and sync one batch. After an OSError the log is as it was."""
        self._roll_if_full(position)
        size = sum(map(len, chunks))
        header = batch_header(
            (self._salt, self._segments[-1], self._offset), position, epoch, chunks
        )
        try:
            self._claim_ahead(BATCH_HEADER_BYTES + size)
            self._file.write(self._offset, [header, *chunks])
        except OSError:
            self._cut_back()
            raise
        self._file.sync()
        self._offset += BATCH_HEADER_BYTES + size
        self._end_position = position + size

    def trim(self, position: int) -> None:
        """Delete the segments that a durable checkpoint at `position` has made needless."""
        self._remove_before(position)
        self._roll_if_full(max(position, self._end_position))
        self._remove_before(position)

    def close(self) -> None:
        self._file.close()

    def _claim_ahead(self, batch_bytes: int) -> None:
        step_bytes = self._segment_bytes // 16
        if batch_bytes < step_bytes // 64 and self._offset + batch_bytes > self._claimed:
            self._claimed = self._offset + step_bytes
            with suppress(OSError):  # If the batch does not fit either, its write will say so.
                self._file.clear(self._offset, step_bytes)

    def _cut_back(self) -> None:
        """Synced, or what is cut could come back after a crash, in a segment no longer the last."""
        self._file.truncate(self._offset)
        self._file.sync()
        self._claimed = self._offset

    def _remove_before(self, position: int) -> None:
        while len(self._segments) > 1 and self._segments[1] <= position:
            self._disk.remove(files.numbered(files.LOG, self._segments.pop(0)))

    def _roll_if_full(self, position: int) -> None:
        if self._offset >= self._segment_bytes and position > self._segments[-1]:
            if self._claimed > self._offset:
                self._cut_back()
            _create_segment(self._disk, position)
            file = self._disk.open(files.numbered(files.LOG, position))
            self._file.close()
            self._file = file
            self._segments.append(position)
            self._offset = self._claimed = len(files.HEADER)
