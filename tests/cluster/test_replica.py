"""What a follower works out ahead of a takeover."""

import asyncio

from leveret.broker.cluster.replica import Replica
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats.journal import Journal
from leveret.storage.formats.message import Message
from leveret.storage.sizes import MIB

LANES = range(1, 201)


class CountingDisk:
    def __init__(self):
        self.reads = 0
        self._disk = MemoryDisk()

    def __getattr__(self, name):
        return getattr(self._disk, name)

    def read(self, name, offset=0, size=-1):
        self.reads += 1
        return self._disk.read(name, offset, size)


async def test_a_takeover_reads_only_the_pages_that_changed_since_they_were_recounted():
    disk, journal = CountingDisk(), Journal()
    replica = Replica(disk, 100 * MIB)
    store = replica.store
    for lane in LANES:
        for seq, size in enumerate([1000, 100, 10]):
            journal.append(lane, seq, Message(b"", b"", bytes(size), 0))
    store.copy(b"".join(journal.take()))
    store.maintenance.request_checkpoint(replica.position())
    await replica.until(lambda: not store.pager.unwritten)
    for lane in LANES:
        journal.settle(lane, 0, 1)
    store.copy(b"".join(journal.take()))
    assert len(store.contents.pages_to_recount()) == len(LANES)
    await asyncio.wait_for(replica.until(lambda: not store.contents.pages_to_recount()), 10)

    journal.settle(LANES[0], 1, 1)
    store.copy(b"".join(journal.take()))
    disk.reads = 0
    opened = await replica.release()
    assert disk.reads == 1
    sizes = [store.contents.lanes[lane].ready_bytes for lane in LANES]
    assert sizes == [10] + [110] * (len(LANES) - 1)
    await opened.close()
