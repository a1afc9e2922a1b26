"""What the store asks of its surroundings: a flat folder of files, and threads to wait on it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class File(Protocol):
    """A file open for writing. Nothing written is sure to last until `sync` returns."""

    def write(self, offset: int, chunks: Sequence[bytes]) -> None: ...

    def allocate(self, offset: int, size: int) -> None:
        """Claim space on the disk for a part of the file not yet written, which reads as zeros."""

    def clear(self, offset: int, size: int) -> None:
        """Like `allocate` but slower, after which writing and syncing that part is quickest."""

    def truncate(self, size: int) -> None: ...

    def sync(self) -> None:
        """Raises SyncError."""

    def close(self) -> None: ...


class Disk(Protocol):
    """A folder. Creating, renaming and removing are not sure to last until `sync_names` returns."""

    def path(self, name: str) -> str:
        """How to name a file in a message."""

    def names(self) -> list[str]: ...

    def size(self, name: str) -> int: ...

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes: ...

    def open(self, name: str) -> File:
        """Open a file for writing, creating it if need be."""

    def rename(self, name: str, new_name: str) -> None: ...

    def remove(self, name: str) -> None:
        """Remove a file if it exists."""

    def uncache(self, name: str) -> None:
        """Advise that a file, if it exists, will not be read soon.

        The system starts to write it out, and frees the memory of the parts that it already has.
        """

    def sync_names(self) -> None:
        """Raises SyncError."""

    def free_bytes(self) -> int: ...

    def memory_bytes(self) -> int:
        """How much of this process's memory the files take."""

    def close(self) -> None: ...


class Worker(Protocol):
    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        """Run `work` away from the caller, after all earlier work, then `done` back with it.

        An exception from `work` means that the store has failed, and its owner must stop.
        """


class Workers(NamedTuple):
    """Three, so that a confirm waits behind no checkpoint, and a consumer behind no sync."""

    log: Worker
    maintenance: Worker
    reader: Worker


class IdleWorker:
    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        """For a store that is only looked at, or is gone before anything need be written."""
