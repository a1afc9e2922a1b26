"""Snapshots and backup files, on a store alone."""

from io import BytesIO
from random import Random

import msgspec
import pytest

from leveret.storage.backup import BackupChain
from leveret.storage.disks import files
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import StorageError
from leveret.storage.formats.backup import About, BackupError, FrameWriter, Kind, read_base
from leveret.storage.formats.checkpoint import Checkpoint, PackState, read_checkpoint
from leveret.storage.sizes import Sizes
from leveret.storage.snapshot import PIECE_BYTES, Snapshot
from simulation.disk import SimulatedDisk
from support import backups
from support.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    rig.declare("q")
    return rig


def take(rig):
    snapshot = Snapshot(rig.store)
    for _ in range(20):
        if snapshot.take():
            return snapshot
        rig.turn()
    pytest.fail("the snapshot is never taken")


def back_up(rig, earlier=None):
    return backups.write(take(rig), earlier)


def restored(*chain):
    return Rig(backups.restore(MemoryDisk(), *chain))


def packs(rig):
    rig.turn(5)
    return files.numbers(rig.disk, files.PACK)


def test_a_restored_store_is_a_store_of_its_own(rig):
    for name in "ab":
        rig.declare(name)
        rig.bind("amq.fanout", name)
    rig.publish("a", [0])
    rig.publish("", range(1, 30), "amq.fanout")
    rig.publish("q", [1], size=3 * PIECE_BYTES)
    rig.publish("q", [2], delivery_mode=1)
    rig.get("b", 3)
    copy = restored(back_up(rig))
    assert (copy.drain("a"), copy.drain("b")) == (list(range(30)), list(range(1, 30)))
    assert [len(each.message.body) for each in copy.browse("q")] == [3 * PIECE_BYTES]
    assert read_checkpoint(copy.disk).salt != read_checkpoint(rig.disk).salt


def test_a_pack_stays_until_every_snapshot_has_read_it(rig):
    rig.publish("q", range(20))
    first, second = take(rig), take(rig)
    kept = packs(rig)
    assert not first.is_taking_room()
    rig.purge("q")
    assert packs(rig) == kept != []
    assert first.is_taking_room()
    second.close()
    assert packs(rig) == kept
    assert restored(backups.write(first)).drain("q") == list(range(20))
    assert packs(rig) == []


def test_a_message_that_has_moved_out_of_an_unlisted_pack_is_kept(rig):
    rig.declare("dead")
    rig.declare("mortal", {"x-message-ttl": 5000, "x-dead-letter-exchange": "amq.fanout"})
    rig.bind("amq.fanout", "dead")
    rig.publish("mortal", [1])
    snapshot = Snapshot(rig.store)
    rig.spill()
    rig.wait(6000)
    assert packs(rig) == []
    while not snapshot.take():
        rig.turn()
    assert restored(backups.write(snapshot)).drain("dead") == [1]


def test_a_closed_store_is_read_no_more(rig):
    rig.publish("q", [1])
    snapshot = take(rig)
    rig.restart()
    with pytest.raises(StorageError, match="closed"):
        backups.write(snapshot)


def test_a_full_disk_is_backed_up_without_a_write():
    rig = Rig(SimulatedDisk(Random(0)))
    rig.declare("q")
    rig.publish("q", range(10))
    rig.spill()
    rig.publish("q", range(10, 20), size=100)
    rig.turn()
    rig.disk.capacity = 0
    assert restored(back_up(rig)).drain("q") == list(range(20))
    assert rig.store.space.full
    assert rig.numbers("q") == list(range(20))


@pytest.mark.parametrize("is_spilled", [False, True])
def test_a_backup_of_a_full_disk_has_nothing_of_a_long_purge(is_spilled):
    rig = Rig(SimulatedDisk(Random(0)), Sizes(page_slots=2, discard_pages=10))
    rig.declare("q")
    rig.publish("q", range(100))
    if is_spilled:
        rig.spill()
    rig.store.space.ran_out()
    rig.purge("q")
    assert restored(back_up(rig)).drain("q") == []


@pytest.mark.parametrize("restarts", [False, True])
def test_an_incremental_backup_has_only_the_new_packs(rig, restarts):
    rig.declare("gone")
    rig.publish("gone", range(50), size=200)
    rig.spill()
    rig.publish("q", range(100), size=200)
    chain = [back_up(rig)]
    rig.delete("gone")
    for number in (100, 101):
        if restarts:
            rig.restart()
        rig.publish("q", [number])
        chain.append(back_up(rig, chain[-1]))
        assert len(chain[-1]) < len(chain[0]) / 10
    copy = restored(*chain)
    assert len(packs(copy)) == len(packs(rig))
    assert (list(copy.vhost.queues), copy.drain("q")) == (["q"], list(range(102)))
    assert restored(b"".join(chain[:2])).drain("q") == list(range(101))


def test_a_pack_with_the_number_and_size_of_an_earlier_one_is_not_taken_for_it(rig):
    rig.publish("q", [1])
    full, [number] = back_up(rig), packs(rig)
    size = rig.disk.size(files.numbered(files.PACK, number))
    rig.purge("q")
    assert packs(rig) == []
    rig.restart()
    rig.publish("q", [2])
    later = back_up(rig, full)
    assert (packs(rig), rig.disk.size(files.numbered(files.PACK, number))) == ([number], size)
    assert restored(full, later).drain("q") == [2]


def test_backups_out_of_order_are_refused(rig):
    full, other = back_up(rig), back_up(rig)
    second = back_up(rig, full)
    third = back_up(rig, second)
    for chain, problem in [
        ([second], "1 of the 1 that it adds to"),
        ([full, third], "1 of the 2 that it adds to"),
        ([full, second, second], "does not add to"),
        ([other, second], "does not add to"),
        ([full, other], "is a full backup"),
    ]:
        with pytest.raises(BackupError, match=problem):
            restored(*chain)


def test_every_truncation_and_every_altered_byte_is_refused(rig):
    rig.publish("q", range(3))
    good = back_up(rig)
    for at in range(len(good)):
        altered = good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :]
        for bad in (good[:at], altered, good[:at] + good[at + 1 :]):
            with pytest.raises(BackupError):
                BackupChain().read("bad", BytesIO(bad).read)
        with pytest.raises(BackupError):
            read_base("bad", BytesIO(good[:at]))
    with pytest.raises(BackupError, match="what follows the backup in bad is not"):
        BackupChain().read("bad", BytesIO(good + b"\n").read)


def test_a_pack_that_the_brokers_disk_has_spoiled_is_found(rig):
    rig.publish("q", [12345678])
    rig.spill()
    name = files.numbered(files.PACK, *packs(rig))
    rig.disk.open(name).write(rig.disk.read(name).index(b"12345678"), [b"9"])
    with pytest.raises(BackupError, match="damaged before they were backed up"):
        restored(back_up(rig))


def test_a_newer_format_is_named(rig):
    version = files.FORMAT_VERSION + 1
    stated = version.to_bytes(4, "little") + (version ^ 0xFFFFFFFF).to_bytes(4, "little")
    good = back_up(rig)
    with pytest.raises(BackupError, match="upgrade Leveret"):
        restored(good[:8] + stated + good[16:])


@pytest.mark.parametrize(
    "fields",
    [
        {"packs": {"../outside": [b"\x01", {}]}},
        {"packs": {1: PackState(b"\x01", {})}},
        {"position": -1},
    ],
    ids=["a name for a number", "a pack that is not there", "no position"],
)
def test_a_checkpoint_that_makes_no_sense_is_refused_whatever_its_checksums(fields):
    frames, disk = FrameWriter("0" * 16), MemoryDisk()
    crafted = [
        *frames.value(Kind.ABOUT, About("0" * 16, 0, "", [], 0)),
        *frames.value(Kind.CHECKPOINT, msgspec.structs.asdict(Checkpoint(0)) | fields),
        *frames.ending([]),
    ]
    with pytest.raises(BackupError, match="is damaged"):
        backups.restore(disk, b"".join(crafted))
    assert set(disk.names()) <= {files.numbered(files.PACK, 1)}
