"""The file that says how far the log is known to reach.

A log that has lost its end looks like one that was never longer, so this is kept apart from it.
The file has two slots, written in place: one holds what was last synced, while the other may tear.
"""

import struct
from contextlib import closing
from typing import Final

from xxhash import xxh3_64_intdigest

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.errors import CorruptionError

_SLOT: Final = struct.Struct("<QQ")  # a position, and its checksum
_OFFSETS: Final = (len(files.HEADER), len(files.HEADER) + _SLOT.size)


def _slot(position: int) -> bytes:
    return _SLOT.pack(position, xxh3_64_intdigest(position.to_bytes(8, "little")))


def read_reach(disk: Disk) -> int:
    """Zero if there is no such file, as in a folder that release 0.1 wrote."""
    if files.REACH not in disk.names():
        return 0
    return _furthest_slot(disk)[0]


def _furthest_slot(disk: Disk) -> tuple[int, int]:
    """Its position and offset."""
    path, data = disk.path(files.REACH), disk.read(files.REACH)
    files.check_header(path, data)
    slots = [(int.from_bytes(data[at : at + 8], "little"), at) for at in _OFFSETS]
    whole = [(position, at) for position, at in slots if data.startswith(_slot(position), at)]
    if not whole:
        raise CorruptionError(path, _OFFSETS[0], "both of its checksums fail")
    return max(whole)


def reset_reach(disk: Disk, position: int) -> None:
    """The only way to lower it."""
    files.replace(disk, files.REACH, [_slot(position)] * len(_OFFSETS))


class ReachWriter:
    """Its method waits for the disk, so it runs on a worker."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._synced_offset = 0  # Of the slot to leave alone, once that is known.

    def write(self, position: int, *, sync: bool) -> None:
        if not self._synced_offset and files.REACH not in self._disk.names():
            reset_reach(self._disk, position)
        with closing(self._disk.open(files.REACH)) as file:
            if not self._synced_offset:
                file.sync()  # What a killed process wrote may be only in the kernel's cache.
                self._synced_offset = _furthest_slot(self._disk)[1]
            offset = sum(_OFFSETS) - self._synced_offset
            file.write(offset, [_slot(position)])
            if sync:
                file.sync()
                self._synced_offset = offset
