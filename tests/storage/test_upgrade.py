"""Release 0.1.0 fills a folder with every stored feature, and today's broker carries on from it."""

import time

import pytest

from support.amqp_client import eventually
from support.release import released_leveret

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(300)]

PERSISTENT = {"delivery_mode": 2}
HEADER = {"headers": {"x-deduplication-header": "k"}, **PERSISTENT}
HOUR_MS = 3_600_000


def fill(ch):
    ch.queue({"x-retry-delay": HOUR_MS}, name="jobs", durable=True)
    ch.put("jobs", "waits", **PERSISTENT)
    ch.put("jobs", "transient")
    for message in [ch.get("jobs"), ch.get("jobs")]:
        ch.reject(message, requeue=True)
    ch.queue({"x-message-deduplication": True}, name="once", durable=True)
    ch.put("once", "by header", **HEADER)
    ch.put("once", "by id", message_id="m", **PERSISTENT)
    ch.queue({"x-queue-type": "stream"}, name="diary", durable=True)
    ch.put("diary", *"abc")
    ch.queue(name="backlog", durable=True)
    ch.put("backlog", *[b"%-65536d" % number for number in range(100)], **PERSISTENT)
    ch.queue({"x-queue-type": "quorum"}, name="due", durable=True)
    ch.exchange("x-delayed-message", {"x-delayed-type": "fanout"}, name="later", durable=True)
    ch.bind("due", "later")
    ch.publish("later", "", "delayed", headers={"x-delay": 3000})
    ch.queue({"x-expires": 2000}, name="idle", durable=True)
    ch.put("idle", "kept", **PERSISTENT)
    ch.connection.drop()


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_nothing_is_lost(make_daemon, stop):
    daemon = make_daemon("--memory-limit", "16MiB", program=released_leveret()).start()
    fill(daemon.connect().channel(confirm=True))
    lease_end = time.time() + 2.5
    getattr(daemon, stop)()
    assert any(daemon.data_dir.glob("*.pack"))
    eventually(lambda: time.time() > lease_end, "the stored lease to end")

    daemon.upgrade()
    ch = daemon.connect().channel(confirm=True)
    assert ch.drain("idle") == ["kept"]
    assert ch.drain("once") == ["by header", "by id"]
    ch.put("jobs", "new", **PERSISTENT)
    daemon.kill()

    ch = daemon.start().connect().channel(confirm=True)
    ch.put("once", "repeat", **HEADER)
    ch.put("once", "repeat", message_id="m", **PERSISTENT)
    assert ch.drain("once") == []
    assert ch.drain("jobs") == ["new"]
    assert ch.call("queue.purge", queue="jobs").message_count == 1
    assert [int(body.strip()) for body in ch.drain("backlog")] == list(range(100))
    assert ch.fetch("due").text == "delayed"
    ch.qos(10)
    ch.consume("diary", {"x-stream-offset": "first"})
    assert [each.text for each in ch.deliveries(3)] == list("abc")
