"""amq.rabbitmq.trace. The keys and headers here are those that RabbitMQ 4.2 gives."""

import pytest

from support.management import Management

TRACE = "amq.rabbitmq.trace"


@pytest.fixture
def api(embedded):
    api = Management(embedded.management_port)
    api.put("vhosts/%2F", {"tracing": True})
    return api


def listen(broker, pattern="#"):
    channel = broker.connect().channel()
    channel.consume(channel.bound_queue(TRACE, pattern), no_ack=True)
    return channel


def test_each_publish_and_delivery_is_copied_with_rabbitmqs_headers(embedded, api):
    listener, channel = listen(embedded), embedded.connect().channel(7)
    channel.bind(channel.queue(name="q"), "amq.direct", "k")
    headers = {"a": 1, "CC": ["c"]}
    channel.publish("amq.direct", "k", "one", message_id="m", headers=headers | {"BCC": ["b"]})
    channel.nack(channel.fetch("q"), requeue=True)
    channel.fetch("q")
    traces = listener.deliveries(3)

    assert [(each.exchange, each.routing_key, each.body) for each in traces] == [
        (TRACE, key, b"one") for key in ("publish.amq.direct", "deliver.q", "deliver.q")
    ]
    shared = {
        "exchange_name": "amq.direct",
        "routing_keys": ["k", "c", "b"],
        "properties": {"message_id": "m", "headers": headers},
        "node": api.get("overview")["node"],
        "vhost": "/",
        "connection": next(c for c in api.get("channels") if c["number"] == 7)["name"][:-4],
        "channel": 7,
        "user": "guest",
    }
    own = [{"routed_queues": ["q"]}, {"redelivered": 0}, {"redelivered": 1}]
    assert [each.properties for each in traces] == [{"headers": shared | each} for each in own]
    listener.assert_quiet()


def test_so_are_those_of_http_transactions_and_streams_and_the_unroutable(embedded, api):
    listener, channel = listen(embedded), embedded.connect().channel()
    channel.queue({"x-queue-type": "stream"}, name="s", durable=True)
    channel.queue(name="q")
    api.post("exchanges/%2F/amq.default/publish", {"routing_key": "q", "payload": "http"})
    api.post("queues/%2F/q/get", {"count": 1, "ackmode": "ack_requeue_false"})
    channel.qos(1)
    channel.consume("s")
    channel.call("tx.select")
    channel.publish("amq.fanout", "", "lost")
    channel.publish("", "s", "streamed")
    channel.call("tx.commit")
    traces = listener.deliveries(5)
    keys = ["publish.", "deliver.q", "publish.amq.fanout", "publish.", "deliver.s"]
    assert [each.routing_key for each in traces] == keys
    assert {each.headers["user"] for each in traces} == {"guest"}
    assert traces[2].headers["routed_queues"] == []


def test_names_and_properties_of_any_size_give_a_trace_that_fits(embedded, api):
    listener, channel = listen(embedded, "deliver.#"), embedded.connect().channel()
    name = channel.queue(name="q" * 255)
    channel.publish("", name, "big", headers={"ballast": "x" * 131_000})
    channel.fetch(name)
    trace = listener.delivery()
    assert (trace.routing_key, trace.body) == (f"deliver.{name}"[:255], b"big")
    assert "properties" not in trace.headers


def test_it_stays_on_until_it_is_turned_off_or_the_broker_restarts(embedded, api):
    def is_on():
        return api.get("vhosts/%2F")["tracing"]

    listener = listen(embedded)
    api.put("vhosts/%2F", {"description": "no word of tracing"})
    assert is_on()
    api.put("vhosts/%2F", {"tracing": False})
    embedded.connect().channel(confirm=True).put("anywhere", "unseen")
    listener.assert_quiet()
    assert not is_on()
    api.put("vhosts/%2F", {"tracing": True})
    embedded.restart()
    assert not is_on()
