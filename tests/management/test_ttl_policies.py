"""A message keeps the TTL that its queue had when it came, as on RabbitMQ."""

import json
from urllib.request import Request, urlopen

import pika
import pytest

from leveret.broker import Broker

GUEST = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}


@pytest.fixture
def broker(tmp_path):
    with Broker(data_dir=tmp_path, management=True) as running:
        yield running


def call(broker, method, path, **body):
    request = Request(f"{broker.management_url}/api/{path}", json.dumps(body).encode(), GUEST)
    request.method = method
    with urlopen(request) as response:
        return response.read()


def set_ttl(broker, seconds):
    definition = {"message-ttl": seconds * 1000}
    call(broker, "PUT", "policies/%2F/ttl", pattern="^q$", definition=definition)


def publish(broker, *bodies):
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        channel = connection.channel()
        channel.queue_declare("q", durable=True)
        for body in bodies:
            channel.basic_publish("", "q", body, pika.BasicProperties(delivery_mode=2))


def drain(broker):
    order = {"count": 100, "ackmode": "ack_requeue_false"}
    return [
        each["payload"] for each in json.loads(call(broker, "POST", "queues/%2F/q/get", **order))
    ]


def test_a_move_takes_a_backlog_that_is_older_than_the_new_ttl(broker):
    publish(broker, "old")
    set_ttl(broker, 60)
    broker.advance(100)
    call(broker, "PUT", "queues/%2F/other")
    call(broker, "POST", "queues/%2F/q/move", destination="other")
    assert [each.body for each in broker.wait_for("other")] == [b"old"]


def test_a_change_reaches_only_later_messages(broker):
    publish(broker, "old")
    set_ttl(broker, 60)
    publish(broker, "new")
    broker.restart()
    broker.advance(100)
    assert drain(broker) == ["old"]
