"""A disk that keeps only the promises of `leveret.storage.disks.disk`, and fills up."""

import errno
import os

SECTOR_BYTES = 32
ROOMY = 1 << 30


class Crash(BaseException):
    """The process ends here. No handler in the broker may catch it."""


class SimulatedFile:
    def __init__(self, disk):
        self.content = bytearray()
        self._disk = disk
        self._synced = b""
        self._unsynced = []  # An offset, with the bytes written there or None for a truncation.

    def write(self, offset, chunks):
        data = b"".join(chunks)
        room = len(self.content) - offset + self._disk.free_bytes()
        self._change(offset, data[: self._disk.random.randrange(len(data) + 1)][:room])
        self._disk.step("write")
        self._change(offset, data[:room])
        if len(data) > room:
            raise self._disk.out_of_space()

    def allocate(self, offset, size):
        self.write(offset, [bytes(size)])

    clear = allocate

    def truncate(self, size):
        self._disk.step("truncate")
        self._change(size, None)

    def sync(self):
        self._disk.step("sync")
        self._synced = bytes(self.content)
        self._unsynced.clear()

    def close(self):
        """Closing makes nothing last."""

    def lose_power(self, random):
        self.content = bytearray(self._synced)
        for offset, data in self._unsynced:
            fate = random.choice(["kept", "dropped", "dropped", "cut", "holed"])
            if fate != "dropped":
                _apply(self.content, offset, data and _mangle(data, fate, random))
        self._synced = bytes(self.content)
        self._unsynced.clear()

    def _change(self, offset, data):
        _apply(self.content, offset, data)
        self._unsynced.append((offset, data))


def _apply(content, offset, data):
    content.extend(bytes(max(0, offset - len(content))))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


def _mangle(data, fate, random):
    if fate == "cut":
        return data[: random.randrange(len(data))]
    if fate == "holed":
        sectors = (data[at : at + SECTOR_BYTES] for at in range(0, len(data), SECTOR_BYTES))
        return b"".join(each if random.random() < 0.7 else bytes(len(each)) for each in sectors)
    return data


class SimulatedDisk:
    def __init__(self, random):
        self.random = random
        self.files = {}
        self.capacity = ROOMY
        self.refusals = 0
        self.step = lambda operation: None
        """Called in the midst of every change. It may raise, or let another worker in."""
        self._synced = {}
        self._unsynced = []  # A file, with the name that it lost and the name that it gained.

    def path(self, name):
        return name

    def names(self):
        return list(self.files)

    def size(self, name):
        return len(self._find(name).content)

    def read(self, name, offset=0, size=-1):
        return bytes(self._find(name).content[offset : None if size < 0 else offset + size])

    def open(self, name):
        if name not in self.files:
            self.step("create")
            if self.free_bytes() == 0:
                raise self.out_of_space()
            self._relink(SimulatedFile(self), None, name)
        return self.files[name]

    def rename(self, name, new_name):
        self.step("rename")
        self._relink(self._find(name), name, new_name)

    def remove(self, name):
        self.step("remove")
        if name in self.files:
            self._relink(self.files[name], name, None)

    def uncache(self, name):
        """It makes nothing sure to last."""

    def sync_names(self):
        self.step("sync_names")
        self._synced = self.files.copy()
        self._unsynced.clear()

    def used_bytes(self):
        return sum(len(file.content) for file in self.files.values())

    def free_bytes(self):
        return max(0, self.capacity - self.used_bytes())

    def memory_bytes(self):
        return 0

    def close(self):
        """The files stay."""

    def out_of_space(self):
        self.refusals += 1
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def lose_power(self):
        """Keep any subset of the unsynced changes to names, and spoil unsynced writes."""
        for change in self._unsynced:
            if self.random.random() < 0.5:
                _link(self._synced, *change)
        self._unsynced.clear()
        self.files = self._synced.copy()
        for file in self.files.values():
            file.lose_power(self.random)

    def _find(self, name):
        if name not in self.files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        return self.files[name]

    def _relink(self, *change):
        _link(self.files, *change)
        self._unsynced.append(change)


def _link(files, file, old_name, new_name):
    if files.get(old_name) is file:
        del files[old_name]
    if new_name is not None:
        files[new_name] = file
