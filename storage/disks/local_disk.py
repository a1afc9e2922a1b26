"""A real folder, private to the user and locked against a second broker."""

import fcntl
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from leveret.storage.errors import StorageError, SyncError

_MAX_CHUNKS = 1024  # IOV_MAX


def _sync(descriptor: int, path: Path, *, data_only: bool) -> None:
    try:
        if sys.platform == "darwin":  # Its fsync stops at the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        elif data_only:
            os.fdatasync(descriptor)
        else:
            os.fsync(descriptor)
    except OSError as error:
        raise SyncError(f"cannot sync {path}: {error.strerror}") from error


def create_folder(folder: Path) -> None:
    """Create a folder and its parents so that they outlast a power cut, as its files must."""
    if folder.exists():
        return
    create_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    parent = os.open(folder.parent, os.O_RDONLY)
    try:
        _sync(parent, folder.parent, data_only=False)
    finally:
        os.close(parent)


class LocalFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)

    def write(self, offset: int, chunks: Sequence[bytes]) -> None:
        views = [memoryview(chunk) for chunk in chunks if chunk]
        while views:
            written = os.pwritev(self._descriptor, views[:_MAX_CHUNKS], offset)
            offset += written
            while views and written >= len(views[0]):
                written -= len(views.pop(0))
            if written:
                views[0] = views[0][written:]

    def allocate(self, offset: int, size: int) -> None:
        if sys.platform == "linux":
            os.posix_fallocate(self._descriptor, offset, size)
        else:
            self.clear(offset, size)

    def clear(self, offset: int, size: int) -> None:
        self.write(offset, [bytes(size)])

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)

    def sync(self) -> None:
        _sync(self._descriptor, self._path, data_only=True)

    def close(self) -> None:
        os.close(self._descriptor)


class LocalDisk:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        try:
            create_folder(self._folder)
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise StorageError(f"cannot use data folder {folder}: {error.strerror}") from error
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise StorageError(f"data folder {folder} is locked by another broker") from None

    def path(self, name: str) -> str:
        return str(self._folder / name)

    def names(self) -> list[str]:
        return [path.name for path in self._folder.iterdir()]

    def size(self, name: str) -> int:
        return (self._folder / name).stat().st_size

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        with (self._folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def open(self, name: str) -> LocalFile:
        return LocalFile(self._folder / name)

    def rename(self, name: str, new_name: str) -> None:
        (self._folder / name).replace(self._folder / new_name)

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def uncache(self, name: str) -> None:
        if sys.platform == "linux":
            with suppress(OSError), (self._folder / name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def sync_names(self) -> None:
        _sync(self._descriptor, self._folder, data_only=False)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def memory_bytes(self) -> int:
        return 0

    def close(self) -> None:
        os.close(self._descriptor)
