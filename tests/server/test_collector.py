"""A full collection stops every client, so it is made for garbage, and not for growth."""

import gc
import sys

import pytest

from leveret.broker.server.collector import FullCollections
from support.sockless import SocklessBroker, publish_frames


@pytest.fixture
def heap(monkeypatch):
    """As if the process held little else, and Python's own count had come round."""
    gc.collect()
    gc.disable()
    count, others = sys.getallocatedblocks, sys.getallocatedblocks() - 20_000
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: count() - others)
    monkeypatch.setattr(gc, "get_count", lambda: (0, 0, 1000))
    yield
    gc.enable()


def test_clients_in_use_make_none_due_but_closed_ones_do(heap):
    broker = SocklessBroker()
    collections = FullCollections(broker.node)
    client = broker.connect(channels=2000)
    assert not collections.is_due()
    client.close()
    broker.settle()
    assert collections.is_due()
    collections.collect()
    assert not collections.is_due()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"x-queue-type": "quorum", "x-dead-letter-exchange": ""},
        {"x-queue-type": "stream"},
        {"x-message-ttl": 150, "x-expires": 60_000, "x-dead-letter-exchange": ""},
        {"x-retry-delay": 60_000, "x-max-priority": 3},
        {"x-message-deduplication": True, "x-history-age": "1h"},
    ],
)
def test_a_deleted_queue_needs_none(heap, arguments):
    broker = SocklessBroker()
    client = broker.connect()
    client.send(1, "queue.declare", queue="q", durable=True, arguments=arguments)
    client.send(1, "queue.bind", queue="q", exchange="amq.topic", routing_key="a.#")
    client.send(1, "basic.qos", prefetch_count=1)
    client.send(1, "basic.consume", queue="q")
    client.write(b"".join(publish_frames(1, "q", message_id=each) for each in "abc"))
    client.send(1, "basic.nack", delivery_tag=1, requeue=True)
    broker.wait(200)
    gc.collect()
    client.send(1, "queue.delete", queue="q")
    client.send(1, "basic.ack", delivery_tag=0, multiple=True)
    broker.wait(1000)
    assert "queue.delete-ok" in client.names()
    assert gc.collect() == 0


@pytest.mark.parametrize("kind", ["topic", "x-delayed-message", "x-recent-history"])
def test_a_deleted_exchange_needs_none(heap, kind):
    client = SocklessBroker().connect()
    arguments = {"x-delayed-type": "fanout"}
    client.send(1, "exchange.declare", exchange="x", exchange_type=kind, arguments=arguments)
    client.send(1, "exchange.bind", source="x", destination="amq.fanout", routing_key="a.b")
    client.write(publish_frames(1, "a.b", exchange="x", headers={"x-delay": 5000}))
    gc.collect()
    client.send(1, "exchange.delete", exchange="x")
    assert client.names()[-1] == "exchange.delete-ok"
    assert gc.collect() == 0


def test_other_growth_makes_one_due_only_if_it_lasts(heap):
    collections = FullCollections(SocklessBroker().node)
    load = [[] for _ in range(50_000)]
    answers = [collections.is_due() for _ in range(61)]
    assert answers == [False] * 60 + [True]
    load.clear()
    assert not collections.is_due()
