"""Files in memory, so that a broker without a data folder runs the same store as one with."""

import errno
import os
import sys
from collections.abc import Sequence


class MemoryFile:
    def __init__(self, content: bytearray) -> None:
        self._content = content

    def write(self, offset: int, chunks: Sequence[bytes]) -> None:
        for chunk in chunks:
            self._content[offset : offset + len(chunk)] = chunk
            offset += len(chunk)

    def allocate(self, offset: int, size: int) -> None:
        """There is no disk to claim space on."""

    def clear(self, offset: int, size: int) -> None:
        """Nor any sync to speed up."""

    def truncate(self, size: int) -> None:
        del self._content[size:]

    def sync(self) -> None:
        """A write is as lasting as it will ever be."""

    def close(self) -> None:
        """The content stays with the disk."""


class MemoryDisk:
    def __init__(self) -> None:
        self._files: dict[str, bytearray] = {}

    def path(self, name: str) -> str:
        return name

    def names(self) -> list[str]:
        return list(self._files)

    def size(self, name: str) -> int:
        return len(self._content(name))

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        return bytes(self._content(name)[offset : None if size < 0 else offset + size])

    def open(self, name: str) -> MemoryFile:
        return MemoryFile(self._files.setdefault(name, bytearray()))

    def rename(self, name: str, new_name: str) -> None:
        self._files[new_name] = self._files.pop(name)

    def remove(self, name: str) -> None:
        self._files.pop(name, None)

    def uncache(self, name: str) -> None:
        """There is only the one copy."""

    def sync_names(self) -> None:
        """A name is as lasting as it will ever be."""

    def free_bytes(self) -> int:
        return sys.maxsize

    def memory_bytes(self) -> int:
        return sum(map(len, self._files.values()))

    def close(self) -> None:
        """The files stay, for a store that reopens them."""

    def _content(self, name: str) -> bytearray:
        if name not in self._files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        return self._files[name]
