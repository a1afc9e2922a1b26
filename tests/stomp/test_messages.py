"""Destinations, subscriptions and properties."""

import pytest

from support.sockless import publish_frames
from support.stomp import StompClient, frame


@pytest.mark.parametrize(
    ("subscribed", "sent", "shown"),
    [
        ("/queue/a%2Fb", "/amq/queue/a%2Fb", "/queue/a%2Fb"),
        ("plain", "/queue/plain", "/queue/plain"),
        ("/topic/a.*", "/exchange/amq.topic/a.é", "/topic/a.é"),
        ("/exchange/amq.direct/k", "/exchange/amq.direct/k", "/exchange/amq.direct/k"),
        ("/exchange/amq.fanout", "/exchange/amq.fanout", "/exchange/amq.fanout"),
    ],
)
def test_destinations(client, subscribed, sent, shown):
    client.send("SUBSCRIBE", destination=subscribed, id="s")
    client.send("SEND", b"hello", destination=sent)
    [(_, headers, body)] = client.read()
    assert (headers["destination"], headers["subscription"], body) == (shown, "s", b"hello")


def test_headers_are_properties_to_amqp(broker, client):
    amqp = broker.connect()
    client.send(
        "SEND",
        destination="q",
        persistent="true",
        priority=3,
        content_type="text/plain",
        amqp_message_id="m",
        timestamp=17,
        receipt="r",
        own="a\\cb",
    )
    amqp.send(1, "basic.get", queue="q", no_ack=True)
    [got] = amqp.methods()
    assert got.properties == {
        "content_type": "text/plain",
        "headers": {"own": "a:b"},
        "delivery_mode": 2,
        "priority": 3,
        "message_id": "m",
        "timestamp": 17,
    }


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_a_publishers_headers_stay_text_and_pass_for_no_others(broker, version):
    client = StompClient(broker).connect(version)
    client.send("SUBSCRIBE", destination="q", id="s")
    own = {"a:b": "1\n\nx\0", "subscription": "t", "n": 5, "yes": True, "list": [1]}
    broker.connect().write(publish_frames(1, "q", b"\0", headers=own, reply_to="back"))
    [(_, headers, body)] = client.read()
    del headers["message-id"]
    assert (body, headers) == (
        b"\0",
        {
            "subscription": "s",
            "destination": "/queue/q",
            "redelivered": "false",
            "reply-to": "/reply-queue/back",
            "a:b": "1\n\nx\ufffd",
            "n": "5",
            "yes": "true",
            "content-length": "1",
        },
    )


def test_a_large_body_arrives_whole(broker, client):
    body = bytes(range(256)) * 10_000
    client.send("SUBSCRIBE", destination="q")
    data = frame("SEND", body, destination="q", content_length=len(body))
    for start in range(0, len(data), 200_000):
        client.socket.write(data[start : start + 200_000])
    assert (client.bodies(), broker.node.memory.input_bytes) == ([body], 0)


def test_a_temporary_queue_takes_replies_and_goes_with_its_client(broker, client, queues):
    server = StompClient(broker).connect()
    server.send("SUBSCRIBE", destination="work", id=1)
    for body in (b"1", b"2"):
        client.send("SEND", body, destination="work", reply_to="/temp-queue/mine")
    for request in server.read():
        server.send("SEND", request.body, destination=request.headers["reply-to"])
    replies = [(each.headers["subscription"], each.body) for each in client.read()]
    assert replies == [("/temp-queue/mine", b"1"), ("/temp-queue/mine", b"2")]
    client.send("DISCONNECT")
    assert list(queues) == ["work"]


def test_a_durable_subscription_keeps_messages_until_it_is_removed(broker, client, queues):
    durable = {"destination": "/topic/t", "id": "d", "durable": "true", "auto_delete": "false"}
    client.send("SUBSCRIBE", **durable)
    client.send("DISCONNECT")
    again = StompClient(broker).connect()
    again.send("SEND", b"kept", destination="/topic/t")
    again.send("SUBSCRIBE", **durable)
    assert again.bodies() == [b"kept"]
    again.send("UNSUBSCRIBE", id="d", durable="true")
    assert queues == {}


def test_other_subscriptions_take_their_queues_with_them(client, queues):
    client.send("SUBSCRIBE", destination="/topic/t")
    assert len(queues) == 1
    client.send("UNSUBSCRIBE", destination="/topic/t")
    assert queues == {}


def test_a_named_queue_is_removed_only_by_its_name(client, queues):
    durable = {"destination": "/topic/t", "id": "d", "durable": "true", "auto_delete": "false"}
    for named, left in (({}, ["n"]), ({"x_queue_name": "n"}, [])):
        client.send("SUBSCRIBE", x_queue_name="n", **durable)
        client.send("UNSUBSCRIBE", **named, **durable)
        assert list(queues) == left


def test_direct_replies_need_no_queue(broker, client, queues):
    server = StompClient(broker).connect()
    server.send("SUBSCRIBE", destination="work")
    client.send("SUBSCRIBE", destination="/amq/queue/amq.rabbitmq.reply-to", id="r")
    client.send("SEND", destination="work", reply_to="amq.rabbitmq.reply-to")
    server.send("SEND", b"done", destination=server.read()[0].headers["reply-to"])
    assert (client.bodies(), list(queues)) == ([b"done"], ["work"])


def test_headers_give_a_queue_its_arguments_once_for_each_connection(broker, client, queues):
    client.send("SEND", destination="q", x_max_length=2, x_dead_letter_exchange=7, x_other=1)
    assert queues["q"].arguments == {"x-max-length": 2, "x-dead-letter-exchange": "7"}
    client.send("SEND", destination="q", x_max_length=2)
    other = StompClient(broker).connect()
    other.send("SEND", destination="q")
    other.send("SEND", destination="q", x_max_length=3, x_dead_letter_exchange=7)
    assert "inequivalent arg 'x-max-length'" in other.error()
    assert client.read() == []


def test_a_deleted_queue_ends_its_subscription_and_is_declared_again(broker, client):
    client.send("SUBSCRIBE", destination="q", id="s")
    broker.connect().send(1, "queue.delete", queue="q")
    [error] = client.read()
    assert (error.command, error.headers["subscription"]) == ("ERROR", "s")
    client.send("SEND", destination="q")
    assert broker.ready("q") == 1


@pytest.mark.parametrize(("start", "first"), [("first", 0), ("offset=2", 2), ("timestamp=0", 0)])
def test_a_stream_is_read_from_an_offset(client, start, first):
    for _ in range(3):
        client.send("SEND", destination="s", x_queue_type="stream")
    client.send("SUBSCRIBE", destination="s", ack="client", prefetch_count=9, x_stream_offset=start)
    assert [int(each.headers["x-stream-offset"]) for each in client.read()] == [*range(first, 3)]
