"""`leveret backup`, `leveret data restore` and `leveret data verify`."""

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from leveret.broker.cli import restore
from leveret.storage.disks.local_disk import LocalFile
from support.amqp_client import eventually
from support.daemon import LEVERET
from support.embedded import Embedded
from support.management import Management

PERSISTENT = {"delivery_mode": 2}
FORMAT_1 = Path(__file__).parents[1] / "storage/fixtures/format-1"
HOUR_MS = 3_600_000


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def channel(embedded):
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "a", "b", **PERSISTENT)
    return channel


def drain(folder, queue="q"):
    with Embedded(data_dir=folder) as broker:
        return broker.connect().channel().drain(queue)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def listing(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def test_a_chain_of_backups_restores_to_its_last(leveret, channel):
    channel.put(channel.queue(name="large", durable=True), bytes(3 << 20), **PERSISTENT)
    assert "Wrote a full backup" in leveret("backup", "full")
    channel.put("q", "c", **PERSISTENT)
    assert "Wrote an incremental backup" in leveret("backup", "second", "--since", "full")
    channel.get("q", no_ack=True)
    third = leveret.json("backup", "third", "--since", "second")
    assert third["bytes"] == Path("third").stat().st_size < 10_000
    assert mode("full") == 0o600
    assert "No damage" in leveret("data", "verify", "full", "second", "third")

    report = leveret("data", "restore", "full", "second", "third", "--data-dir", "new/data")
    assert "3 messages in 2 queues.\nNothing will expire." in report
    assert {mode(path) for path in Path("new/data").iterdir()} == {0o600}
    assert "No damage" in leveret("data", "check", "--data-dir", "new/data")
    assert drain("new/data") == ["b", "c"]
    both = Path("full").read_bytes() + Path("second").read_bytes()
    leveret("data", "restore", "-", "--data-dir", "piped", stdin=both)
    assert drain("piped") == ["a", "b", "c"]

    assert "1 of the 2" in leveret.refusal("data", "restore", "full", "third", "--data-dir", "d")
    for needed in ("full", "third"):
        assert "cannot replace it" in leveret.refusal("backup", needed, "--since", "third")
    assert listing() == ["full", "new", "piped", "second", "third"]


def test_a_backup_under_load_holds_all_that_was_confirmed_before_it(make_daemon, shell):
    daemon = make_daemon("--memory-limit=16MiB").start()
    channel, confirmed, stop = daemon.connect().channel(confirm=True), [], Event()
    for name in ("q", "passing"):
        channel.queue(name=name, durable=True)

    def load():
        while not stop.is_set():
            channel.put("passing", *[bytes(100_000)] * 5, **PERSISTENT)
            channel.put("q", str(len(confirmed)), **PERSISTENT)
            confirmed.append(str(len(confirmed)))
            if len(confirmed) % 12 == 0:
                channel.call("queue.purge", queue="passing")

    with ThreadPoolExecutor(1) as pool, Path("piped").open("wb") as output:
        loading = pool.submit(load)
        try:
            eventually(lambda: len(confirmed) > 15, "some load")
            before = confirmed.copy()
            command, env = (
                [LEVERET, "backup", "--local", "-"],
                {"LEVERET_DATA_DIR": daemon.data_dir},
            )
            subprocess.run(command, env=env, stdout=output, check=True)
        finally:
            stop.set()
        loading.result()
    assert mode("piped") == 0o600
    shell("data", "restore", "piped", "--data-dir", "data")
    found = drain("data")
    assert len(found) >= len(before)
    assert found == confirmed[: len(found)]


def test_a_folder_of_format_1_is_backed_up_whole(shell):
    shutil.copytree(FORMAT_1, "old")
    with Embedded(data_dir="old", management=True) as broker:
        shell("backup", "full", "--url", broker.management_url)
    shell("data", "restore", "full", "--data-dir", "new")
    for queue in ("orders", "audit", "ranked"):
        assert drain("new", queue) == drain("old", queue) != []


def test_a_failed_backup_leaves_the_last_one(shell):
    with Embedded(data_dir="data", management=True) as broker:
        channel, url = broker.connect().channel(confirm=True), ("--url", broker.management_url)
        channel.put(channel.queue(name="q", durable=True), "precious", **PERSISTENT)
        shell("backup", "full", *url)
        good = Path("full").read_bytes()
        [pack] = Path("data").glob("*.pack")
        pack.write_bytes(pack.read_bytes().replace(b"precious", b"PRECIOUS"))
        assert "run `leveret data check`" in shell.refusal("backup", "full", *url)
        pack.unlink()
        assert "is unfinished: [Errno 2]" in shell.refusal("backup", "full", *url)
        assert "refused user" in shell.refusal("backup", "full", *url, "--password", "wrong")
        assert "cannot write in" in shell.refusal("backup", "absent/full", *url)
        assert "No space left" in shell.refusal("backup", "/dev/full", *url)
    assert (listing(), Path("full").read_bytes()) == (["data", "full"], good)


@pytest.mark.parametrize("existing", [True, False])
def test_a_failed_restore_leaves_things_as_they_were(leveret, channel, monkeypatch, existing):
    def refusal(data):
        Path("file").write_bytes(data)
        problem = leveret.refusal("data", "restore", "file", "--data-dir", "to/data")
        assert listing("to/data") == [] if existing else listing() == ["file"]
        return problem

    def run_out_of_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if existing:
        Path("to/data").mkdir(parents=True)
    leveret("backup", "file")
    good = Path("file").read_bytes()
    assert "file is cut short" in refusal(good[:-1])
    assert "file is damaged" in refusal(good[:-40] + b"?" + good[-39:])
    assert "file is not a Leveret backup" in refusal(b"{}")
    assert "file is empty" in refusal(b"")
    monkeypatch.setattr(LocalFile, "sync", run_out_of_space)
    assert "No space left" in refusal(good)


def test_a_restore_replaces_nothing(leveret, channel):
    leveret("backup", "full")
    Path("data/lost+found").mkdir(parents=True)
    leveret("data", "restore", "full", "--data-dir", "data")
    assert "is not empty" in leveret.refusal("data", "restore", "full", "--data-dir", "data")
    assert drain("data") == ["a", "b"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_starts_on_a_restore_that_was_stopped(leveret, channel, ending):
    leveret("backup", "full")
    command = [LEVERET, "data", "restore", "-", "--data-dir", "data"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(Path("full").read_bytes()[:-1])
        process.stdin.flush()
        eventually(lambda: list(Path("data").glob("*.pack")), "a pack")
        process.send_signal(ending)
        assert process.wait() != 0
    if ending == signal.SIGTERM:
        assert listing() == ["full"]
        return
    assert "did not finish" in leveret.refusal("data", "repair", "--data-dir", "data")
    with pytest.raises(Exception, match="did not finish"):
        drain("data")
    leveret("data", "restore", "full", "--data-dir", "data")
    assert drain("data") == ["a", "b"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("folder", ["home", "home/more/data"])
def test_root_restores_for_the_folders_owner(leveret, channel, folder):
    leveret("backup", "full")
    Path("home").mkdir()
    os.chown("home", 999, 998)
    leveret("data", "restore", "full", "--data-dir", folder)
    owners = {(path.stat().st_uid, path.stat().st_gid) for path in Path("home").rglob("*")}
    assert owners == {(999, 998)}


def test_a_restore_says_what_will_expire(leveret, embedded, channel, monkeypatch):
    api = Management(embedded.management_port)
    queues = {
        "mortal": {"x-message-ttl": HOUR_MS, "x-dead-letter-exchange": "amq.fanout"},
        "idle": {"x-expires": HOUR_MS},
        "log": {"x-queue-type": "stream", "x-max-age": "1h"},
        "governed": {},
    }
    api.put("policies/%2F/p", {"pattern": "^governed$", "definition": {"message-ttl": HOUR_MS}})
    for name, arguments in queues.items():
        channel.put(channel.queue(arguments, name, durable=True), "m", **PERSISTENT)
    api.delete("policies/%2F/p")
    channel.put("governed", "lasting", **PERSISTENT)
    channel.exchange("x-delayed-message", {"x-delayed-type": "fanout"}, "later", durable=True)
    channel.bind("q", "later")
    for hours in (1, 3, 4):
        channel.put("q", "m", expiration=str(hours * HOUR_MS), **PERSISTENT)
        channel.publish("later", "", "m", headers={"x-delay": hours * HOUR_MS})
    leveret("backup", "full")

    in_two_hours = time.time_ns() + 2 * HOUR_MS * 1_000_000
    monkeypatch.setattr(restore.time, "time_ns", lambda: in_two_hours)
    lines = leveret("data", "restore", "full", "--data-dir", "data").splitlines()[1:]
    assert [line.replace(" in vhost '/'", "").partition(", from 2")[0] for line in lines] == [
        "expired: 1 of 2 messages in queue 'governed', to be dropped after the start",
        (
            "will expire: queue 'idle' itself, with 1 message, if nobody uses it for 1 hour after "
            "the start"
        ),
        "expired: 1 of 1 message in stream 'log', to be dropped after the start",
        (
            "expired: 1 of 1 message in queue 'mortal', to be dead-lettered to exchange "
            "'amq.fanout' after the start"
        ),
        (
            "at risk: 1 of 1 message in queue 'mortal', which that exchange routes to no queue or "
            "a full one"
        ),
        "expired: 1 of 5 messages in queue 'q', to be dropped after the start",
        "will expire: 2 of 5 messages in queue 'q'",
        "overdue: 1 of 3 messages in exchange 'later', to be routed at the start",
        "will be due: 2 of 3 messages in exchange 'later'",
    ]
    report = json.loads(leveret("data", "restore", "full", "--data-dir", "other", "--json"))
    [of_q] = [each for each in report["deadlines"] if each["name"] == "q"]
    hours = [round((of_q[key] - report["time_ms"]) / HOUR_MS) for key in ("next_ms", "last_ms")]
    assert hours == [3, 4]


def test_a_restore_counts_the_dead_letters_that_nothing_would_catch(leveret, channel, monkeypatch):
    mortal = {"x-message-ttl": HOUR_MS, "x-dead-letter-exchange": "missing"}
    waiting = {"x-queue-type": "quorum", "x-overflow": "reject-publish"}
    queues = {
        "astray": mortal,
        "partly": mortal | {"x-dead-letter-exchange": "amq.direct"},
        "waiting": mortal | waiting | {"x-dead-letter-strategy": "at-least-once"},
    }
    channel.bind("q", "amq.direct", "caught")
    for name, arguments in queues.items():
        channel.queue(arguments, name, durable=True)
        channel.bind(name, "amq.fanout")
    for key in ("caught", "other", "other"):
        channel.publish("amq.fanout", key, key, **PERSISTENT)
    leveret("backup", "full")

    in_two_hours = time.time_ns() + 2 * HOUR_MS * 1_000_000
    monkeypatch.setattr(restore.time, "time_ns", lambda: in_two_hours)
    report = json.loads(leveret("data", "restore", "full", "--data-dir", "data", "--json"))
    counts = {each["name"]: (each["overdue"], each["at_risk"]) for each in report["deadlines"]}
    assert counts == {"astray": (3, 3), "partly": (3, 2), "waiting": (3, 0)}


def test_the_earlier_backup_may_come_through_a_pipe(leveret, channel):
    def add_to(*files):
        with subprocess.Popen(["cat", *files], stdout=subprocess.PIPE) as decrypting:
            run = leveret.refusal if len(files) > 1 else leveret
            return run("backup", "later", "--since", f"/dev/fd/{decrypting.stdout.fileno()}")

    channel.put("q", bytes(100_000), **PERSISTENT)
    leveret("backup", "full")
    add_to("full")
    assert Path("later").stat().st_size < 10_000
    assert "No damage" in leveret("data", "verify", "full", "later")
    assert "has more after its backup" in add_to("full", "later")


def test_a_history_is_restored_with_a_gap_and_can_be_rewound(leveret, channel):
    channel.queue({"x-history-age": "2h"}, "kept", durable=True)
    channel.put("kept", "purged", message_id="1", **PERSISTENT)
    channel.call("queue.purge", queue="kept")
    leveret("backup", "full")
    report = leveret("data", "restore", "full", "--data-dir", "data")
    assert "whatever is older than 2 hours in the history of queue 'kept'" in report
    with Embedded(data_dir="data", management=True) as broker:
        broker.restart()
        api = Management(broker.management_port)
        found = api.get("history/%2F?queue=kept")
        assert [each["event"] for each in found["events"]] == ["enqueued", "purged"]
        assert [gap["reason"] for gap in found["gaps"]] == [
            "the data folder was restored from a backup"
        ]
        api.post("queues/%2F/kept/rewind", {"since": "1h"})
        assert broker.wait_for("kept")[0].body == b"purged"


def test_a_policy_at_the_first_start_saves_what_has_expired(leveret, channel):
    channel.put(channel.queue(name="brief", durable=True), "m", expiration="500", **PERSISTENT)
    leveret("backup", "full")
    leveret("data", "restore", "full", "--data-dir", "data")
    to_q = {"dead-letter-exchange": "", "dead-letter-routing-key": "q"}
    policy = {"vhost": "/", "name": "p", "pattern": "^brief$", "definition": to_q}
    Path("rescue.json").write_text(json.dumps({"policies": [policy]}))
    eventually(lambda: channel.count("brief") == 0, "the original to expire")
    with Embedded(data_dir="data", definitions="rescue.json") as broker:
        assert broker.wait_for("q", 3)[-1].body == b"m"
