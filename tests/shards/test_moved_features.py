"""What a virtual host keeps beside plain queues still works after it has moved to another shard."""

import pytest

from support import amqp10, mqtt, stomp
from support.amqp_client import texts
from support.framed_socket import FramedSocket
from support.shards import Sharded, move, placements

pytestmark = pytest.mark.shards

MQTT = mqtt.Codec()
LONGER_THAN_A_MOVE_MS = 2000
AN_HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    home = tmp_path_factory.mktemp("node")
    with Sharded(home, "--mqtt-port=0", "--stomp-port=0", shards=2) as node:
        node.start().api.put("vhosts/a")
        yield node


def move_over(node):
    move(node.api, "a", 1 - placements(node.api)["a"])


def open_channel(node):
    return node.connect(vhost="a").channel(confirm=True)


def device(node, client_id, **fields):
    client = mqtt.SocketClient(("127.0.0.1", node.port_of("MQTT")))
    fields = {"login": ("a:guest", "guest"), "clean": False, "session_expiry": 3600, **fields}
    assert client.ask(MQTT.connect(client_id, **fields)).code == 0
    return client


def test_mqtt_sessions_wills_and_retained_messages(node):
    will = {"topic": "t/will", "payload": b"will", "qos": 1}
    with device(node, "s") as reader, device(node, "p", will=will) as writer:
        reader.ask(MQTT.subscribe(["t/#", "$share/g/work"], 2))
        writer.ask(MQTT.publish("t/x", b"once", qos=2, packet_id=7, retain=True))
        assert reader.ask(MQTT.answer("PUBREC", reader.next().packet_id)).kind == "PUBREL"
        writer.ask(MQTT.publish("t/y", b"unanswered", qos=1, packet_id=8))
        assert reader.next().payload == b"unanswered"
        move_over(node)
    with device(node, "p") as writer:
        again = MQTT.publish("t/x", b"once", qos=2, packet_id=7, dup=True)
        assert writer.ask(again).kind == "PUBREC"
        assert writer.ask(MQTT.answer("PUBREL", 7)).code == 0
        writer.ask(MQTT.publish("work", b"shared", qos=1, packet_id=9))
    assert open_channel(node).count("mqtt-subscription-sqos1") == 2
    with device(node, "s") as reader:
        assert reader.next().kind == "PUBREL"
        assert sorted(reader.next().payload for _ in range(3)) == [
            b"shared",
            b"unanswered",
            b"will",
        ]
    with device(node, "new") as newcomer:
        newcomer.ask(MQTT.subscribe(["t/x"], 1))
        assert newcomer.next().payload == b"once"


def test_delays_expiries_and_retries_still_fall_due(node):
    channel = open_channel(node)
    channel.queue(name="out", durable=True)
    for name, durable in [("stored", True), ("transient", False)]:
        channel.exchange(
            "x-delayed-message", {"x-delayed-type": "direct"}, name=name, durable=durable
        )
        channel.bind("out", name, "k")
        channel.publish(name, "k", "too early", headers={"x-delay": AN_HOUR_MS})
        channel.publish(name, "k", name, headers={"x-delay": LONGER_THAN_A_MOVE_MS})
    to_out = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "out"}
    channel.queue({"x-message-ttl": LONGER_THAN_A_MOVE_MS, **to_out}, name="ttl", durable=True)
    channel.put("ttl", "expired")
    channel.queue({"x-retry-delay": LONGER_THAN_A_MOVE_MS}, name="retries", durable=True)
    channel.put("retries", "retried")
    channel.nack(channel.fetch("retries"), requeue=True)
    channel.sync()
    move_over(node)
    channel = open_channel(node)
    assert sorted(texts(channel.take("out", 3))) == ["expired", "stored", "transient"]
    assert texts(channel.take("retries", 1)) == ["retried"]


def test_priorities_duplicates_offsets_and_recent_history(node):
    channel, once = open_channel(node), {"headers": {"x-deduplication-header": "1"}}
    channel.put(channel.queue({"x-max-priority": 5}, name="ranked"), "low", priority=1)
    channel.put("ranked", "high", priority=4)
    channel.put(channel.queue({"x-message-deduplication": True}, name="unique"), "first", **once)
    channel.put(channel.queue({"x-queue-type": "stream"}, name="log", durable=True), *"012")
    channel.publish(channel.exchange("x-recent-history", name="recent"), "", "remembered")
    channel.sync()
    move_over(node)
    channel = open_channel(node)
    assert channel.drain("ranked") == ["high", "low"]
    channel.put("unique", "second", **once)
    assert channel.drain("unique") == ["first"]
    assert channel.drain(channel.bound_queue("recent")) == ["remembered"]
    channel.put("log", "3")
    channel.qos(10)
    channel.consume("log", {"x-stream-offset": 2})
    assert texts(channel.deliveries(2)) == ["2", "3"]


def test_a_durable_stomp_subscription(node):
    address = "127.0.0.1", node.port_of("STOMP")
    lasting = {"id": "d", "durable": "true", "auto_delete": "false", "ack": "client"}
    subscribe = stomp.frame("SUBSCRIBE", destination="/topic/z", **lasting)
    with FramedSocket(stomp.take_frames, address) as client:
        client.ask(stomp.connect_frame(host="a"))
        assert (
            client.ask(subscribe + stomp.frame("SEND", b"x", destination="/topic/z")).body == b"x"
        )
        move_over(node)
    with FramedSocket(stomp.take_frames, address) as client:
        client.ask(stomp.connect_frame(host="a"))
        assert client.ask(subscribe).body == b"x"


def test_a_bare_message_of_amqp_1_0_is_not_altered(node):
    with amqp10.dial(node.port, hostname="vhost:a") as client:
        client.declare("bare")
        client.put("/queues/bare", amqp10.DURABLE + amqp10.DELICATE)
        move_over(node)
    with amqp10.dial(node.port, hostname="vhost:a") as client:
        [found] = client.take_all("/queues/bare")
        assert found.bare == amqp10.DELICATE
