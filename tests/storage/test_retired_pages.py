"""Pages that nobody expects to read: they are encoded, and flushed by themselves."""

import os
import sys
from dataclasses import replace
from random import Random

import pytest

from leveret.storage.disks import files
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.formats.message import COPY_LIMIT_BYTES
from leveret.storage.formats.packfile import read_table
from leveret.storage.sizes import Sizes
from simulation.disk import SimulatedDisk
from support.store import Opened, message

SIZES = Sizes(page_slots=4, reserve_bytes=16)
EAGER = replace(SIZES, unwritten_bytes=20_000)


def filled(count, sizes=SIZES, **how):
    opened = Opened(SimulatedDisk(Random(0)), sizes)
    archive(opened, count, **how)
    return opened


def archive(opened, count, size=0, durable=lambda number: True, encode=True):
    """Each message's body is its sequence number."""
    for number in range(opened.lane.next_seq, opened.lane.next_seq + count):
        body = (b"%d" % number).zfill(size)
        opened.lane.archive(message(body), durable=bool(durable(number)), encode=encode)


def layout(opened):
    return [(page.slots(), page.is_resident()) for page in opened.lane.pages]


def read_back(opened):
    found = []
    for page in opened.lane.pages:
        if not page.is_resident():
            opened.store.pager.load(page, lambda: None)
            opened.finish()
        found += [int(each.body[-9:]) for each in page.messages if each is not None]
    return found


def checkpoint(opened):
    opened.store.maintenance.request_checkpoint(opened.store.barrier())
    opened.finish()


def test_encoded_pages_hold_no_messages_until_they_are_read():
    opened, plain = filled(10), filled(10, encode=False)
    assert layout(opened) == [(4, False), (4, False), (2, False)]
    assert opened.store.pager.unwritten_bytes < plain.store.pager.unwritten_bytes / 2
    assert read_back(opened) == list(range(10))
    assert opened.store.pager.unwritten_bytes == plain.store.pager.unwritten_bytes
    archive(opened, 1)
    assert read_back(opened) == list(range(11))


def test_a_page_is_filled_before_one_of_the_other_kind_begins():
    opened = filled(0)
    for encode in (True, False, False, True, False, True, True, False, True):
        archive(opened, 1, encode=encode)
    assert layout(opened) == [(4, False), (4, True), (1, False)]


def test_large_bodies_are_not_copied():
    opened = filled(2)
    archive(opened, 1, size=COPY_LIMIT_BYTES + 1)
    archive(opened, 4)
    assert layout(opened) == [(2, False), (4, True), (1, False)]
    assert read_back(opened) == list(range(7))


def test_settling_frees_exactly_what_was_counted():
    opened = filled(13, size=10)
    opened.lane.settle_run(0, 6)
    assert (opened.lane.ready, opened.lane.ready_bytes) == (7, 70)
    opened.lane.purge()
    pager = opened.store.pager
    assert (pager.memory_bytes(), pager.retired_bytes) == (0, 0)
    archive(opened, 1)
    assert read_back(opened) == [13]


def test_a_pack_is_the_same_whether_or_not_its_pages_were_encoded():
    packs = []
    for encode in (False, True):
        opened = filled(30, durable=lambda number: number % 3, encode=encode)
        opened.lane.settle_run(5, 2)
        checkpoint(opened)
        packs.append(opened.disk.read(files.numbered(files.PACK, 1)))
    assert packs[0] == packs[1]


def test_a_page_is_not_retired_while_it_is_open_or_shares_a_message():
    opened = filled(9, encode=False)
    opened.store.lane(2, durable=True).append(opened.lane.pages[0].message(0), durable=True)
    opened.lane.retire(0, 9)
    assert [page.first_seq for page in opened.store.pager.retired] == [4]


@pytest.mark.parametrize("encode", [True, False])
@pytest.mark.parametrize("durable", [True, False])
def test_they_are_flushed_early_and_alone_and_are_uncached(durable, encode, monkeypatch):
    opened, uncached = filled(9, EAGER, size=700, durable=lambda _: durable, encode=encode), []
    monkeypatch.setattr(opened.disk, "uncache", uncached.append)
    opened.store.lane(2, durable=True).append(message(b"about to be read"), durable=durable)
    opened.lane.retire(0, 9)
    opened.finish()
    [pack] = opened.store.contents.packs.values()
    rows = [(each.lane, each.first_seq) for each in read_table(opened.disk, pack.name)]
    assert (rows, uncached) == ([(1, 0), (1, 4)], [pack.name])
    assert read_back(opened) == list(range(9))
    opened.disk.lose_power()
    assert read_back(Opened(opened.disk, EAGER)) == list(range(9 if durable else 0))


def test_reading_ahead_stops_at_an_encoded_page():
    opened = filled(4)
    checkpoint(opened)
    archive(opened, 5)
    assert read_back(opened) == list(range(9))


def test_what_is_settled_during_their_flush_stays_settled():
    opened = filled(9, EAGER, size=700)
    opened.store.advance(0)
    assert opened.store.maintenance.busy
    opened.lane.settle_run(0, 5)
    opened.finish()
    checkpoint(opened)
    assert opened.store.pager.unwritten_bytes == 0
    assert read_back(opened) == read_back(Opened(opened.disk, EAGER)) == [5, 6, 7, 8]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is advised")
def test_a_real_disk_is_advised_of_a_file_that_exists(tmp_path, monkeypatch):
    advice = []
    monkeypatch.setattr(os, "posix_fadvise", lambda _, *rest: advice.append(rest))
    disk = LocalDisk(tmp_path)
    disk.open("there").close()
    disk.uncache("there")
    disk.uncache("gone")
    disk.close()
    assert advice == [(0, 0, os.POSIX_FADV_DONTNEED)]
