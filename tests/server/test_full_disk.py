"""The daemon on a real volume that fills up."""

import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support.amqp_client import eventually, texts
from support.pressure import consume_and_ack, listen, open_publisher, publish_until_blocked

MB = 1_000_000
BODY = bytes(MB // 2)


class Volume:
    """A tmpfs in a mount namespace of its own, which ends with the process that holds it."""

    def __init__(self, holder, mount_point):
        self.root = Path(f"/proc/{holder.pid}/root{mount_point}")
        self._filler = self.root / "filler"

    def fill(self, leaving=0):
        with self._filler.open("ab", buffering=0) as file:
            os.posix_fallocate(file.fileno(), file.tell(), max(1, self.free() - leaving - MB))
            with suppress(OSError):
                while self.free() > leaving:
                    file.write(bytes(4096))

    def clear(self):
        self._filler.unlink()

    def free(self):
        return shutil.disk_usage(self.root).free


@pytest.fixture
def on_volume(make_daemon, tmp_path):
    """Makes a daemon, not yet started, and the volume of a given size that it has to itself."""
    if shutil.which("unshare") is None:
        pytest.skip("mounting a small volume needs unshare")
    with ExitStack() as holders:

        def make(size, *options):
            script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo && read _'
            command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            holder = holders.enter_context(subprocess.Popen(command, text=True, **pipes))
            if not holder.stdout.readline():
                pytest.skip(f"mounting is not allowed here: {holder.stderr.read().strip()}")
            volume, daemon = Volume(holder, tmp_path), make_daemon(*options)
            daemon.data_dir = volume.root / "data"
            return daemon, volume

        yield make


def test_the_floor_holds_publishers_but_no_consumer_and_clears_by_itself(on_volume):
    daemon, volume = on_volume(100 * MB)
    publisher = open_publisher(daemon.start())
    connection = publisher.connection
    queue = publisher.queue(durable=True)
    publisher.put(queue, "a", "b", "c", delivery_mode=2)
    publisher.confirms(3)
    volume.fill(leaving=20 * MB)
    eventually(lambda: "Disk alarm set" in daemon.log, "the alarm")

    publisher.qos(1)
    publisher.consume(queue)
    publisher.put(queue, "held", delivery_mode=2)
    assert connection.control.expect("connection.blocked").reason == "low on disk"
    for text in "ab":  # On the very channel that is held.
        message = publisher.delivery()
        assert message.text == text
        publisher.ack(message)
    assert publisher.delivery().text == "c"
    assert connection.channel().count(queue) == 0
    assert publisher.inbox == []

    volume.clear()
    connection.control.expect("connection.unblocked")
    assert publisher.expect("basic.ack").delivery_tag == 4
    assert daemon.connect().channel().drain(queue) == ["held"]


def test_sudden_enospc_makes_confirms_wait_and_service_resume(on_volume):
    daemon, volume = on_volume(100 * MB, "--disk-free-limit", "0")
    publisher = open_publisher(daemon.start())
    queue = publisher.queue(durable=True)
    volume.fill()
    large = os.urandom(20 * MB)  # More than the reserve.
    publisher.put(queue, large, delivery_mode=2)
    eventually(lambda: "Disk alarm set" in daemon.log, "the alarm")
    publisher.put(queue, "after", delivery_mode=2)
    publisher.connection.control.expect("connection.blocked")
    listen(publisher.connection, 0.1)
    assert publisher.inbox == []

    volume.clear()
    assert publisher.confirms(2) == {1: True, 2: True}
    daemon.kill()
    first, second = daemon.start().connect().channel().take(queue, 2)
    assert (first.body == large, second.text) == (True, "after")


@pytest.mark.parametrize(
    ("size", "options", "relief"),
    [
        (200 * MB, (), "drain"),
        (80 * MB, ("--disk-free-limit", "0"), "purge"),
    ],
    ids=["defaults on 200 MB", "purged with no floor"],
)
def test_emptying_a_queue_frees_the_disk_that_it_filled(on_volume, size, options, relief):
    daemon, _ = on_volume(size, *options)
    publisher = open_publisher(daemon.start())
    queue = publisher.queue(durable=True)
    sent, reason = publish_until_blocked(publisher, queue, BODY, delivery_mode=2)
    assert reason == "low on disk"
    assert sent * len(BODY) > size / 4

    other = daemon.connect().channel()
    if relief == "drain":
        consume_and_ack(other, queue, sent - 1)
    else:
        assert other.call("queue.purge", queue=queue).message_count >= sent - 1
    publisher.connection.control.expect("connection.unblocked")
    assert publisher.expect("basic.ack").delivery_tag == sent
    for channel in (publisher, other):
        channel.connection.drop()
    assert daemon.stop() == 0


def test_purging_a_message_that_does_not_fit_lets_the_log_move_on(on_volume):
    daemon, volume = on_volume(100 * MB, "--disk-free-limit", "0")
    publisher = open_publisher(daemon.start())
    queue = publisher.queue(durable=True)
    volume.fill()
    publisher.put(queue, bytes(20 * MB), delivery_mode=2)
    eventually(lambda: "Disk alarm set" in daemon.log, "the alarm")
    assert daemon.connect().channel().call("queue.purge", queue=queue).message_count == 1
    daemon.kill()
    assert daemon.start().connect().channel().count(queue) == 0


def test_purging_another_queue_makes_room_for_a_batch_that_does_not_fit(on_volume):
    daemon, volume = on_volume(200 * MB, "--disk-free-limit", "0")
    channel = daemon.start().connect().channel(confirm=True)
    backlog, queue = channel.queue(durable=True), channel.queue(durable=True)
    channel.put(backlog, *[BODY] * 140, delivery_mode=2)
    eventually(lambda: len(list(daemon.data_dir.glob("*.pack"))) >= 2, "two checkpoints")
    publisher, large = open_publisher(daemon), os.urandom(45 * MB)
    volume.fill()
    publisher.put(queue, large, delivery_mode=2)
    eventually(lambda: "Disk alarm set" in daemon.log, "the alarm")

    assert channel.call("queue.purge", queue=backlog).message_count == 140
    assert publisher.confirms(1) == {1: True}
    daemon.kill()
    channel = daemon.start().connect().channel()
    assert (channel.count(backlog), channel.take(queue, 1)[0].body == large) == (0, True)


def test_it_starts_on_a_full_disk_with_its_reserve_spent(on_volume):
    daemon, volume = on_volume(100 * MB)
    channel = daemon.start().connect().channel(confirm=True)
    queue = channel.queue(durable=True)
    channel.put(queue, "a", "b", delivery_mode=2)
    daemon.kill()
    (daemon.data_dir / "reserve").unlink()
    volume.fill()

    publisher = open_publisher(daemon.start())
    assert texts(publisher.take(queue, 2)) == ["a", "b"]
    publisher.put(queue, "c", delivery_mode=2)
    publisher.connection.control.expect("connection.blocked")
    volume.clear()
    assert publisher.confirms(1) == {1: True}
    daemon.kill()
    assert daemon.start().connect().channel().drain(queue) == ["c"]


def test_a_first_start_on_a_full_disk_says_so_and_spoils_nothing(on_volume):
    daemon, volume = on_volume(100 * MB)
    volume.fill()
    assert daemon.run() == 1
    assert "No space left on device" in daemon.log
    volume.clear()
    daemon.start().connect()


def test_a_history_gives_up_its_disk_before_a_publisher_is_blocked(on_volume):
    daemon, volume = on_volume(240 * MB)
    channel = daemon.start().connect().channel(confirm=True)
    queue = channel.queue({"x-history-age": "1h"}, durable=True)
    channel.consume(queue, no_ack=True)
    least_free = volume.free()
    for _ in range(800):
        channel.put(queue, BODY, delivery_mode=2)
        channel.delivery()
        least_free = min(least_free, volume.free())
    assert "giving up the oldest history" in daemon.log
    assert "Disk alarm set" not in daemon.log, least_free
