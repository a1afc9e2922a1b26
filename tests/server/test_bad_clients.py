"""Bad clients and limits, over real sockets. tests/hub has the cases that need a fake clock."""

from contextlib import suppress

import psutil
import pytest

from support import amqp_wire as wire
from support.amqp_client import eventually

MIB = 1 << 20


def assert_serves(channel):
    queue = channel.queue(durable=True)
    channel.put(queue, "alive", delivery_mode=2)
    assert channel.drain(queue) == ["alive"]


def nested(depth):
    return {"inner": nested(depth - 1)} if depth > 1 else {}


def test_consumer_that_stops_reading_leaves_its_messages_queued(daemon):
    stalled, channel = daemon.connect().channel(), daemon.connect().channel(confirm=True)
    queue = channel.queue()
    stalled.consume(queue, no_ack=True)
    channel.put(queue, *[bytes(MIB)] * 40)
    assert channel.count(queue) >= 20
    assert_serves(channel)
    assert len(stalled.deliveries(40)) == 40


def test_client_that_reads_no_replies_is_made_to_wait(daemon):
    flood, process = daemon.connect(), psutil.Process(daemon.pid)
    returned = b"".join(flood.channel().frames("", "nowhere", bytes(MIB), mandatory=True))
    before = process.memory_info().rss
    flood.socket.settimeout(1)
    with pytest.raises(TimeoutError):  # noqa: PT012
        for _ in range(200):
            flood.socket.sendall(returned)
    assert process.memory_info().rss - before < 32 * MIB
    assert_serves(daemon.connect().channel(confirm=True))


def test_unfinished_handshake_is_dropped(make_daemon):
    daemon = make_daemon("--handshake-timeout", 200).start()
    assert daemon.dial().read_until_eof() == b""
    assert "the handshake timed out" in daemon.log


def test_half_sent_body_is_given_up(make_daemon):
    connection = make_daemon("--body-timeout", 100).start().connect()
    channel = connection.channel()
    connection.write(b"".join(channel.frames("", "q", bytes(200_000))[:-1]))
    assert "half-sent message body" in channel.expect("channel.close").reply_text
    assert_serves(connection.channel(confirm=True))


@pytest.mark.parametrize("size", [128 * MIB + 1, 2**63, 2**64 - 1])
def test_message_over_128_mib_is_refused_from_its_header(daemon, size):
    connection = daemon.connect()
    channel = connection.channel()
    with channel.fails(406, f"message size {size} is larger than configured max size 134217728"):
        channel.send("basic.publish")
        connection.write(wire.header_frame(channel.number, size))


def test_message_of_exactly_the_limit_is_accepted(make_daemon):
    channel = make_daemon("--max-message-size", "1MiB").start().connect().channel(confirm=True)
    assert channel.put(channel.queue(), bytes(MIB)) == [True]


def test_tables_nest_64_deep_and_no_deeper(daemon):
    connection = daemon.connect()
    channel = connection.channel(confirm=True)
    assert channel.publish("", "q", headers=nested(64))
    with connection.fails(502) as caught:
        channel.publish("", "q", headers=nested(65))
    assert "nested more than 64 deep" in caught.value.text


@pytest.mark.parametrize(
    ("option", "value", "limit"),
    [
        ("--max-transaction-size", "25kB", "25000 bytes"),
        ("--max-transaction-operations", 2, "2 publishes"),
    ],
)
def test_transaction_over_the_limit_is_refused_whole(make_daemon, option, value, limit):
    connection = make_daemon(option, value).start().connect()
    channel = connection.channel()
    queue = channel.queue()
    channel.call("tx.select")
    channel.put(queue, *[bytes(10_000)] * 2)
    channel.call("tx.commit")
    with channel.fails(406, f"the open transaction exceeds the limit of {limit}"):
        channel.put(queue, *[bytes(10_000)] * 3)
    assert connection.channel().count(queue) == 2


def test_channel_over_the_limit_is_refused(make_daemon):
    connection = make_daemon("--channel-max", 2).start().dial().handshake(channel_max=2)
    connection.channel()
    connection.channel()
    with connection.fails(530) as caught:
        connection.channel()
    assert "channel_max (2)" in caught.value.text


def test_connection_over_the_limit_is_refused_until_one_leaves(make_daemon):
    daemon = make_daemon("--max-connections", 2).start()
    first, _second, third = daemon.connect(), daemon.connect(), daemon.dial()
    with third.fails(530) as caught:
        third.handshake()
    assert "connection limit (2) is reached" in caught.value.text
    third.read_until_eof()
    first.control.call("connection.close")
    first.read_until_eof()
    assert_serves(daemon.connect().channel(confirm=True))


def test_running_out_of_descriptors_refuses_new_clients_and_keeps_the_old(make_daemon):
    daemon = make_daemon("--memory-limit", "24MiB", wrapper=["prlimit", "--nofile=128"]).start()
    old, process = daemon.connect().channel(confirm=True), psutil.Process(daemon.pid)
    queue = old.queue(durable=True)
    crowd = [daemon.dial() for _ in range(300)]
    assert crowd[-1].read_until_eof() == b""

    # Enough for the store to need new files.
    assert all(old.put(queue, *[bytes(MIB)] * 20, delivery_mode=2))
    assert len(old.take(queue, 20)) == 20

    for connection in crowd:
        with suppress(OSError):
            connection.drop()
    eventually(lambda: process.num_fds() < 50, "the crowd's sockets to be closed")
    assert_serves(daemon.connect().channel(confirm=True))


def test_topic_pattern_of_many_hashes_matches_the_longest_key(daemon):
    channel = daemon.connect().channel(confirm=True)
    queues = [channel.bound_queue("amq.topic", "#." * hashes + "x") for hashes in (6, 127)]
    for last_word in "yx":
        channel.publish("amq.topic", "a." * 127 + last_word, last_word)
    assert [channel.drain(queue) for queue in queues] == [["x"], ["x"]]
