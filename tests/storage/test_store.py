"""The store alone: what its files hold, and what it makes of them after harm."""

from dataclasses import replace
from random import Random

import pytest

from leveret.storage.disks import files
from leveret.storage.disks.disk import Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import CorruptionError, StorageError
from leveret.storage.formats.checkpoint import read_checkpoint
from leveret.storage.formats.log import Segment
from leveret.storage.formats.message import Message
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store
from simulation.disk import SimulatedDisk
from support.engine import ManualWorker
from support.store import SIZES, Opened, message

LOG = files.numbered(files.LOG, 0)
EAGER = replace(SIZES, checkpoint_bytes=1, garbage_bytes=1)


def contents(disk):
    return {name: disk.read(name) for name in disk.names()}


def written(disk):
    """The log, without the space that is claimed ahead of it."""
    *_, last = Segment(disk, read_checkpoint(disk).salt, 0).batches()
    return disk.read(LOG, 0, last.end_offset)


def flip(disk, name, offset):
    disk.files[name].content[offset] ^= 0xFF


def torn_copies(disk):
    return sorted(data for name, data in contents(disk).items() if ".torn-at-" in name)


@pytest.fixture
def disk():
    return SimulatedDisk(Random(0))


def test_a_log_torn_at_any_byte_keeps_its_whole_batches_and_takes_more():
    for lost_bytes in range(1, 100):
        disk = SimulatedDisk(Random(0))
        Opened(disk).write(b"first", b"second")
        disk.open(LOG).truncate(len(written(disk)) - lost_bytes)
        Opened(disk).write(b"third")
        assert Opened(disk).bodies() == [b"first", b"third"]


def test_a_torn_tail_is_trimmed_logged_and_kept(disk, caplog):
    opened = Opened(disk)
    opened.write(b"first")
    whole = written(disk)
    opened.write(b"second")
    end = len(written(disk))
    flip(disk, LOG, end - 1)
    torn = disk.read(LOG, len(whole), end - len(whole))

    Opened(disk)
    assert disk.read(LOG) == whole
    assert torn_copies(disk) == [torn]
    assert f"Trimmed {len(torn)} bytes" in caplog.text
    assert f"{LOG} at offset {len(whole)}" in caplog.text


def test_space_claimed_ahead_is_not_taken_for_a_tear(disk, caplog):
    Opened(disk).write(b"whole")
    assert disk.size(LOG) > len(written(disk))
    assert Opened(disk).bodies() == [b"whole"]
    assert (torn_copies(disk), caplog.text) == ([], "")


def test_a_second_tear_at_one_offset_does_not_overwrite_the_first(disk):
    Opened(disk).write(b"whole")
    end = len(written(disk))
    tears = [b"a long first tear", b"another"]
    for tear in tears:
        disk.open(LOG).write(end, [tear])
        Opened(disk)
    assert torn_copies(disk) == tears


def test_a_tear_with_no_room_for_a_copy_leaves_no_part_of_one(disk, caplog):
    Opened(disk).write(b"whole")
    disk.open(LOG).write(disk.size(LOG), [b"torn" * 100])
    disk.capacity = disk.used_bytes() + 10
    assert Opened(disk).bodies() == [b"whole"]
    assert torn_copies(disk) == []
    assert "no room for a copy" in caplog.text


def test_damage_to_any_byte_before_a_later_batch_is_refused_with_file_and_offset(disk):
    opened = Opened(disk)
    opened.write(b"first")
    start = disk.size(LOG)
    opened.write(b"second")
    end = disk.size(LOG)
    opened.write(b"third")
    for offset in range(start, end):
        flip(disk, LOG, offset)
        before = contents(disk)
        with pytest.raises(CorruptionError, match=f"{LOG} is damaged at offset {start}:"):
            Opened(disk)
        assert contents(disk) == before
        flip(disk, LOG, offset)


def test_damage_to_the_last_batch_of_an_idle_log_is_not_taken_for_a_tear(disk):
    opened = Opened(disk)
    opened.write(b"last")
    opened.tick()
    flip(disk, LOG, disk.read(LOG).index(b"last"))
    with pytest.raises(CorruptionError):
        Opened(disk)


def test_a_batch_quoted_inside_a_torn_one_is_not_mistaken_for_a_later_batch(disk):
    opened = Opened(disk)
    opened.write(b"first")
    start = disk.size(LOG)
    opened.write(disk.read(LOG))
    flip(disk, LOG, start)
    assert Opened(disk).bodies() == [b"first"]


@pytest.mark.parametrize("name", [files.CHECKPOINT, LOG, files.numbered(files.PACK, 1)])
def test_a_newer_format_is_refused_with_the_folder_untouched(disk, name):
    Opened(disk, EAGER).write(b"first")
    disk.open(LOG).write(disk.size(LOG), [b"torn"])
    newer = files.FORMAT_VERSION + 1
    disk.open(name).write(8, [each.to_bytes(4, "little") for each in (newer, newer ^ 0xFFFFFFFF)])
    before = contents(disk)
    with pytest.raises(StorageError, match=f"{name} has format version {newer}"):
        Opened(disk)
    assert contents(disk) == before


def test_a_fan_out_is_stored_once_in_the_log_and_once_in_a_pack(disk):
    opened, shared = Opened(disk, EAGER), message(b"to everyone")
    for lane in (1, 2, 3):
        opened.store.lane(lane, durable=True).append(shared, durable=True)
    opened.finish()
    for name in (LOG, files.numbered(files.PACK, 1)):
        assert disk.read(name).count(shared.body) == 1
    assert [Opened(disk).bodies(lane) for lane in (1, 2, 3)] == [[shared.body]] * 3


def test_a_pack_that_is_mostly_table_is_not_rewritten_for_ever(disk):
    opened = Opened(disk, replace(EAGER, checkpoint_bytes=1000))
    for _ in range(200):
        opened.lane.append(message(b"settled"), durable=True)
    opened.lane.append(message(b"kept"), durable=True)
    page = opened.lane.front()
    for slot in range(200):
        opened.lane.take(page, slot, len(b"settled"))
        opened.lane.settle(page, slot, len(b"settled"))
    opened.finish()
    packs = files.numbers(disk, files.PACK)
    opened.tick()
    assert files.numbers(disk, files.PACK) == packs == [1]


@pytest.mark.parametrize(("free_bytes", "packs_left"), [(1_000_000, 1), (600, 70)])
def test_small_packs_are_merged_only_if_there_is_room_to_gain_by_it(disk, free_bytes, packs_left):
    opened, bodies = Opened(disk, EAGER), [b"%100d" % number for number in range(70)]
    opened.write(*bodies)
    opened.store.space.free_bytes = free_bytes
    opened.tick()
    assert len(files.numbers(disk, files.PACK)) == packs_left
    assert Opened(disk).bodies() == bodies


def test_a_message_counts_while_the_log_writes_it_though_a_checkpoint_was_quicker():
    log, others = ManualWorker(), ManualWorker()
    workers = Workers(log=log, maintenance=others, reader=others)
    store = Store(MemoryDisk(), workers, Sizes(checkpoint_bytes=1000))
    store.lane(1, durable=True).append(Message(b"\0\0", b"\0\0", bytes(5000), 0), durable=True)
    store.advance(0)
    others.run()
    assert (store.committed() > 5000, store.message_bytes() > 5000) == (True, True)
    log.run()
    assert store.message_bytes() == 0


def test_a_pack_of_tiny_shared_messages_is_not_rewritten_for_ever():
    worker, disk = ManualWorker(), MemoryDisk()
    store = Store(disk, Workers(worker, worker, worker), replace(EAGER, page_slots=1))
    message, lanes = (
        Message(b"\0\0", b"\0\0", b"", 0),
        [store.lane(n, durable=True) for n in (1, 2)],
    )
    for lane in lanes:
        lane.append(message, durable=True)

    def packs_at_rest():
        for _ in range(10):
            store.tick(short_of_space=False)
            store.advance(0)
            worker.run()
        return files.numbers(disk, files.PACK)

    packs_at_rest()
    store.drop(lanes[0])
    assert packs_at_rest() == packs_at_rest() != []


def follower_of_a_backlog(disk):
    """It has 100 pages on disk, and the first has lost a message since."""
    follower = Opened(disk, replace(SIZES, page_slots=2, discard_pages=10))
    for _ in range(200):
        follower.lane.append(message(b"body"), durable=True)
    follower.store.maintenance.request_checkpoint(follower.store.barrier())
    follower.finish()
    follower.store.contents.settle(1, 0, 1)
    return follower


def test_a_replayed_purge_lets_go_of_its_pages_in_slices(disk):
    follower = follower_of_a_backlog(disk)
    follower.store.contents.settle(1, 3, 194)
    assert follower.store.pager.written_pages == 90
    follower.finish()
    assert (follower.store.pager.written_pages, follower.lane.ready) == (4, 5)
    assert [seq for seq in range(200) if follower.lane.holds(seq)] == [1, 2, 197, 198, 199]


def test_a_takeover_may_recount_while_a_dropped_lane_is_let_go(disk):
    follower = follower_of_a_backlog(disk)
    contents = follower.store.contents
    contents.settle(1, 2, 1)
    contents.drop(1)
    for _ in contents.recounting(disk):
        follower.finish()
    assert contents.pages_to_recount() == []
