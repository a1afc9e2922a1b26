"""Clients that do not wait for answers. A durable declare holds the channel, so the rest queues."""

import pytest

from support import amqp_wire as wire
from support.sockless import SocklessBroker, publish_frames

DECLARE = wire.method_frame(1, "queue.declare", queue="q", durable=True)
QOS = wire.method_frame(1, "basic.qos")
REOPEN = wire.method_frame(1, "channel.close") + wire.method_frame(1, "channel.open")
GOODBYE = wire.method_frame(0, "connection.close")


@pytest.mark.parametrize("padding", range(120, 132))
def test_close_waits_for_a_reopened_channel_wherever_the_turn_ends(padding):
    broker = SocklessBroker()
    client = broker.connect()
    client.write(DECLARE + QOS * padding + REOPEN + publish_frames(1, "q", b"last") + GOODBYE)
    assert client.names()[-3:] == ["channel.close-ok", "channel.open-ok", "connection.close-ok"]
    assert broker.ready("q") == 1


def test_order_is_kept_through_many_closes_and_reopens():
    broker = SocklessBroker()
    client = broker.connect()
    bodies = [b"%d" % number for number in range(3000)]
    lives = [
        wire.method_frame(1, "queue.declare", queue=f"q{start}", durable=True)
        + b"".join(publish_frames(1, "q", body) for body in bodies[start : start + 100])
        for start in range(0, len(bodies), 100)
    ]
    client.write(DECLARE + REOPEN.join(lives) + wire.method_frame(1, "basic.consume", queue="q"))
    assert [each.body for each in client.methods() if each.name == "basic.deliver"] == bodies


def test_reopened_channels_backlog_is_spread_over_turns():
    broker = SocklessBroker()
    client = broker.connect()
    replies_per_write = []
    client.writelines = lambda chunks: replies_per_write.append(b"".join(chunks).count(b"\xce"))
    client.write(DECLARE + REOPEN + QOS * 5000)
    assert sum(replies_per_write) == 5003
    assert max(replies_per_write) < 500


def test_what_follows_the_clients_close_is_void():
    broker = SocklessBroker()
    client = broker.connect()
    client.write(DECLARE + GOODBYE + publish_frames(1, "q") + wire.method_frame(9, "basic.qos"))
    assert client.names() == ["queue.declare-ok", "connection.close-ok"]
    assert broker.ready("q") == 0


def test_framing_error_does_not_blame_the_method_before_it():
    client = SocklessBroker().connect()
    client.write(QOS + wire.frame(42, 1))
    close = client.methods()[-1]
    assert (close.reply_code, close.class_id, close.method_id) == (501, 0, 0)


def test_ack_already_queued_behind_a_publish_overtakes_it_when_an_alarm_blocks_that():
    broker = SocklessBroker()
    client = broker.connect()
    client.write(DECLARE + publish_frames(1, "q") * 2)
    client.send(1, "basic.consume", queue="q")
    deliveries = client.connection.channels[1].deliveries
    broker.raise_alarm()

    hold = wire.method_frame(1, "queue.declare", queue="other", durable=True)
    ack = wire.method_frame(1, "basic.ack", delivery_tag=1)
    client.write(hold + publish_frames(1, "other") + ack)
    assert (list(deliveries.unacked), broker.ready("other")) == ([2], 0)

    client.send(1, "basic.ack", delivery_tag=2, multiple=True)
    broker.clear_alarm()
    assert "channel.close" not in client.names()
    assert broker.ready("other") == 1


def test_a_purge_waits_for_what_overflowed_before_it_to_be_dead_lettered():
    broker = SocklessBroker()
    client = broker.connect()
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    client.send(1, "queue.declare", queue="dead")
    client.send(1, "queue.declare", queue="q", arguments=arguments | {"x-max-length": 10})
    client.write(publish_frames(1, "q") * 1000 + wire.method_frame(1, "queue.purge", queue="q"))
    assert client.methods()[-1].message_count == 10
    assert (broker.ready("q"), broker.ready("dead")) == (0, 990)


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("nowait", [False, True])
def test_a_channel_that_deletes_its_own_queue_is_answered_before_it_is_cancelled(durable, nowait):
    client = SocklessBroker().connect()
    client.send(1, "queue.declare", queue="q", durable=durable, nowait=True)
    for _ in range(2):
        client.send(1, "basic.consume", queue="q", nowait=True)
    client.connection.handshake.client_properties["capabilities"] = {"consumer_cancel_notify": True}
    delete = wire.method_frame(1, "queue.delete", queue="q", nowait=nowait)
    client.write(delete + wire.method_frame(1, "basic.qos"))
    expected = ["queue.delete-ok", "basic.cancel", "basic.cancel", "basic.qos-ok"]
    assert client.names() == expected[nowait:]
