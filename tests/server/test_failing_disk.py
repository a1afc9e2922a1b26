"""A disk that refuses writes, fails to sync, or is slow to."""

import errno
import os
import threading
from contextlib import closing

import pytest

from leveret.storage.disks.local_disk import LocalDisk, LocalFile
from leveret.storage.errors import StorageError
from support.amqp_client import TIMEOUT, eventually
from support.hosted import Hosted
from support.pressure import listen, open_publisher


class FaultyDisk(LocalDisk):
    def __init__(self, folder):
        super().__init__(folder)
        self.write_errno = None
        self.failed_writes = 0
        self.may_sync = threading.Event()
        self.may_sync.set()

    def open(self, name):
        return FaultyFile(self, self._folder / name)

    def check_writable(self):
        if code := self.write_errno:
            self.failed_writes += 1
            raise OSError(code, os.strerror(code))


class FaultyFile(LocalFile):
    def __init__(self, disk, path):
        super().__init__(path)
        self._disk = disk

    def write(self, offset, chunks):
        """A write that fails leaves its first bytes behind."""
        super().write(offset, chunks[:1])
        self._disk.check_writable()
        super().write(offset, chunks)

    def allocate(self, offset, size):
        self._disk.check_writable()
        super().allocate(offset, size)

    def sync(self):
        self._disk.may_sync.wait(TIMEOUT)
        super().sync()


@pytest.fixture
def disk(tmp_path):
    with closing(FaultyDisk(tmp_path)) as disk:
        yield disk


def test_confirms_wait_while_writes_find_no_space(disk):
    with Hosted(disk) as broker:
        publisher = open_publisher(broker)
        queue = publisher.queue(durable=True)
        disk.write_errno = errno.ENOSPC
        publisher.put(queue, "first", delivery_mode=2)
        eventually(lambda: broker.server.runtime.hub.alarms.disk, "the alarm")
        publisher.put(queue, "second", delivery_mode=2)
        assert publisher.connection.control.expect("connection.blocked").reason == "low on disk"
        assert broker.connect().channel().get(queue).text == "first"
        assert publisher.inbox == []

        disk.write_errno = None
        assert publisher.confirms(2) == {1: True, 2: True}
    with Hosted(disk) as broker:
        assert broker.connect().channel().drain(queue) == ["first", "second"]


def test_a_write_that_fails_otherwise_stops_the_broker_unconfirmed(disk):
    with Hosted(disk) as broker:
        publisher = open_publisher(broker)
        queue = publisher.queue(durable=True)
        disk.write_errno = errno.EIO
        publisher.put(queue, "lost", delivery_mode=2)
        assert publisher.connection.read_until_eof() == b""
        with pytest.raises(StorageError, match="Input/output error"):
            broker.ended.result(TIMEOUT)


def test_a_slow_sync_delays_only_those_who_wait_for_it(disk):
    with Hosted(disk) as broker:
        publisher = open_publisher(broker)
        queue = publisher.queue(durable=True)
        disk.may_sync.clear()
        publisher.put(queue, "slow", delivery_mode=2)

        other = publisher.connection.channel(confirm=True)
        scratch = other.queue()
        assert other.put(scratch, "quick") == [True]
        assert other.drain(scratch) == ["quick"]
        listen(publisher.connection, 0.1)
        assert publisher.inbox == []
        disk.may_sync.set()
        assert publisher.confirms(1) == {1: True}


FAILING_SYNC = """
import errno, os

def fdatasync(descriptor, real=os.fdatasync):
    if os.path.exists("fail-syncs"):
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    real(descriptor)

os.fdatasync = fdatasync
"""


@pytest.mark.skipif(not hasattr(os, "fdatasync"), reason="the fault is put into fdatasync")
def test_a_failed_sync_is_never_confirmed_and_ends_the_daemon(make_daemon, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAILING_SYNC)
    daemon = make_daemon(env={"PYTHONPATH": tmp_path}).start()
    publisher = open_publisher(daemon)
    queue = publisher.queue(durable=True)
    publisher.put(queue, "confirmed", delivery_mode=2)
    publisher.confirms(1)

    (daemon.home / "fail-syncs").touch()
    publisher.put(queue, "in doubt", delivery_mode=2)
    assert publisher.connection.read_until_eof() == b""
    assert daemon.process.wait(TIMEOUT) == 1
    assert daemon.log.splitlines()[-1].startswith(f"leveret: cannot sync {daemon.data_dir}")

    (daemon.home / "fail-syncs").unlink()
    assert daemon.start().connect().channel().get(queue).text == "confirmed"
