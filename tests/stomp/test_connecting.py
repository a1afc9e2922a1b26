"""Logging in, heart-beats, and the ways that a connection ends."""

import pytest

from leveret.broker.engine.operations import admin
from support.stomp import StompClient, connect_frame, frame


@pytest.mark.parametrize(("accepted", "chosen"), [("1.0", "1.0"), ("1.1, 2.0,1.0", "1.1")])
def test_the_highest_common_version_is_chosen(broker, accepted, chosen):
    client = StompClient(broker).connect(accepted)
    assert client.connected.headers["version"] == chosen
    assert client.socket.connection.describe().protocol == f"STOMP {chosen}"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (connect_frame("2.0"), "none of '2.0'"),
        (connect_frame(passcode="wrong"), "invalid credentials"),
        (connect_frame(host="localhost"), "vhost localhost not found"),
        (connect_frame(heart_beat="10"), "two numbers"),
        (frame("CONNECT"), "'login' and 'passcode'"),
        (frame("SEND", destination="q"), "expected CONNECT, got SEND"),
        (frame("CONNECT", content_length=100_000), "larger than the limit"),
    ],
    ids=range(7),
)
def test_a_refused_client_is_told_why(broker, data, cause):
    client = StompClient(broker)
    client.socket.write(data)
    assert cause in client.error()
    broker.wait(2100)
    assert client.socket.is_gone


def test_a_default_user_needs_no_login_nor_even_a_connect(broker):
    client = StompClient(broker, default_user="guest", default_pass="guest", implicit_connect=True)
    client.send("SEND", destination="q", receipt=1)
    assert (client.commands(), broker.ready("q")) == (["RECEIPT"], 1)


@pytest.mark.parametrize(
    ("offer", "answer", "is_sent_beats", "is_dropped"),
    [
        ("0,0", "0,0", False, False),
        ("0,500", "1000,0", True, False),
        ("1500,0", "0,2000", False, True),
        ("60000,1000", "1000,60000", True, False),
    ],
)
def test_each_direction_has_its_own_heart_beat(broker, offer, answer, is_sent_beats, is_dropped):
    client = StompClient(broker).connect(heart_beat=offer)
    assert client.connected.headers["heart-beat"] == answer
    broker.wait(4000)
    assert (bool(client.socket.unread), client.socket.is_gone) == (is_sent_beats, False)
    broker.wait(2000)
    assert client.socket.is_gone == is_dropped


def test_line_breaks_keep_it_alive(broker):
    client = StompClient(broker).connect(heart_beat="1000,0")
    for _ in range(5):
        broker.wait(1000)
        client.socket.write(b"\n")
    assert not client.socket.is_gone


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (frame("SEND"), "the header 'destination'"),
        (frame("SEND", destination="/topic/a/b"), "no destination"),
        (frame("SEND", destination="/temp-queue/a"), "no destination"),
        (frame("SEND", destination="/queue/" + "x" * 256), "longer than 255"),
        (frame("SEND", destination="/exchange/none"), "no exchange 'none'"),
        (frame("SEND", destination="q", priority=256), "under 256"),
        (frame("SEND", destination="q", persistent="yes"), "true or false"),
        (frame("SEND", destination="q", expiration="soon"), "invalid expiration"),
        (frame("SEND", destination="q", user_id="other"), "user_id"),
        (frame("SEND", destination="q", message_id="1"), "amqp-message-id"),
        (frame("SEND", destination="q", x_max_length="many"), "x-max-length"),
        (frame("SEND", destination="q", transaction="t"), "no transaction 't'"),
        (frame("SUBSCRIBE", destination="/amq/queue/none"), "no queue 'none'"),
        (frame("SUBSCRIBE", destination="/topic/a", durable="true"), "the header 'id'"),
        (frame("SUBSCRIBE", destination="q", ack="manual"), "'ack' must be"),
        (frame("SUBSCRIBE", destination="q", id=1) * 2, "already exists"),
        (frame("UNSUBSCRIBE", id=1), "no subscription '1'"),
        (frame("ACK", id="1"), "no message '1'"),
        (frame("BEGIN", transaction=1) * 2, "already open"),
        (b"".join(frame("BEGIN", transaction=n) for n in range(17)), "at most 16"),
        (connect_frame(), "already open"),
        (frame("SEND", destination="q", reply_to="/temp-queue/" + "x" * 250), "at most 253"),
        (frame("SEND", destination=r"/queue/a\nb"), "line break"),
        (frame("SUBSCRIBE", destination="/topic/a", x_queue_name=r"\n"), "line break"),
        (frame("SEND", destination="q", reply_to="amq.rabbitmq.reply-to"), "reply consumer"),
    ],
    ids=range(25),
)
def test_a_bad_frame_ends_only_its_own_connection(broker, client, data, cause):
    other = StompClient(broker).connect()
    client.socket.write(data)
    assert cause in client.error()
    assert (client.socket.is_gone, other.socket.is_gone) == (True, False)


def test_an_error_names_the_receipt_of_its_frame_and_voids_the_rest(broker, client, queues):
    client.socket.write(frame("SEND", receipt="r") + frame("SEND", destination="q"))
    [error] = client.read()
    assert (error.headers["receipt-id"], client.socket.is_gone) == ("r", False)
    client.send("SEND", destination="q")
    broker.wait(2100)
    assert (client.socket.is_gone, queues) == (True, {})


def test_a_subscription_with_a_bad_argument_leaves_no_queue(client, queues):
    client.send("SUBSCRIBE", destination="/topic/a", x_queue_name="n", x_stream_offset="first")
    assert "x-stream-offset" in client.error()
    assert queues == {}


def test_a_refused_subscription_leaves_no_queue(broker, client, queues):
    admin.set_topic_permissions(broker.node, "guest", "/", "amq.topic", write=".*", read="^a$")
    client.send("SUBSCRIBE", destination="/topic/b", id=1, durable="true")
    assert "refused" in client.error()
    assert queues == {}


def test_a_lost_right_ends_a_subscription_and_requeues(broker, client):
    client.send("SEND", destination="q")
    client.send("SUBSCRIBE", destination="q", id=1, ack="client")
    admin.set_permissions(broker.node, "guest", "/", configure=".*", write=".*", read="")
    broker.settle()
    assert (client.commands(), broker.ready("q")) == (["MESSAGE", "ERROR"], 1)


@pytest.mark.parametrize("announces", [{}, {"content_length": 1_000_000}])
def test_a_half_sent_body_is_counted_and_times_out(broker, client, announces):
    memory = broker.node.memory
    client.socket.write(frame("SEND", b"x" * 500_000, destination="q", **announces)[:-1])
    assert memory.input_bytes > 500_000
    broker.wait(63_000, step_ms=1000)
    assert "half-sent" in client.error()
    assert (memory.input_bytes, memory.client_bytes) == (0, 0)
