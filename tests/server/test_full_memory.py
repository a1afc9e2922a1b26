"""The memory limit: where it comes from, and what clients see at it."""

import os

import pika
import pytest

from leveret.broker.server.machine import available_memory_bytes
from support.amqp_client import eventually
from support.pressure import consume_and_ack, open_publisher, publish_until_blocked

BODY = bytes(50_000)
RAM = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        (None, {}, RAM),
        ("0::/", {"memory.max": "max"}, RAM),
        ("0::/", {"memory.max": 5000}, 5000),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 4000, "c/memory.max": 1}, 4000),
        ("0::/a:b", {"a:b/memory.max": 3000, "memory.max": 9000}, 3000),
        ("4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": 2**63 - 4096}, RAM),
        ("4:cpu,memory:/docker/a\n3:pids:/", {"memory/memory.limit_in_bytes": 2000}, 2000),
    ],
)
def test_available_memory_is_the_tightest_cgroup_limit(tmp_path, membership, limits, expected):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert available_memory_bytes(tmp_path) == expected


@pytest.fixture
def daemon(make_daemon):
    """One that has nowhere but memory to put a backlog."""
    return make_daemon("--in-memory", "--memory-limit", "4MiB").start()


@pytest.mark.parametrize("delivery_mode", [1, 2])
def test_a_consumer_on_the_blocked_connection_clears_the_alarm(daemon, delivery_mode):
    publisher = open_publisher(daemon)
    queue = publisher.queue(durable=True)
    sent, reason = publish_until_blocked(publisher, queue, BODY, delivery_mode=delivery_mode)
    assert reason == "low on memory"
    consumer = publisher.connection.channel()
    assert consumer.count(queue) == sent - 1

    consume_and_ack(consumer, queue, sent)
    publisher.connection.control.expect("connection.unblocked")
    assert publisher.expect("basic.ack").delivery_tag == sent


def test_acks_on_the_blocked_channel_clear_the_alarm(daemon):
    channel = daemon.connect().channel()
    queue = channel.queue()
    worker = open_publisher(daemon)
    results = worker.queue({"x-max-length": 0})
    publisher = open_publisher(daemon)
    sent, _ = publish_until_blocked(publisher, queue, BODY)

    worker.qos(5)
    worker.consume(queue)
    for _ in range(sent):
        message = worker.delivery()
        worker.put(results, "done")
        worker.ack(message)
    worker.connection.control.expect("connection.blocked")
    assert all(worker.confirms(sent).values())


def test_a_silent_blocked_client_is_not_dropped_for_missed_heartbeats(daemon):
    publisher = open_publisher(daemon, heartbeat=1)
    queue = publisher.queue()
    publish_until_blocked(publisher, queue, BODY)
    control = daemon.dial().handshake(heartbeat=1)
    control.read_until_eof()  # As silent, since later, and not blocked.

    daemon.connect().channel().call("queue.purge", queue=queue)
    publisher.connection.control.expect("connection.unblocked")
    publisher.expect("basic.ack")


def test_neither_a_backlog_nor_an_open_transaction_sets_an_alarm_if_there_is_a_disk(make_daemon):
    daemon = make_daemon("--memory-limit", "4MiB").start()
    publisher = open_publisher(daemon)
    queue = publisher.queue()
    publisher.put(queue, *[BODY] * 150)
    publisher.confirms(150)

    hoarder = daemon.connect().channel()
    hoarder.call("tx.select")
    hoarder.put(queue, *[BODY] * 100)
    assert hoarder.count(queue) == 150
    publisher.put(queue, "not held")
    assert publisher.expect("basic.ack").delivery_tag == 151
    hoarder.call("tx.commit")
    assert (hoarder.count(queue), "Memory alarm" in daemon.log) == (251, False)


def test_pika_hears_of_the_alarm_and_of_its_end(daemon):
    events = []
    with pika.BlockingConnection(pika.URLParameters(daemon.url)) as connection:
        connection.add_on_connection_blocked_callback(lambda _, m: events.append(m.method.reason))
        connection.add_on_connection_unblocked_callback(lambda *_: events.append("unblocked"))
        channel = connection.channel()
        channel.queue_declare("backlog")
        publish_until_blocked(open_publisher(daemon), "backlog", BODY)
        channel.basic_publish("", "backlog", b"held")
        eventually(lambda: connection.process_data_events() or events, "connection.blocked")
        connection.channel().queue_purge("backlog")
        eventually(lambda: connection.process_data_events() or events[1:], "connection.unblocked")
    assert events == ["low on memory", "unblocked"]
