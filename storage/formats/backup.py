"""The backup file: a preamble, and then checksummed frames. It is written and read in one pass.

A *part* is any number of PIECE frames, and the frame that says what they were. The parts are ABOUT,
CHECKPOINT, a PACK for each pack, INDEX and END. Each checksum is seeded with the file's id and the
frame's offset, so no frame can be dropped, moved, or taken from another backup.

The file names no other file: a pack is known by its size and checksum.
"""

import os
import struct
from collections import deque
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Annotated, BinaryIO, Final, TypeVar

import msgspec
from xxhash import xxh3_64

from leveret.storage.disks.files import FORMAT_VERSION
from leveret.storage.errors import StorageError
from leveret.storage.formats.checkpoint import Checkpoint
from leveret.storage.sizes import MIB

T = TypeVar("T")

_MAGIC: Final = b"LEVERETB"
_PREAMBLE: Final = struct.Struct("<8sIIQ")  # magic, version, the version inverted, the file's id
_INVERT: Final = 0xFFFFFFFF
_HEAD: Final = struct.Struct("<BIQ")  # a frame's kind, and its payload's size and checksum
_OFFSET: Final = struct.Struct("<Q")
_MAX_PAYLOAD_BYTES: Final = MIB
_MAX_VALUE_BYTES: Final = 1024 * MIB

BackupId = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$", max_length=16)]


class BackupError(StorageError):
    """A backup cannot be used, or was not finished."""


class Kind(IntEnum):
    PIECE = 1
    ABOUT = 2
    CHECKPOINT = 3
    PACK = 4
    INDEX = 5
    END = 6
    FAILED = 7
    """Says why the broker gave up. It can stand anywhere, and nothing follows it."""


class PackId(msgspec.Struct, frozen=True):
    size: int
    checksum: str


class About(msgspec.Struct):
    id: BackupId
    time_ms: Annotated[int, msgspec.Meta(ge=0, lt=1 << 47)]
    """When it began."""
    source: str
    """The broker's cluster name."""
    bases: list[BackupId]
    """The backups that it adds to, the full one first."""
    pack_bytes: int
    """The size of all its packs, with those that are in its bases."""
    shard: Annotated[int, msgspec.Meta(ge=0)] = 0
    shards: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1
    """A broker with several writes a backup of each, in order, one after another."""


class Base(msgspec.Struct, forbid_unknown_fields=True):
    """What an incremental backup must know of the one before it."""

    chain: list[BackupId] = []
    """That backup, after its own bases."""
    packs: list[PackId] = []
    others: list["Base"] = []
    """The same for each further shard."""


def _checksum(kind: int, payload: bytes, seed: int) -> int:
    hasher = xxh3_64(bytes([kind]), seed % 2**64)
    hasher.update(payload)
    return hasher.intdigest()


class FrameWriter:
    def __init__(self, backup_id: str) -> None:
        self.offset = 0
        self._id = int(backup_id, 16)

    def frame(self, kind: Kind, payload: bytes = b"") -> bytes:
        """The first comes with the preamble."""
        preamble = b""
        if self.offset == 0:
            preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, FORMAT_VERSION ^ _INVERT, self._id)
        checksum = _checksum(kind, payload, self._id + self.offset + len(preamble))
        data = b"".join([preamble, _HEAD.pack(kind, len(payload), checksum), payload])
        self.offset += len(data)
        return data

    def value(self, kind: Kind, value: object) -> Iterator[bytes]:
        data = msgspec.msgpack.encode(value)
        for start in range(0, len(data), _MAX_PAYLOAD_BYTES):
            yield self.frame(Kind.PIECE, data[start : start + _MAX_PAYLOAD_BYTES])
        yield self.frame(kind)

    def ending(self, index: list[PackId]) -> Iterator[bytes]:
        index_offset = self.offset
        yield from self.value(Kind.INDEX, index)
        yield self.frame(Kind.END, _OFFSET.pack(index_offset))


def failure_frame(backup_id: str, offset: int, reason: str) -> bytes:
    """To follow this many bytes of a backup."""
    writer = FrameWriter(backup_id)
    writer.offset = offset
    return writer.frame(Kind.FAILED, reason.encode(errors="replace"))


class FrameReader:
    """Its methods raise BackupError. `read` may come up short only at the end."""

    def __init__(self, name: str, read: Callable[[int], bytes], start: bytes = b"") -> None:
        """`start` is what has been read already."""
        self.name = name
        self._read = read
        preamble = start + read(_PREAMBLE.size - len(start))
        self.offset = len(preamble)
        if not preamble:
            raise BackupError(f"{name} is empty")
        if not _MAGIC.startswith(preamble[: len(_MAGIC)]):
            raise BackupError(f"{name} is not a Leveret backup")
        _, version, inverted, self._id = _PREAMBLE.unpack(
            preamble + self._exactly(_PREAMBLE.size - len(preamble))
        )
        if version != inverted ^ _INVERT:
            raise self.damaged("its version is unreadable")
        if version > FORMAT_VERSION:
            raise BackupError(
                f"{name} has format version {version}, and this release of Leveret reads up to "
                f"version {FORMAT_VERSION}: upgrade Leveret"
            )
        self._kind, self._payload = 0, b""  # The frame that ended the last pieces.

    def pieces(self) -> Iterator[bytes]:
        """Those of the next part. Follow it with `closing_frame`."""
        while True:
            kind, size, checksum = _HEAD.unpack(self._exactly(_HEAD.size))
            if size > _MAX_PAYLOAD_BYTES:
                raise self.damaged("a frame is too long")
            seed = self._id + self.offset - _HEAD.size
            payload = self._exactly(size)
            if checksum != _checksum(kind, payload, seed):
                raise self.damaged("a checksum fails")
            if kind == Kind.FAILED:
                reason = payload.decode(errors="replace")
                raise BackupError(f"{self.name} is unfinished: {reason}")
            if kind != Kind.PIECE:
                self._kind, self._payload = kind, payload
                return
            yield payload

    def closing_frame(self, kind: Kind) -> bytes:
        if self._kind != kind:
            raise self.damaged(f"its {kind.name.lower()} is missing")
        return self._payload

    def value(self, kind: Kind, shape: type[T]) -> T:
        data = bytearray()
        for piece in self.pieces():
            data += piece
            if len(data) > _MAX_VALUE_BYTES:
                raise self.damaged(f"its {kind.name.lower()} is too long")
        self.closing_frame(kind)
        return self.decode(data, shape)

    def decode(self, data: bytes | bytearray, shape: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self.damaged(str(error)) from None

    def end(self) -> int:
        """Read the last frame, and return the offset of the index."""
        has_pieces = next(self.pieces(), None) is not None
        if has_pieces or len(self.closing_frame(Kind.END)) != _OFFSET.size:
            raise self.damaged("its end is missing")
        return int.from_bytes(self._payload, "little")

    def damaged(self, problem: str) -> BackupError:
        return BackupError(f"{self.name} is damaged before offset {self.offset}: {problem}")

    def _exactly(self, size: int) -> bytes:
        data = self._read(size) if size else b""
        self.offset += len(data)
        if len(data) < size:
            raise BackupError(f"{self.name} is cut short, after {self.offset} bytes")
        return data


def read_base(name: str, file: BinaryIO) -> Base:
    """Of one shard's backup in a file, it reads only the ends. Raises BackupError or OSError."""
    base, shards = _read_base(name, file)
    base.others = [_read_base(name, file)[0] for _ in range(1, shards)]
    if file.read(1):
        raise BackupError(f"{name} has more after its backup; give only the last of a chain")
    return base


def _read_base(name: str, file: BinaryIO) -> tuple[Base, int]:
    reader = FrameReader(name, file.read)
    about = reader.value(Kind.ABOUT, About)
    if file.seekable() and about.shards == 1:
        reader.offset = end_offset = file.seek(-_HEAD.size - _OFFSET.size, os.SEEK_END)
        try:
            reader.offset = file.seek(min(reader.end(), end_offset))
        except BackupError:
            raise BackupError(f"{name} is cut short, or damaged at its end") from None
    else:
        for _ in reader.value(Kind.CHECKPOINT, Checkpoint).packs:
            deque(reader.pieces(), maxlen=0)
            reader.closing_frame(Kind.PACK)
    index = reader.value(Kind.INDEX, list[PackId])
    reader.end()
    return Base([*about.bases, about.id], index), about.shards
