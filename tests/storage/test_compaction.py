"""How much a compaction or a checkpoint does at once, when there are very many lanes."""

from dataclasses import replace

import pytest

from leveret.storage.disks import files
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats import checkpoint
from leveret.storage.formats.packfile import read_table
from support.store import SIZES, Opened, message

MOST_PAGES = 64
NARROW = replace(SIZES, checkpoint_bytes=1, garbage_bytes=1, compaction_pages=MOST_PAGES)


def fanned_out(packs, lanes):
    """Each pack has a page of each lane, and the pages share their one message."""
    opened = Opened(MemoryDisk(), NARROW)
    for number in range(packs):
        shared = message(b"%d" % number)
        for lane in range(1, lanes + 1):
            opened.store.lane(lane, durable=True).append(shared, durable=True)
        opened.finish()
    return opened


def pages_of_each_compaction(opened):
    counts, seen = [], set(opened.disk.names())
    opened.store.tick(short_of_space=False)
    while opened.jobs:
        work, done = opened.jobs.pop(0)
        done(work())
        for number in files.numbers(opened.disk, files.PACK):
            if (name := files.numbered(files.PACK, number)) not in seen:
                seen.add(name)
                counts.append(len(read_table(opened.disk, name)))
        opened.store.advance(0)
    return counts


@pytest.mark.parametrize(("lanes", "expected"), [(3, [63, 63]), (4, [])])
def test_only_packs_of_few_pages_are_merged_and_only_so_many_at_once(lanes, expected):
    opened = fanned_out(100, lanes)
    assert pages_of_each_compaction(opened) == expected
    assert Opened(opened.disk).bodies(lanes) == [b"%d" % number for number in range(100)]


@pytest.mark.parametrize(("kept", "expected"), [(20, [60, 60, 20]), (70, [70] * 7)])
def test_sparse_packs_are_rewritten_a_few_at_a_time_or_singly_if_large(kept, expected):
    opened = Opened(MemoryDisk(), NARROW)
    doomed = opened.store.lane(1000, durable=True)
    for number in range(7):
        doomed.append(message(bytes(50_000)), durable=True)
        for lane in range(kept):
            opened.store.lane(lane, durable=True).append(message(b"%d" % number), durable=True)
        opened.finish()
    opened.store.drop(doomed)
    opened.finish()
    assert pages_of_each_compaction(opened) == expected
    assert Opened(opened.disk).bodies() == [b"%d" % number for number in range(7)]


def test_the_worker_builds_a_checkpoints_lanes_as_they_were_when_it_began(monkeypatch):
    opened, built, build = fanned_out(1, 50), [], checkpoint.LaneState
    monkeypatch.setattr(checkpoint, "LaneState", lambda *args: built.append(args) or build(*args))
    opened.lane.append(message(b"before"), durable=True)
    opened.lane.set_failures(opened.lane.pages[1], 0, 3)
    opened.store.advance(0)
    assert (opened.store.maintenance.busy, len(built)) == (True, 0)

    opened.lane.append(message(b"after"), durable=True)
    opened.lane.set_failures(opened.lane.pages[1], 0, 4)
    for work, _ in opened.jobs:
        work()
    lanes = checkpoint.read_checkpoint(opened.disk).lanes
    assert (len(built), len(lanes), lanes[1], lanes[2]) == (50, 50, build(2, {1: 3}), build(1, {}))
