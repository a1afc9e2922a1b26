"""Messages between protocols, and the engine's features on messages of AMQP 1.0."""

import uuid

import pytest
from proton import int32, timestamp, ubyte, ulong

from support.amqp10 import SocklessClient, bare, message, section, symbolic
from support.mqtt import MqttClient
from support.sockless import publish_frames
from support.stomp import StompClient

ID = uuid.UUID(int=5)
PROPERTIES = {
    "message_id": ID,
    "user_id": b"guest",
    "to": "/queues/q",
    "subject": "s",
    "reply_to": "/queues/a%2Fb",
    "correlation_id": ulong(7),
    "content_type": "a/b",
    "creation_time": timestamp(5999),
    "group_id": "g",
    "application": {"n": int32(1), "text": "é"},
}
FOOTER = section(0x78, symbolic({"x-sum": b"\1"}))


def by_amqp091(broker, queue="q"):
    old = broker.connect()
    old.send(1, "basic.get", queue=queue, no_ack=True)
    return old.methods()[0]


def test_to_amqp091(broker, client):
    annotations = {"x-own": ubyte(2), "x-basic-type": "t", "other": 1}
    client.put(
        client.declare("q"), message(b"body", annotations, priority=3, ttl=9000, **PROPERTIES)
    )
    found = by_amqp091(broker)
    assert (found.body, found.routing_key) == (b"body", "q")
    assert found.properties == {
        "message_id": ID.urn,
        "correlation_id": "7",
        "user_id": "guest",
        "reply_to": "a/b",
        "content_type": "a/b",
        "timestamp": 5,
        "app_id": "g",
        "message_type": "t",
        "delivery_mode": 2,
        "priority": 3,
        "expiration": "9000",
        "headers": {"x-own": 2, "n": 1, "text": "é"},
    }


def test_from_amqp091(broker, client):
    client.declare("q")
    given = {
        "message_id": ID.urn,
        "reply_to": "a/b",
        "timestamp": 5,
        "message_type": "t",
        "priority": 3,
    }
    headers = {"x-own": ["a"], "n": 1, "table": {}}
    broker.connect().write(
        publish_frames(1, "q", b"body", expiration="9000", headers=headers, **given)
    )
    [found] = client.take_all("/queues/q")
    header, properties = found.header, found.properties
    assert (header.durable, header.priority, header.ttl, found.body) == (False, 3, 9000, b"body")
    assert (properties.message_id, properties.reply_to) == (ID, "/queues/a%2Fb")
    assert (properties.creation_time, found.application) == (5000, {"n": 1})
    routing = {"x-exchange": "", "x-routing-key": "q"}
    assert found.annotations == {"x-own": ["a"], "x-basic-type": "t"} | routing


@pytest.mark.parametrize(("body", "expected"), [(bare({"k": 1}), {"k": 1}), (b"\0no", b"\0no")])
def test_a_value_goes_through_amqp091_as_it_is_encoded(broker, client, body, expected):
    client.put(client.declare("q"), bare({"k": 1}))
    found = by_amqp091(broker)
    assert (found.body, found.properties) == (bare({"k": 1}), {"message_type": "amqp-1.0"})
    broker.connect().write(publish_frames(1, "q", body, message_type="amqp-1.0"))
    assert client.take_all("/queues/q")[0].body == expected


def test_a_request_and_its_reply_cross_to_mqtt(broker, client):
    device = MqttClient(broker).connect()
    device.subscribe("ask")
    client.put(
        "/exchanges/amq.topic/ask",
        message("why", reply_to="/exchanges/amq.topic/a.b", correlation_id=b"\xff"),
    )
    [asked] = device.receive()
    assert asked.properties == {
        "content_type": b"message/vnd.rabbitmq.amqp",
        "response_topic": b"a/b",
        "correlation_data": b"\xff",
    }
    handle = client.receiver("/topic/a.b")
    device.publish("a/b", b"so", correlation_data=b"\xff", response_topic="c/d")
    [reply] = client.drain(handle)
    assert (reply.body, reply.properties.correlation_id) == (b"so", b"\xff")
    assert reply.properties.reply_to == "/exchanges/amq.topic/c.d"


def test_to_stomp(broker, client):
    client.put(client.declare("q"), message(b"body", **PROPERTIES))
    other = StompClient(broker).connect()
    other.send("SUBSCRIBE", destination="/amq/queue/q")
    [found] = other.read()
    assert (found.body, found.headers["text"], found.headers["app-id"]) == (b"body", "é", "g")


@pytest.mark.parametrize(
    "body", [bare(b"data"), bare(["value"]), section(0x75, b"a") + section(0x75, b"b") + FOOTER]
)
def test_a_bare_message_outlasts_a_delay_an_expiry_a_restart_and_a_stream(broker, client, body):
    delayed = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}
    client.request("PUT", "/exchanges/later", delayed)
    client.declare("s", queue_type="stream")
    client.declare("q", dead_letter_exchange="", dead_letter_routing_key="s")
    client.request("POST", "/bindings", {"source": "later", "destination_queue": "q"})
    sent = bare(**PROPERTIES)[:-5] + body
    client.put("/exchanges/later", message(annotations={"x-delay": 1000}, ttl=1000)[:-5] + sent)
    broker.wait(1500)
    assert broker.ready("q") == 1
    broker.spill()
    broker.crash(down_ms=1000)
    reader = SocklessClient(broker).open()
    [found] = reader.take_all("/queues/s", filters={"rabbitmq:stream-offset-spec": "first"})
    [death] = found.annotations["x-opt-deaths"]
    assert (found.bare, found.annotations["x-delay"]) == (sent, -1000)
    assert (death["reason"], death["ttl"], found.header.ttl) == ("expired", 1000, None)


def test_priorities_and_de_duplication(client):
    address = client.declare("q", max_priority=5, message_deduplication=True)
    client.put(
        address,
        *[message(b"low", message_id=ID)] * 2,
        *[message(b"binary", message_id=b"\xff")] * 2,
        *[message(b"high", {"x-deduplication-header": "k"}, priority=5)] * 2,
    )
    assert [each.body for each in client.take_all(address)] == [b"high", b"low", b"binary"]


def test_a_dead_letter_with_a_new_key_sends_no_more_copies(client):
    client.declare("dead")
    address = client.declare(
        "q", max_length=0, dead_letter_exchange="", dead_letter_routing_key="dead"
    )
    client.put(address, message(annotations={"x-cc": ["other"], "x-kept": 1}))
    [letter] = client.take_all("/queues/dead")
    assert letter.annotations.keys() & {"x-cc", "x-kept"} == {"x-kept"}
