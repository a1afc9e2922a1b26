"""The table of states in broker/hub/backlog.py, row by row. Channel 1 waits, and 2 does not."""

import pytest

from leveret.broker.hub.backlog import BLOCKED, CATCHING_UP, FLOWING, HELD
from leveret.protocol.content.errors import precondition_failed
from support import amqp_wire as wire
from support.sockless import SocklessBroker, publish_frames

DECLARE = wire.method_frame(1, "queue.declare", queue="durable", durable=True)
QOS = wire.method_frame(1, "basic.qos")
PUBLISH = publish_frames(1, "q")
ACK = wire.method_frame(1, "basic.ack", delivery_tag=1)
ANSWERS = {
    "ack": ACK,
    "nack": wire.method_frame(1, "basic.nack", delivery_tag=1),
    "reject": wire.method_frame(1, "basic.reject", delivery_tag=1),
}


@pytest.fixture
def broker():
    return SocklessBroker()


@pytest.fixture
def client(broker):
    """Its first channel holds a delivery from the queue q, which is now empty."""
    client = broker.connect(channels=2)
    client.send(1, "queue.declare", queue="q")
    client.write(PUBLISH + wire.method_frame(1, "basic.get", queue="q"))
    assert client.names() == ["queue.declare-ok", "basic.get-ok"]
    return client


def state(client):
    return client.connection.channels[1].backlog.state


def unacked(client):
    return len(client.connection.channels[1].deliveries.unacked)


def test_flowing_a_frame_is_handled_at_once(broker, client):
    client.connection.receive(PUBLISH + ACK)  # With no turn after it.
    assert (state(client), broker.ready("q"), unacked(client)) == (FLOWING, 1, 0)
    assert client.connection.backlog_bytes == 0


def test_held_every_frame_waits_until_the_release_and_other_channels_go_on(broker, client):
    broker.stall_disk()
    client.write(DECLARE + PUBLISH + ACK + QOS)
    client.send(2, "tx.select")
    broker.wait(1000)
    assert (state(client), broker.ready("q"), unacked(client)) == (HELD, 0, 1)
    assert client.names() == ["tx.select-ok"]

    broker.free_disk()
    assert (state(client), broker.ready("q"), unacked(client)) == (FLOWING, 1, 0)
    assert client.names() == ["queue.declare-ok", "basic.qos-ok"]
    assert client.connection.backlog_bytes == 0


def test_catching_up_a_new_frame_waits_behind_those_that_are_left(broker, client):
    broker.stall_disk()
    client.write(DECLARE + b"".join(publish_frames(1, "q", b"old") for _ in range(2000)))
    broker.free_disk(settle=False)
    while broker.ready("q") == 0:
        broker.hub.turn()
    assert state(client) == CATCHING_UP

    new = wire.method_frame(1, "queue.declare", queue="q", passive=True)
    waiting, handled = client.connection.backlog_bytes, broker.ready("q")
    client.connection.channels[1].receive(wire.METHOD, new, 7, len(new) - 1)
    assert client.connection.backlog_bytes > waiting
    assert broker.ready("q") == handled < 2000
    assert client.methods()[-1].message_count == 2000
    assert state(client) == FLOWING


def test_blocked_every_frame_but_an_acknowledgement_waits_until_the_alarm_clears(broker, client):
    broker.raise_alarm()
    client.write(QOS)
    assert (state(client), client.names()) == (FLOWING, ["basic.qos-ok"])
    client.write(PUBLISH + QOS)
    client.send(2, "tx.select")
    assert (state(client), broker.ready("q"), client.names()) == (BLOCKED, 0, ["tx.select-ok"])

    broker.clear_alarm()
    assert (state(client), broker.ready("q"), client.names()) == (FLOWING, 1, ["basic.qos-ok"])


@pytest.mark.parametrize("answer", ANSWERS)
def test_blocked_an_acknowledgement_overtakes(broker, client, answer):
    broker.raise_alarm()
    client.write(PUBLISH + ANSWERS[answer])
    assert (state(client), broker.ready("q"), unacked(client)) == (BLOCKED, 0, 0)


@pytest.mark.parametrize("selected", ["before", "behind"])
def test_blocked_an_acknowledgement_of_a_transaction_keeps_its_place(broker, client, selected):
    select = wire.method_frame(1, "tx.select")
    commit = wire.method_frame(1, "tx.commit")  # Having settled nothing, it may not pass an alarm.
    broker.raise_alarm()
    client.write((select + commit + PUBLISH if selected == "before" else PUBLISH + select) + ACK)
    assert (state(client), unacked(client)) == (BLOCKED, 1)
    broker.clear_alarm()
    client.send(1, "tx.rollback")
    assert (state(client), unacked(client)) == (FLOWING, 1)


def test_blocked_comes_before_held(broker, client):
    backlog = client.connection.channels[1].backlog
    broker.raise_alarm()
    client.write(PUBLISH)
    backlog.hold()  # As an acknowledgement of very many does, once it has overtaken.
    assert state(client) == BLOCKED
    broker.clear_alarm()
    assert (state(client), broker.ready("q")) == (HELD, 0)
    backlog.release()
    broker.settle()
    assert (state(client), broker.ready("q")) == (FLOWING, 1)


def test_a_publish_that_was_overtaken_outlasts_a_wrong_acknowledgement(broker, client):
    broker.raise_alarm()
    client.write(PUBLISH + ACK + ACK + PUBLISH)
    assert (client.names(), broker.ready("q")) == (["channel.close"], 1)


def test_a_publish_that_was_overtaken_outlasts_a_consumer_timeout(broker, client):
    client.send(1, "queue.declare", queue="slow", arguments={"x-consumer-timeout": 1000})
    client.write(publish_frames(1, "slow") + wire.method_frame(1, "basic.consume", queue="slow"))
    broker.raise_alarm()
    client.write(PUBLISH + ACK)
    broker.wait(2000)
    assert (client.names()[-1], broker.ready("q")) == ("channel.close", 1)


def test_a_close_confirms_no_overtaken_publish_in_place_of_one_that_failed(broker, client):
    client.send(1, "confirm.select", nowait=True)
    broker.raise_alarm()
    client.write(publish_frames(1, "q", exchange="missing") + PUBLISH + ACK)
    client.connection.channels[1].evict(precondition_failed("any reason"))
    assert client.names() == ["channel.close"]
