"""The same frames to Leveret and to RabbitMQ's plugin, with the same answers and queues."""

import pytest

from leveret.broker import Broker
from support.management import Management
from support.ports import free_ports
from support.rabbitmq import RabbitMQ
from support.stomp import SocketClient, connect_frame, frame

pytestmark = pytest.mark.rabbitmq

PROPERTIES = {
    "content_type": "a/b",
    "content_encoding": "c",
    "persistent": "true",
    "priority": 3,
    "correlation_id": "d",
    "reply_to": "/queue/e",
    "expiration": 600_000,
    "timestamp": 5,
    "amqp_message_id": "f",
    "type": "g",
    "user_id": "guest",
    "app_id": "h",
    "own": r"\c\n",
}
DURABLE = {"id": "d", "durable": "true", "auto_delete": "false", "x_message_ttl": 600_000}
SCENES = {
    "properties": ({"destination": "/queue/a%2Fb", "ack": "client"}, "/queue/a%2Fb", PROPERTIES),
    "bare name": ({"destination": "bare", "x_max_length": 5}, "/amq/queue/bare", {"reply_to": "r"}),
    "topic": ({"destination": "/topic/a.*"}, "/topic/a.b", {}),
    "exchange": ({"destination": "/exchange/amq.fanout"}, "/exchange/amq.fanout/k", {}),
    "durable": ({"destination": "/topic/kept", **DURABLE}, "/topic/kept", {}),
    "named": ({"destination": "/topic/n", "x_queue_name": "n", **DURABLE}, "/topic/n", {}),
}


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    port, plugins = free_ports(1), ["rabbitmq_management", "rabbitmq_stomp"]
    conf = f"stomp.listeners.tcp.1 = 127.0.0.1:{port}"
    with (
        RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), plugins, conf) as theirs,
        Broker(stomp_port=0, management=True) as ours,
    ):
        yield [
            (("127.0.0.1", port), Management(theirs.start().management_port)),
            (ours.stomp_address, Management(int(ours.management_url.rpartition(":")[2]))),
        ]


def play(address, api, subscription, destination, headers):
    with SocketClient(address) as client:
        connected = client.ask(connect_frame(heart_beat="20000,30000")).headers
        client.ask(frame("SUBSCRIBE", **{"id": "s", "receipt": 1} | subscription))
        message = client.ask(frame("SEND", b"body", destination=destination, **headers))
        client.ask(frame("DISCONNECT", receipt=2))
    seen = message.headers | {"message-id": "", "ack": "ack" in message.headers}
    queues = {
        each["name"]: {k: v for k, v in each["arguments"].items() if k != "x-queue-type"}
        for each in api.get("queues")
        if each["durable"] and not each["auto_delete"]
    }
    return connected["version"], connected["heart-beat"], seen, message.body, queues


@pytest.mark.parametrize("name", SCENES)
def test_a_message_and_its_queue_are_the_same(brokers, name):
    theirs, ours = (play(*broker, *SCENES[name]) for broker in brokers)
    assert ours == theirs
