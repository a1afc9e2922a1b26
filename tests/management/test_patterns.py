"""The patterns as the HTTP API and the metrics show them."""

import json
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection

import pytest

HEADERS = {
    "Authorization": "Basic " + b64encode(b"guest:guest").decode(),
    "Content-Type": "application/json",
}


@pytest.fixture
def ch(embedded):
    return embedded.connect().channel(confirm=True)


@pytest.fixture
def http(embedded):
    def request(path, body=None):
        with closing(HTTPConnection("127.0.0.1", embedded.management_port)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), HEADERS)
            text = connection.getresponse().read().decode()
        return json.loads(text) if path.startswith("/api") else text.splitlines()

    return request


def test_retries_and_repeats_are_counted_apart(ch, http):
    queue = ch.queue({"x-retry-delay": 3_600_000, "x-message-deduplication": True}, "q")
    for key in "abcaa":
        ch.put(queue, key, message_id=key)
    ch.reject(ch.get(queue), requeue=True)
    ch.get(queue)
    shown = http("/api/queues/%2F/q")
    names = ["ready", "unacknowledged", "retrying", "deduplicated"]
    assert [shown[f"messages_{name}"] for name in names] == [1, 1, 1, 2]
    assert "rabbitmq_queue_messages_retrying 1" in http("/metrics")
    repeats = 'rabbitmq_queue_messages_deduplicated_total{vhost="/",queue="q"} 2'
    assert repeats in http("/metrics/per-object")


@pytest.mark.parametrize(
    ("verb", "order"), [("move", {"destination": "q"}), ("replay", {"count": 1})]
)
def test_a_move_or_a_replay_is_no_repeat(ch, http, verb, order):
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": ch.queue(name="dead")}
    queue = ch.queue(route | {"x-message-deduplication": True}, "q")
    ch.put(queue, "job", message_id="1")
    ch.reject(ch.get(queue), requeue=False)
    ch.assert_count("dead", 1)
    http(f"/api/queues/%2F/dead/{verb}", order)
    assert ch.fetch(queue).text == "job"


def test_a_delayed_exchange_shows_what_it_holds_and_where_that_will_go(ch, http):
    ch.exchange("x-delayed-message", {"x-delayed-type": "topic"}, "later")
    ch.bind(ch.queue(name="q"), "later", "order.*")
    headers = {"x-delay": 3_600_000}
    ch.publish("later", "order.paid", headers=headers)
    assert http("/api/exchanges/%2F/later")["messages_delayed"] == 1
    assert [queue["name"] for queue in http("/api/queues")] == ["q"]
    question = {"routing_key": "order.paid", "headers": headers}
    assert http("/api/exchanges/%2F/later/explain", question)["queues"] == ["q"]
    assert "rabbitmq_exchange_messages_delayed 1" in http("/metrics")
    held = 'rabbitmq_exchange_messages_delayed{vhost="/",exchange="later"} 1'
    assert held in http("/metrics/per-object")


def test_explain_names_the_shard_that_a_message_reaches(ch, http):
    ch.exchange("x-consistent-hash", name="shards")
    for name in "abc":
        ch.bind(ch.queue(name=name), "shards", "1")
    for key in "0123456789":
        (queue,) = http("/api/exchanges/%2F/shards/explain", {"routing_key": key})["queues"]
        ch.publish("shards", key, key)
        assert ch.drain(queue) == [key]


def test_a_stream_keeps_its_count_while_it_is_read(ch, http):
    stream = ch.queue({"x-queue-type": "stream"}, "log", durable=True)
    ch.put(stream, *"abc")
    ch.qos(2)
    ch.consume(stream, {"x-stream-offset": "first"})
    ch.deliveries(2)
    shown = http("/api/queues/%2F/log")
    assert (shown["type"], shown["messages"], shown["message_bytes"]) == ("stream", 3, 3)
