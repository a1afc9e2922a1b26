"""`leveret data` on a folder with a delay, a retry, a window and a stream."""

import subprocess

import pytest

from support.daemon import LEVERET


def data(daemon, command):
    words = [LEVERET, "data", command, "--data-dir", daemon.data_dir]
    return subprocess.run(words, capture_output=True, text=True, check=False)


@pytest.fixture
def stopped(daemon, spill):
    ch = daemon.connect().channel(confirm=True)
    ch.exchange("x-delayed-message", {"x-delayed-type": "fanout"}, "later", durable=True)
    ch.bind(ch.queue(name="due", durable=True), "later")
    ch.queue({"x-retry-delay": 3_600_000}, "retries", durable=True)
    ch.queue({"x-message-deduplication": True}, "once", durable=True)
    ch.queue({"x-queue-type": "stream"}, "log", durable=True)
    ch.queue(name="victim", durable=True)
    ch.publish("later", "", "delayed", headers={"x-delay": 4000}, delivery_mode=2)
    for queue in ("retries", "once", "log", "victim"):
        ch.put(queue, f"body of {queue}", message_id="1", delivery_mode=2)
    ch.reject(ch.get("retries"), requeue=True)
    spill(daemon)
    ch.put("log", "second")
    assert daemon.stop() == 0
    return daemon


def damage(daemon, body):
    (pack,) = daemon.data_dir.glob("*.pack")
    pack.write_bytes(pack.read_bytes().replace(body, body.upper()))


def test_a_repair_keeps_every_pattern_working(stopped):
    before = data(stopped, "check")
    damage(stopped, b"body of victim")
    assert (before.returncode, data(stopped, "check").returncode) == (0, 1)
    repaired = data(stopped, "repair").stdout
    assert "lost: 1 message of queue 'victim'" in repaired
    assert "changed:" not in repaired

    ch = stopped.start().connect().channel(confirm=True)
    ch.put("once", "repeat", message_id="1", delivery_mode=2)
    assert ch.drain("once") == ["body of once"]
    assert ch.count("retries") == 0
    assert ch.call("queue.purge", queue="retries").message_count == 1
    assert ch.fetch("due").text == "delayed"
    ch.qos(1)
    ch.consume("log", {"x-stream-offset": 1})
    assert ch.delivery().text == "second"


def test_keys_are_not_counted_as_messages(daemon):
    ch = daemon.connect().channel(confirm=True)
    queue = ch.queue({"x-message-deduplication": True}, durable=True)
    ch.put(queue, "only", message_id="1", delivery_mode=2)
    assert daemon.stop() == 0
    assert "The folder holds 1 message." in data(daemon, "check").stdout


def test_a_stream_reader_passes_over_what_was_lost(stopped):
    damage(stopped, b"body of log")
    assert "lost: 1 message of queue 'log'" in data(stopped, "repair").stdout
    ch = stopped.start().connect().channel()
    ch.qos(1)
    ch.consume("log", {"x-stream-offset": "first"})
    assert ch.delivery().headers == {"x-stream-offset": 1}
