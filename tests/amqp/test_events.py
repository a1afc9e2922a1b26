"""amq.rabbitmq.event, as clients see it."""

import json

import pytest

from support.amqp_client import Connection
from support.embedded import Embedded
from support.management import Management
from support.sockless import SocklessBroker

EVENTS = "amq.rabbitmq.event"


@pytest.fixture
def broker():
    with Embedded(event_exchange="/", management=True) as broker:
        yield broker


def listen(broker, pattern):
    channel = broker.connect().channel()
    channel.consume(channel.bound_queue(EVENTS, pattern), no_ack=True)
    return channel


def test_it_is_off_unless_asked_for(embedded):
    assert not embedded.connect().exists("exchange", EVENTS)


def test_no_client_can_forge_an_event_or_delete_the_exchange(broker):
    first, second = broker.connect().channel(confirm=True), broker.connect().channel()
    with first.fails(403):
        first.publish(EVENTS, "user.deleted")
    with second.fails(403):
        second.call("exchange.delete", exchange=EVENTS)


def test_a_clients_life(broker):
    listener = listen(broker, "#")
    listener.deliveries(2)  # Its own binding and consumer.
    client = broker.connect()
    channel = client.channel()
    tag = channel.consume(channel.queue(name="q", auto_delete=True))
    client.close()
    events = {each.routing_key: each for each in listener.deliveries(9)}
    assert list(events) == [
        "user.authentication.success",
        *(f"{kind}.created" for kind in ("connection", "channel", "queue", "consumer")),
        *("consumer.deleted", "queue.deleted", "channel.closed", "connection.closed"),
    ]
    assert events["consumer.deleted"].headers["consumer_tag"] == tag
    opened, closed = events["connection.created"], events["connection.closed"]
    assert opened.headers["name"] == closed.headers["name"]
    assert (opened.headers["user"], opened.headers["peer_host"]) == ("guest", "127.0.0.1")
    assert (opened.properties["delivery_mode"], opened.body) == (2, b"")
    assert "timestamp" in opened.properties
    actors = [
        events[f"queue.{name}"].headers["user_who_performed_action"]
        for name in ("created", "deleted")
    ]
    assert actors == ["guest", "rmq-internal"]


def test_a_failed_login_is_told_without_its_password(broker):
    listener, client = listen(broker, "user.#"), Connection(broker.url)
    with client.fails(403):
        client.greet()
        client.login(response="\0mallory\0hunter2")
    client.drop()
    event = listener.delivery()
    assert (event.routing_key, event.headers["name"]) == ("user.authentication.failure", "mallory")
    assert "hunter2" not in repr(event.headers)


def test_a_change_over_http_names_its_user_and_no_secret(broker):
    listener, api = listen(broker, "parameter.set"), Management(broker.management_port)
    api.put(
        "parameters/federation-upstream/%2F/up", {"value": {"uri": "amqp://u:hunter2@127.0.0.1"}}
    )
    headers = listener.delivery().headers
    assert (headers["name"], headers["user_who_performed_action"]) == ("up", "guest")
    assert "hunter2" not in repr(headers)


def test_an_alarm_is_told_as_it_comes_and_goes():
    broker = SocklessBroker()
    broker.node.publish_events("/")
    client = broker.connect()
    client.send(1, "queue.declare", queue="q", nowait=True)
    client.send(1, "queue.bind", queue="q", exchange=EVENTS, routing_key="alarm.*", nowait=True)
    client.send(1, "basic.consume", queue="q", no_ack=True, nowait=True)
    for change, name in [(broker.raise_alarm, "alarm.set"), (broker.clear_alarm, "alarm.cleared")]:
        change()
        [event] = client.methods()
        assert (event.routing_key, event.headers["source"]) == (name, "memory")


def test_an_export_has_the_bindings_which_a_new_broker_loads(broker, tmp_path):
    channel = broker.connect().channel()
    channel.bind(channel.queue(name="audit", durable=True), EVENTS, "queue.created")
    exported = Management(broker.management_port).get("definitions")
    assert (exported["exchanges"], len(exported["bindings"])) == ([], 1)
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps(exported))
    with Embedded(event_exchange="/", definitions=str(file)) as second:
        channel = second.connect().channel()
        channel.queue(name="new")
        assert channel.fetch("audit").headers["name"] == "new"
