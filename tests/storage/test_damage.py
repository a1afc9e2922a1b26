"""Damage to a real folder is never delivered, never passed over in silence, and can be repaired."""

import errno
import itertools
import re
import shutil
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from leveret.broker.cli.data import repair_folder
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.queues.delivery import ACK
from leveret.broker.server.settings import Settings
from leveret.storage.disks.disk import Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import CorruptionError
from leveret.storage.formats.packfile import read_pages
from leveret.storage.repair.damage_scan import DamageScan
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store
from support.amqp_client import TIMEOUT
from support.daemon import LEVERET
from support.rig import Rig

FIXTURE = Path(__file__).parent / "fixtures/format-1"


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.is_socket()}


FILES = files_in(FIXTURE)
LOGS = [name for name in FILES if name.endswith(".log")]
PACKS = [name for name in FILES if name.endswith(".pack")]
STRIDE = 53


class Idle:
    def submit(self, work, done):
        """These stores are only opened and read."""


def disk_with(changes):
    """The fixture in memory, with some files replaced, or removed where the change is None."""
    disk = MemoryDisk()
    for name, data in (FILES | changes).items():
        if data is not None:
            disk.open(name).write(0, [data])
    return disk


def snapshot(disk):
    return {name: disk.read(name) for name in disk.names()}


def flipped(name, offset):
    data = bytearray(FILES[name])
    data[offset] ^= 1 << offset % 8
    return {name: bytes(data)}


def flipped_in(names, text):
    name = next(name for name in names if text in FILES[name])
    return flipped(name, FILES[name].index(text))


def held(disk):
    """What a broker opening a copy of the disk would deliver, by vhost and queue."""
    disk = disk_with(dict.fromkeys(FILES) | snapshot(disk))
    node = Node(Store(disk, Workers(Idle(), Idle(), Idle()), Sizes()), 0)
    queues = {}
    for vhost in node.vhosts.values():
        for queue in vhost.queues.values():
            found = queues[vhost.name, queue.name] = []
            for page in (page for lane in queue.lanes for page in lane.pages):
                messages = page.messages or read_pages(disk, [page.pack.extent(page)])[0]
                live = itertools.compress(messages, page.copy_states())
                found += [(each.address, each.properties, each.body) for each in live]
    return queues


def repair(disk):
    lines = []
    repair_folder(disk, Settings(), lines.append)
    return "\n".join(lines)


def bodies(queues):
    return Counter(body for messages in queues.values() for *_, body in messages)


WHOLE = held(disk_with({}))
SETTLED = {b"order 0", b"order 1", b"order 3", b"gone", b"transient"}


def assert_genuine(queues):
    """Each message is one that was published, and is in order in its own queue or set aside."""
    published = set(itertools.chain(*WHOLE.values()))
    for name, messages in queues.items():
        unsettled = [each for each in messages if each[2] not in SETTLED]
        assert published.issuperset(unsettled)
        if name[0] != "recovered":
            expected = iter(WHOLE.get(name, []))
            assert all(each in expected for each in unsettled)


def assert_caught_and_repaired(changes, caplog):
    [name] = changes
    disk = disk_with(changes)
    before = snapshot(disk)
    scan = DamageScan(disk)
    assert snapshot(disk) == before
    assert scan.damage or scan.tear
    caplog.clear()
    try:
        queues = held(disk)
    except CorruptionError:
        assert scan.damage
    else:
        assert queues == WHOLE or f"unfinished write from {name}" in caplog.text
        assert_genuine(queues)
    if not scan.damage:
        assert name == LOGS[-1]
        return ""

    report = repair(disk)
    assert DamageScan(disk).damage == []
    queues = held(disk)
    assert_genuine(queues)
    if bodies(WHOLE) - bodies(queues):
        assert "lost: " in report
    if any(each.name == name for each in scan.damage) and changes[name] is not None:
        assert changes[name] in [data for kept, data in snapshot(disk).items() if "damaged" in kept]
    return report


@pytest.mark.parametrize("name", FILES)
class TestSweep:
    def test_flipped_bits(self, name, caplog):
        size = len(FILES[name])
        for offset in {0, 8, 12, *range(16, size, STRIDE), size - 16, size - 1}:
            report = assert_caught_and_repaired(flipped(name, offset), caplog)
            assert not report or f"damaged: {name} at offset" in report

    def test_truncations(self, name, caplog):
        for size in {0, 5, *range(17, len(FILES[name]), 3 * STRIDE), len(FILES[name]) - 1}:
            # Cut between two batches, the newest segment is one that was never any longer.
            if name != LOGS[-1] or not FILES[name].startswith(b"BTCH", size):
                assert_caught_and_repaired({name: FILES[name][:size]}, caplog)


@pytest.mark.parametrize("name", [name for name in FILES if name != LOGS[-1]])
def test_missing_file(name, caplog):
    assert "lost: " in assert_caught_and_repaired({name: None}, caplog)


class TestWhatRepairSaves:
    def test_batches_after_a_bad_one(self):
        disk = disk_with(flipped_in(LOGS, b"late 1"))
        assert "lost: about 1 message of queue 'late' in vhost '/'" in repair(disk)
        assert bodies(held(disk)) == bodies(WHOLE) - Counter([b"late 1"])

    def test_other_pages_of_a_pack(self):
        disk = disk_with(flipped_in(PACKS, b"job 1"))
        assert "lost: 3 messages of queue 'jobs' in vhost '/'" in repair(disk)
        assert held(disk) == WHOLE | {("/", "jobs"): []}

    @pytest.mark.parametrize(
        ("name", "offset"),
        [
            ("checkpoint", 0),
            ("checkpoint", 99),
            ("checkpoint", -99),
            (PACKS[0], 0),
            (PACKS[0], -16),
        ],
    )
    def test_everything_when_only_framing_is_hit(self, name, offset):
        disk = disk_with(flipped(name, offset))
        assert "lost: " not in repair(disk)
        assert held(disk) == WHOLE

    @pytest.mark.parametrize("name", PACKS)
    def test_pages_without_their_table(self, name):
        disk = disk_with(flipped(name, -20))
        assert "messages of unknown queues" in repair(disk)
        assert set(bodies(held(disk))) >= set(bodies(WHOLE))

    def test_messages_whose_queue_was_in_a_bad_batch(self):
        disk = disk_with(flipped_in(LOGS, b"\x05queue\x01/\x04late"))
        report = repair(disk)
        name = re.search(r"4 messages whose queue is lost in queue '(.*?)'", report)[1]
        assert held(disk)["recovered", name] == WHOLE["/", "late"]
        assert "dropped the binding 'late'" in report

    def test_every_message_without_a_checkpoint(self):
        disk = disk_with({"checkpoint": None})
        repair(disk)
        assert not bodies(WHOLE) - bodies(held(disk))

    def test_segments_around_a_block_that_cannot_be_read(self, monkeypatch):
        monkeypatch.setattr("leveret.storage.repair.damage_scan._BLOCK_BYTES", 8)
        [name] = flipped_in(LOGS, b"late 1")
        bad_offset = FILES[name].index(b"late 1")
        disk = disk_with({})

        def read(file, offset=0, size=-1, read=disk.read):
            data = read(file, offset, size)
            if file == name and offset <= bad_offset < offset + len(data):
                raise OSError(errno.EIO, "Input/output error")
            return data

        disk.read = read
        assert "Input/output error" in repair(disk)
        assert bodies(held(disk)) == bodies(WHOLE) - Counter([b"late 1"])

    def test_packs_without_a_log(self):
        disk = disk_with(dict.fromkeys(LOGS))
        assert "lost: the log" in repair(disk)
        assert held(disk)["/", "ranked"] == WHOLE["/", "ranked"]


class Interrupted(BaseException):
    pass


class Interrupting:
    """Wraps a disk or a file, and stops the caller at the call for which `steps` yields True."""

    def __init__(self, inner, steps):
        self._inner, self._steps = inner, steps

    def __getattr__(self, name):
        if name in ("open", "write", "sync", "rename", "remove", "sync_names") and next(
            self._steps
        ):
            raise Interrupted
        if name == "open":
            return lambda file: Interrupting(self._inner.open(file), self._steps)
        return getattr(self._inner, name)


@pytest.mark.parametrize(
    "changes",
    [
        flipped_in(LOGS, b"late 1") | flipped_in(PACKS, b"job 1"),
        flipped(PACKS[0], -20),
        {"checkpoint": None},
        dict.fromkeys(LOGS),
    ],
    ids=["batch and page", "table", "checkpoint", "log"],
)
def test_an_interrupted_repair_can_be_run_again(changes):
    repair(reference := disk_with(changes))
    for step in itertools.count():
        disk = disk_with(changes)
        try:
            repair(Interrupting(disk, (n == step for n in itertools.count())))
        except Interrupted:
            repair(disk)
            assert held(disk) == held(reference), step
        else:
            break
    assert step > 10


def leveret_data(*words, **env):
    command = [LEVERET, "data", *words]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )


@pytest.fixture
def daemon_on(make_daemon):
    def make(changes):
        daemon = make_daemon()
        shutil.copytree(FIXTURE, daemon.data_dir)
        for name, data in changes.items():
            path = daemon.data_dir / name
            path.unlink() if data is None else path.write_bytes(data)
        return daemon

    return make


class TestCommands:
    def test_damage_met_at_run_time_stops_the_daemon_until_repaired(self, daemon_on):
        changes = flipped_in(PACKS, b"ranked 2")
        daemon = daemon_on(changes).start()
        with pytest.raises(EOFError):
            daemon.connect().channel().get("ranked")
        assert daemon.process.wait(TIMEOUT) == 1
        last_line = daemon.log.splitlines()[-1]
        path, offset = re.match(r"leveret: (\S+) is damaged at offset (\d+)", last_line).groups()
        assert Path(path).name in changes

        before = files_in(daemon.data_dir)
        checked = leveret_data("check", "--data-dir", daemon.data_dir)
        assert checked.returncode == 1
        assert f"{path} at offset {offset}:" in checked.stdout
        assert files_in(daemon.data_dir) == before

        repaired = leveret_data("repair", LEVERET_DATA_DIR=str(daemon.data_dir))
        assert repaired.returncode == 0
        assert "lost: 3 messages of queue 'ranked'" in repaired.stdout
        (config := daemon.home / "leveret.toml").write_text("data_dir = 'data'")
        assert leveret_data("check", "--config", config).returncode == 0

        channel = daemon.start().connect().channel(confirm=True)
        channel.put("ranked", "new", delivery_mode=2, priority=4)
        expected = ["new", *(f"ranked {n}" for n in (1, 4, 7, 0, 3, 6))]
        daemon.kill()
        assert daemon.start().connect().channel().drain("ranked") == expected

    def test_an_administrator_reaches_messages_that_lost_their_checkpoint(self, daemon_on):
        daemon = daemon_on({"checkpoint": None})
        report = leveret_data("repair", "--data-dir", daemon.data_dir).stdout
        name = re.search(r"9 messages whose queue is lost in queue '(.*?)'", report)[1]
        channel = daemon.start().connect(vhost="recovered").channel()
        assert channel.drain(name) == [f"ranked {n}" for n in (2, 5, 8, 1, 4, 7, 0, 3, 6)]

    @pytest.mark.parametrize("name", ["checkpoint", LOGS[-1], PACKS[0]])
    def test_a_newer_format_is_refused_untouched(self, daemon_on, name):
        header = struct.pack("<8sII", b"LEVERET", 3, 3 ^ 0xFFFFFFFF)
        daemon = daemon_on({name: header + FILES[name][16:]})
        before = files_in(daemon.data_dir)
        assert daemon.run() == 1
        assert "format version 3" in daemon.log
        for command in ("check", "repair"):
            refused = leveret_data(command, "--data-dir", daemon.data_dir)
            assert refused.returncode == 1
            assert "format version 3" in refused.stderr
        assert files_in(daemon.data_dir) == before

    def test_a_folder_that_is_absent_empty_or_in_use_is_refused(self, daemon, tmp_path):
        causes = {tmp_path / "typo": "No such", tmp_path: "no Leveret", daemon.data_dir: "locked"}
        for folder, cause in causes.items():
            refused = leveret_data("repair", "--data-dir", folder)
            assert refused.returncode == 1
            assert cause in refused.stderr
        assert list(tmp_path.iterdir()) == []


def test_shared_messages_are_not_taken_for_a_settled_page_when_a_table_is_lost():
    rig = Rig(sizes=Sizes())
    rig.declare("drained"), rig.declare("kept")
    rig.publish("drained", range(5), headers={"CC": ["kept"]})
    rig.spill()
    rig.purge("drained")
    rig.spill()
    [name] = [name for name in rig.disk.names() if name.endswith(".pack")]
    rig.disk.open(name).truncate(rig.disk.size(name) - 20)
    repair(rig.disk)
    assert sorted(bodies(held(rig.disk))) == [b"0", b"1", b"2", b"3", b"4"]


def test_a_damaged_page_of_a_long_queue_that_was_deleted_is_no_loss():
    rig = Rig(sizes=Sizes(page_slots=2))
    rig.declare("q")
    rig.publish("q", range(2), size=100), rig.publish("q", range(2 * Sizes().discard_pages + 2))
    while rig.store.pager.unwritten:
        rig.spill()
    rig.answer(rig.fetch("q"), ACK)
    rig.delete("q")
    rig.store.committer.cut(), rig.store.committer.advance(0), rig.worker.run()
    name = min(name for name in rig.disk.names() if name.endswith(".pack"))
    rig.disk.open(name).write(rig.disk.read(name).index(b"0" * 99 + b"1"), [b"!"])
    assert "lost" not in repair(rig.disk)
    assert not bodies(held(rig.disk))
