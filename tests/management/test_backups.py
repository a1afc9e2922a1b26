"""The routes that take a backup, and what a reader can and cannot do to the broker."""

import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection, IncompleteRead
from io import BytesIO

import pytest

from leveret.broker.backup import taking
from leveret.broker.engine.core.events import BROKER
from leveret.broker.management.api import backups
from leveret.storage.backup import BackupChain
from leveret.storage.disks import files
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats.backup import BackupError, Base
from support.amqp_client import TIMEOUT, eventually
from support.management import Management

MIB = 1 << 20
LOGIN = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}  # guest:guest


class ShrinkingDisk(MemoryDisk):
    free = 1 << 40

    def free_bytes(self):
        return self.free


@pytest.fixture
def disk():
    return ShrinkingDisk()


@pytest.fixture
def broker(host, disk):
    """It has a pack with one queue's messages alone, and more than the sockets' buffers hold."""
    broker = host(disk=disk, management=True, management_port=0)
    channel = broker.connect().channel(confirm=True)
    channel.queue(name="q", durable=True)
    flush(broker)
    channel.put("q", *[bytes(MIB)] * 10, delivery_mode=2)
    flush(broker)
    channel.connection.close()
    return broker


@pytest.fixture
def api(broker):
    return Management(broker.server.settings.management_port)


@pytest.fixture
def begin(api):
    """Asks for a backup, and gives the answer with its body unread."""

    def begin(path="/api/backup", headers=LOGIN):
        connection = stack.enter_context(closing(HTTPConnection("127.0.0.1")))
        connection.sock = socket.socket()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.sock.settimeout(TIMEOUT)
        connection.sock.connect(("127.0.0.1", api.port))
        connection.request("GET", path, headers=headers | {"Connection": "close"})
        return stack.enter_context(connection.getresponse())

    with ExitStack() as stack:
        yield begin


def flush(broker):
    maintenance = broker.server.runtime.store.maintenance
    position = broker.run(lambda node: node.store.barrier())
    broker.run(lambda _: maintenance.request_checkpoint(position))
    eventually(lambda: maintenance.checkpoint.position >= position, "a checkpoint")


def check(response):
    BackupChain().read("it", response.read)


def error_of_last(api):
    return eventually(lambda: api.get("backups")[0]["error"], "the backup to fail")


def assert_nothing_is_kept(broker, disk):
    def pack_bytes(_):
        return sum(disk.size(name) for name in disk.names() if name.endswith(files.PACK))

    eventually(lambda: broker.run(pack_bytes) < MIB, "the pack to go")
    assert broker.run(lambda node: node.memory.input_bytes) == 0


def test_a_slow_reader_gets_what_was_purged_meanwhile(broker, api, begin, disk):
    response = begin()
    api.delete("queues/%2F/q/contents")
    assert broker.connect().channel(confirm=True).publish("amq.fanout", "", "m")
    [running] = api.get("backups")
    assert (running["state"], running["user"], running["progress"] < 1) == (
        "running",
        "guest",
        True,
    )
    data = response.read()
    check(BytesIO(data))
    assert len(data) > 10 * MIB
    [done] = api.get("backups")
    assert (done["state"], done["progress"], done["sent_bytes"]) == ("done", 1, len(data))
    assert_nothing_is_kept(broker, disk)


def test_a_stalled_reader_is_given_up(broker, api, begin, disk, monkeypatch):
    monkeypatch.setattr(taking, "STALL_S", 0.2)
    response = begin()
    api.delete("queues/%2F/q/contents")
    assert error_of_last(api) == "its reader stalled for 0.2 s"
    assert_nothing_is_kept(broker, disk)
    with pytest.raises(IncompleteRead):
        response.read()


def test_a_backup_gives_way_before_the_disk_alarm(broker, api, begin, disk):
    disk.free = broker.server.runtime.hub.limits.disk_free_bytes + 10 * MIB
    check(begin())
    response = begin()
    api.delete("queues/%2F/q/contents")
    assert_nothing_is_kept(broker, disk)
    with pytest.raises(BackupError, match="is unfinished: the broker is short of room"):
        check(response)
    assert not broker.server.runtime.hub.alarms.reason


def test_only_a_few_run_at_once_and_a_reader_may_leave(broker, api, begin, disk):
    responses = [begin() for _ in range(taking.MOST_AT_ONCE)]
    assert api.request("GET", "backup").body["reason"] == "4 backups are running already"
    assert api.request("HEAD", "backup").status == 200
    for response in responses:
        response.close()
    eventually(lambda: {each["error"] for each in api.get("backups")} == {"its reader left"}, "all")
    api.delete("queues/%2F/q/contents")
    assert_nothing_is_kept(broker, disk)


def test_a_stop_does_not_wait_for_a_reader(broker, begin):
    response = begin()
    broker.run(lambda _: broker._stop.set())
    broker.ended.result(TIMEOUT)
    with pytest.raises((IncompleteRead, ConnectionError)):
        response.read()


def test_a_leader_sends_nothing_until_its_followers_have_answered(broker, begin):
    async def send(data):
        sent.append(data)

    sent, committer = [], broker.server.runtime.store.committer
    broker.run(lambda _: committer.lead(1, lambda position, records: None))
    as_leader = taking.Backups(broker.server._replace(members=list))
    waiting = broker._thread.submit(as_leader.take(taking.Backup(BROKER, Base()), send))
    check(begin())  # One that began later, and had no followers to ask, is over.
    assert sent == []
    broker.run(lambda _: committer.note_replicated(committer.synced))
    waiting.result(TIMEOUT)
    check(BytesIO(b"".join(sent)))


def test_a_ticket_is_good_once_and_only_while_its_user_is(api, begin, monkeypatch):
    def ticket():
        return "/api/backup/tickets/" + admin.post("backup/tickets")["ticket"]

    admin = api.add_user("admin", "administrator")
    path = ticket()
    check(begin(path, {}))
    assert [begin(each, {}).status for each in (path, path + "x")] == [403, 403]
    assert begin(ticket(), {"Sec-Fetch-Site": "cross-site"}).status == 403
    for change in ({"tags": "monitoring"}, {"tags": "administrator", "password": "new"}):
        admin = api.add_user("admin", "administrator")
        path = ticket()
        api.put("users/admin", change)
        assert begin(path, {}).status == 403
    admin = api
    monkeypatch.setattr(backups, "_TICKET_S", 0)
    assert begin(ticket(), {}).status == 403


@pytest.mark.parametrize("body", [{"chain": ["../x"]}, {"packs": [1]}, {"since": "x"}, []])
def test_a_bad_base_is_refused(shared_api, body):
    assert shared_api.request("POST", "backup", body).status == 400
