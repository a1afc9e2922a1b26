"""What a bad client can cost in memory and time, on a clock that the test moves."""

import gc
from collections import Counter

import pytest

from leveret.broker.hub.limits import CLOSE_TIMEOUT_MS, UNREAD_REPLY_BYTES
from support import amqp_wire as wire
from support.sockless import SocklessBroker, publish_frames

MIB = 1 << 20
HEARTBEAT = wire.frame(wire.HEARTBEAT, 0)


def half_a_message(channel, sent_bytes, **properties):
    body = wire.frame(wire.BODY, channel, bytes(sent_bytes)) if sent_bytes else b""
    header = wire.header_frame(channel, sent_bytes + 1, **properties)
    return wire.method_frame(channel, "basic.publish") + header + body


def closes(client):
    return [each for each in client.methods() if each.name.endswith(".close")]


def test_consumer_that_stops_reading_pauses_only_its_own_deliveries():
    broker = SocklessBroker()
    stalled, lively = broker.connect(), broker.connect()
    for client in (stalled, lively):
        client.send(1, "queue.declare", queue="q", nowait=True)
        client.send(1, "basic.consume", queue="q", no_ack=True, nowait=True)
    stalled.is_stalled = True
    for _ in range(1000):
        lively.write(publish_frames(1, "q", bytes(10_000)))
    assert len(stalled.unread) + stalled.connection.writer.size() < MIB
    assert len(lively.methods()) + len(stalled.methods()) == 1000

    lively.write(publish_frames(1, "q") * 2)
    assert (stalled.names(), lively.names()) == (["basic.deliver"], ["basic.deliver"])


def test_client_that_reads_no_replies_is_not_read_until_it_does():
    client = SocklessBroker().connect()
    client.is_stalled = True
    for _ in range(200):
        client.write(publish_frames(1, "nowhere", bytes(100_000), mandatory=True))
    assert len(client.unread) + client.connection.writer.size() < UNREAD_REPLY_BYTES + MIB
    assert client.unsent
    assert client.names() == ["basic.return"] * 200


def test_client_that_reads_no_replies_is_dropped_and_its_buffer_freed():
    broker = SocklessBroker()
    client = broker.connect(heartbeat=1)
    client.is_stalled = True
    for _ in range(60):
        client.write(publish_frames(1, "nowhere", bytes(100_000), mandatory=True))
    broker.wait(2500)
    assert client.is_gone
    assert client.connection.writer.size() == 0


@pytest.mark.parametrize("opening", [b"", b"AMQ", wire.PROTOCOL_HEADER + b"\x01\x00"])
def test_unfinished_handshake_is_dropped_on_time(opening):
    broker = SocklessBroker()
    client = broker.dial()
    client.write(opening)
    broker.wait(9900)
    assert not client.is_gone
    broker.wait(100)
    assert not broker.hub.connections


def test_heartbeats_do_not_prolong_a_handshake():
    broker = SocklessBroker()
    client = broker.dial()
    client.write(wire.PROTOCOL_HEADER)
    for _ in range(10):
        client.write(HEARTBEAT)
        broker.wait(1000)
    assert client.is_gone


def test_client_that_never_answers_a_close_is_dropped():
    broker = SocklessBroker()
    client = broker.connect()
    client.send(9, "basic.qos")
    assert not client.is_gone
    broker.wait(CLOSE_TIMEOUT_MS)
    assert client.is_gone


def test_silence_is_allowed_for_two_heartbeat_timeouts():
    broker = SocklessBroker()
    client = broker.connect(heartbeat=10)
    broker.wait(20_000)
    assert not client.is_gone
    broker.wait(5000)
    assert client.is_gone


def test_pause_of_the_broker_is_not_taken_for_the_clients_silence():
    broker = SocklessBroker()
    client = broker.connect(heartbeat=10)
    broker.wait(600_000, step_ms=600_000)
    assert not client.is_gone


def test_half_sent_bodies_on_many_channels_are_bounded_and_then_given_up():
    broker = SocklessBroker(max_message_bytes=MIB)
    client = broker.connect(channels=100)
    for channel in range(1, 101):
        client.write(half_a_message(channel, 100_000))
    assert broker.node.memory.input_bytes == 20 * 100_000
    refusals = closes(client)
    assert [close.channel for close in refusals] == list(range(21, 101))
    assert "unfinished messages exceed 2097152 bytes" in refusals[0].reply_text

    broker.wait(60_000, step_ms=1000)
    assert [close.reply_code for close in closes(client)] == [406] * 20
    assert broker.node.memory.input_bytes == 0


def test_large_headers_without_a_body_are_accounted_for_and_then_given_up():
    broker = SocklessBroker()
    client = broker.connect(channels=10)
    for channel in range(1, 11):
        client.write(half_a_message(channel, 0, headers={"padding": bytes(100_000)}))
    assert broker.node.memory.input_bytes > 10 * 100_000
    client.write(wire.frame(wire.BODY, 1, b"!"))
    broker.wait(60_000, step_ms=1000)
    assert sorted(close.channel for close in closes(client)) == list(range(2, 11))
    assert broker.node.memory.input_bytes == 0


def test_slow_body_is_waited_for_while_it_keeps_coming():
    broker = SocklessBroker()
    client = broker.connect()
    client.write(wire.method_frame(1, "basic.publish", mandatory=True) + wire.header_frame(1, 4))
    for letter in b"slow":
        broker.wait(59_000, step_ms=1000)
        client.write(wire.frame(wire.BODY, 1, bytes([letter])))
    assert [each.body for each in client.methods()] == [b"slow"]


def test_churn_leaves_no_objects_behind(caplog):
    caplog.set_level("ERROR")  # pytest keeps the records it captures.
    broker = SocklessBroker()

    def census_after(cycles):
        for number in cycles:
            client, name = broker.connect(heartbeat=60), f"q{number}"
            arguments = {"x-expires": 600_000, "x-message-ttl": 600_000}
            client.send(1, "queue.declare", queue=name, durable=True, arguments=arguments)
            client.send(1, "queue.declare", exclusive=True)
            client.send(1, "queue.bind", queue=name, exchange="amq.topic", routing_key=name + ".#")
            client.send(1, "basic.consume", queue=name)
            client.write(publish_frames(1, name, b"body", delivery_mode=2))
            client.send(1, "queue.delete", queue=name)
            assert client.names()[-2:] == ["basic.deliver", "queue.delete-ok"]
            if number % 2:
                client.send(0, "connection.close")
            client.close()
        broker.wait(600_000, step_ms=60_000)
        gc.collect()
        return Counter(type(each) for each in gc.get_objects())

    # A leak grows in both rounds. A cache that Python fills on first use grows in one at most.
    first, second, third = (census_after(range(n, n + 200)) for n in (0, 200, 400))
    growth = (second - first) & (third - second)
    assert {kind: count for kind, count in growth.items() if count >= 50} == {}
    assert broker.node.memory.input_bytes == 0


def test_after_close_ok_input_is_discarded_until_the_client_leaves_or_time_is_up():
    broker = SocklessBroker()
    client = broker.connect()
    client.send(1, "queue.declare", queue="q", nowait=True)
    client.send(0, "connection.close")
    client.write(publish_frames(1, "q"))
    broker.wait(CLOSE_TIMEOUT_MS - 100)
    assert client.names() == ["connection.close-ok"]
    assert (client.is_gone, len(client.unsent), broker.ready("q")) == (False, 0, 0)
    broker.wait(100)
    assert not broker.hub.connections
