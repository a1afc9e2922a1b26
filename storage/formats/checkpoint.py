"""The checkpoint file: with the packs that it lists, the whole store as of one log position.

Its size follows the number of definitions, lanes and packs, and not the number of messages. It
holds its content twice, since nothing else says what the packs' messages belong to.
"""

import struct

import msgspec
from xxhash import xxh3_64_intdigest

from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk
from leveret.storage.errors import CorruptionError

_PREFIX = struct.Struct("<QQ")  # the size and checksum of a copy


class LaneState(msgspec.Struct, array_like=True, gc=False):
    next_seq: int
    failures: dict[int, int]
    deferred: dict[int, int] = {}


class PackState(msgspec.Struct, array_like=True):
    alive: bytes
    """For each page in the pack's table, whether any of it is left."""
    touched: dict[int, bytes]
    """The slot states of the pages that have lost some messages since they were written."""


class Checkpoint(msgspec.Struct):
    salt: int
    """Random, and fixed for the life of the folder."""
    position: int = 0
    epoch: int = 0
    definitions: dict[bytes, bytes] = {}
    lanes: dict[int, LaneState] = {}
    packs: dict[int, PackState] = {}
    unlisted_at: int = 0
    """The position by which the packs that were later taken off the list were all settled."""

    def earliest_cut(self) -> int:
        """The log cannot be cut back before this position."""
        return max(self.position, self.unlisted_at)

    def without(self, packs: list[int], settled_at: int) -> "Checkpoint":
        kept = {number: pack for number, pack in self.packs.items() if number not in packs}
        return msgspec.structs.replace(
            self, packs=kept, unlisted_at=max(self.unlisted_at, settled_at)
        )


def lane_states(
    lanes: list[int], next_seqs: list[int], with_failures: dict[int, LaneState]
) -> dict[int, LaneState]:
    """Those of the lanes that have logged a message."""
    nothing: dict[int, int] = {}
    pairs = zip(lanes, next_seqs, strict=True)
    return {lane: LaneState(seq, nothing, nothing) for lane, seq in pairs if seq} | with_failures


def write_checkpoint(disk: Disk, checkpoint: Checkpoint) -> None:
    content = msgspec.msgpack.encode(checkpoint)
    prefix = _PREFIX.pack(len(content), xxh3_64_intdigest(content))
    files.replace(disk, files.CHECKPOINT, [prefix, content] * 2)


def read_checkpoint(disk: Disk) -> Checkpoint:
    path, data = disk.path(files.CHECKPOINT), disk.read(files.CHECKPOINT)
    files.check_header(path, data)
    first, middle = _copy_at(data, len(files.HEADER)), _middle(data)
    if first is None:
        raise CorruptionError(path, len(files.HEADER), "its first copy's checksum fails")
    if data[len(files.HEADER) : middle] != data[middle:]:
        offset = len(files.HEADER) + _PREFIX.size + len(first)
        raise CorruptionError(path, offset, "its second copy differs from the first")
    return msgspec.msgpack.decode(first, type=Checkpoint)


def surviving_copy(data: bytes) -> Checkpoint | None:
    """Whichever copy in a damaged checkpoint file is whole."""
    content = _copy_at(data, len(files.HEADER)) or _copy_at(data, _middle(data))
    return msgspec.msgpack.decode(content, type=Checkpoint) if content else None


def _middle(data: bytes) -> int:
    return (len(files.HEADER) + len(data)) // 2


def _copy_at(data: bytes, offset: int) -> bytes | None:
    start = offset + _PREFIX.size
    if start > len(data):
        return None
    size, checksum = _PREFIX.unpack_from(data, offset)
    content = data[start : start + size]
    return content if len(content) == size and xxh3_64_intdigest(content) == checksum else None
