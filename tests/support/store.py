"""The store alone, with no engine and no threads."""

import pytest

from leveret.storage.disks.disk import Workers
from leveret.storage.formats.message import Message
from leveret.storage.formats.packfile import read_pages
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store

SIZES = Sizes(reserve_bytes=16)


class Opened:
    """A store that is its own worker, and does its disk work when told to."""

    def __init__(self, disk, sizes=SIZES):
        self.jobs = []
        self.disk = disk
        self.store = Store(disk, Workers(self, self, self), sizes)
        self.lane = self.store.lane(1, durable=True)

    def submit(self, work, done):
        self.jobs.append((work, done))

    def finish(self):
        self.store.barrier()
        for _ in range(500):
            self.store.advance(0)
            if self.jobs:
                work, done = self.jobs.pop(0)
                done(work())
            elif not self.store.pager.discarded:
                return
        pytest.fail("the store never comes to rest")

    def tick(self):
        self.store.tick(short_of_space=False)
        self.finish()

    def write(self, *bodies):
        """Each in a batch of its own."""
        for body in bodies:
            self.lane.append(message(body), durable=True)
            self.finish()

    def bodies(self, lane=1):
        found = []
        for page in self.store.lane(lane, durable=True).pages:
            messages = page.messages or read_pages(self.disk, [page.pack.extent(page)])[0]
            found += [each.body for slot, each in enumerate(messages) if page.state(slot)]
        return found


def message(body):
    return Message(b"\0\0", b"\0\0", body, 0)
