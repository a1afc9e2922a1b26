"""What all files in a data folder share: names, first bytes, and how one is replaced."""

import re
import struct
from collections.abc import Sequence
from contextlib import closing
from typing import Final

from leveret.storage.disks.disk import Disk
from leveret.storage.errors import CorruptionError, StorageError

FORMAT_VERSION: Final = 2

CHECKPOINT: Final = "checkpoint"
MEMBER: Final = "member"
REACH: Final = "reach"
RESERVE: Final = "reserve"
RESTORING: Final = "restore.unfinished"
LOG: Final = "log"
PACK: Final = "pack"
SPILL: Final = "spill"
UNFINISHED: Final = ".tmp"

_MAGIC: Final = b"LEVERET\0"
# The version stands twice, once inverted, so that a damaged one is not taken for a newer one.
_HEADER: Final = struct.Struct("<8sII")
_INVERT: Final = 0xFFFFFFFF
HEADER: Final = _HEADER.pack(_MAGIC, FORMAT_VERSION, FORMAT_VERSION ^ _INVERT)


def numbered(kind: str, number: int) -> str:
    return f"{number:020d}.{kind}"


def numbers(disk: Disk, kind: str) -> list[int]:
    """The numbers of the files of one kind, in order."""
    return sorted(
        int(name[:20]) for name in disk.names() if re.fullmatch(rf"\d{{20}}\.{kind}", name)
    )


def unfinished(disk: Disk) -> list[str]:
    """What `replace` was writing when it was interrupted."""
    pattern = rf"({CHECKPOINT}|{MEMBER}|{REACH}|\d{{20}}\.{LOG}){re.escape(UNFINISHED)}"
    return [name for name in disk.names() if re.fullmatch(pattern, name)]


def refuse_unfinished_restore(disk: Disk) -> None:
    if RESTORING in disk.names():
        raise StorageError(
            f"a restore into {disk.path('')} did not finish; run `leveret data restore` again"
        )


def check_header(path: str, data: bytes) -> None:
    if len(data) >= len(HEADER):
        magic, version, inverted = _HEADER.unpack_from(data)
        if magic == _MAGIC and version == inverted ^ _INVERT:
            if version > FORMAT_VERSION:
                raise StorageError(
                    f"{path} has format version {version}, and this release of Leveret reads "
                    f"up to version {FORMAT_VERSION}: upgrade Leveret"
                )
            return
    raise CorruptionError(path, 0, "the file header is not Leveret's")


def replace(disk: Disk, name: str, chunks: Sequence[bytes]) -> None:
    """Write a file, after its header, so that a crash leaves either the old or the whole new."""
    temporary = name + UNFINISHED
    try:
        with closing(disk.open(temporary)) as file:
            file.write(0, [HEADER, *chunks])
            file.sync()
        disk.rename(temporary, name)
    except OSError:
        disk.remove(temporary)
        raise
    disk.sync_names()
