"""A log that has lost its end stops the start, until it is repaired."""

import subprocess

import pytest

from leveret.storage.disks import files
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import CorruptionError
from leveret.storage.formats.reach import read_reach
from leveret.storage.repair.damage_scan import DamageScan
from leveret.storage.shipping import cut_log
from support.amqp_client import TIMEOUT, eventually
from support.daemon import LEVERET
from support.rig import Rig

LOG = files.numbered(files.LOG, 0)


def leveret_data(command, daemon):
    words = [LEVERET, "data", command, "--data-dir", daemon.data_dir]
    return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT, check=False)


def confirm_200(daemon):
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), *map(str, range(200)), delivery_mode=2)
    channel.connection.drop()


def has_reached_the_last_batch(folder):
    copy, log = MemoryDisk(), (folder / LOG).read_bytes()
    copy.open(files.REACH).write(0, [(folder / files.REACH).read_bytes()])
    return read_reach(copy) > int.from_bytes(log[log.rindex(b"BTCH") + 4 :][:8], "little")


def halve(path):
    data = path.read_bytes().rstrip(b"\0")
    path.write_bytes(data[: data.index(b"BTCH", len(data) // 2)])


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_a_log_cut_between_batches(daemon, stop):
    confirm_200(daemon)
    if stop == "kill":
        eventually(lambda: has_reached_the_last_batch(daemon.data_dir), "the reach to catch up")
    getattr(daemon, stop)()
    halve(daemon.data_dir / LOG)

    assert daemon.run() == 1
    assert "but had been synced up to" in daemon.log
    assert "leveret data repair" in daemon.log
    assert leveret_data("check", daemon).returncode == 1
    assert "lost: the log from position" in leveret_data("repair", daemon).stdout
    assert leveret_data("check", daemon).returncode == 0
    kept = daemon.start().connect().channel().drain("q")
    assert 0 < len(kept) < 200
    assert kept == list(map(str, range(len(kept))))


def test_the_newest_of_several_log_files_removed(make_daemon):
    daemon = make_daemon("--memory-limit", "6MiB").start()
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(durable=True), *[bytes(70_000)] * 10, delivery_mode=2)
    channel.connection.drop()
    daemon.stop()
    *older, newest = sorted(daemon.data_dir.glob("*.log"))
    assert older
    newest.unlink()
    assert (daemon.run(), leveret_data("check", daemon).returncode) == (1, 1)


@pytest.fixture
def rig():
    rig = Rig()
    rig.declare("q")
    for number in range(3):
        rig.publish("q", [number])
        rig.turn()
    return rig


def stop(rig):
    while not rig.store.wind_down():
        rig.turn()


def test_it_is_exact_after_a_clean_stop(rig):
    stop(rig)
    assert read_reach(rig.disk) == rig.store.barrier()
    data = rig.disk.read(LOG)
    rig.disk.open(LOG).truncate(data.rindex(b"BTCH"))
    with pytest.raises(CorruptionError, match="had been synced up to"):
        Rig(rig.disk)


def test_it_catches_up_without_a_stop(rig):
    assert read_reach(rig.disk) < rig.store.committed()
    rig.turn(step_ms=rig.store.due_ms() - rig.scheduler.now_ms)
    assert read_reach(rig.disk) == rig.store.committed()


def test_a_folder_with_nothing_else_left_is_not_taken_for_a_new_one(rig):
    stop(rig)
    for name in set(rig.disk.names()) - {files.REACH}:
        rig.disk.remove(name)
    with pytest.raises(CorruptionError, match="missing"):
        Rig(rig.disk)
    assert DamageScan(rig.disk).damage


@pytest.mark.parametrize(("offsets", "damaged"), [([16], []), ([32], []), ([16, 32], ["reach"])])
def test_one_torn_slot_is_no_damage(rig, offsets, damaged):
    stop(rig)
    for offset in offsets:
        rig.disk.open(files.REACH).write(offset, [b"torn"])
    assert [each.name for each in DamageScan(rig.disk).damage] == damaged


def test_a_log_that_is_cut_on_purpose_opens(rig):
    position = rig.store.barrier()
    rig.publish("q", [3])
    stop(rig)
    cut_log(rig.disk, position)
    assert Rig(rig.disk).numbers("q") == [0, 1, 2]
