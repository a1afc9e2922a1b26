"""What a publisher was found to be allowed is remembered, but never past a change."""

import pytest

from leveret.broker.engine.operations import admin
from support.sockless import SocklessBroker, publish_frames


@pytest.fixture
def broker():
    return SocklessBroker()


def limit_topics(broker, exchange, write):
    admin.set_topic_permissions(broker.node, "guest", "/", exchange, write=write, read=".*")


def publish(client, exchange, *keys):
    """Returns the codes with which the broker closes the channel."""
    client.write(b"".join(publish_frames(1, key, exchange=exchange) for key in keys))
    return [each.reply_code for each in client.methods() if each.name == "channel.close"]


@pytest.mark.parametrize("before", [None, "^a", r"^a\d"])
def test_a_lost_topic_is_refused_at_once(broker, before):
    client = broker.connect()
    if before:
        limit_topics(broker, "amq.topic", before)
    assert publish(client, "amq.topic", "a1", "a2", "a1") == []
    limit_topics(broker, "amq.topic", "^a2")
    assert publish(client, "amq.topic", "a1") == [403]


def test_a_lost_exchange_is_refused_at_once(broker):
    client = broker.connect()
    assert publish(client, "amq.direct", "k", "k") == []
    admin.set_permissions(broker.node, "guest", "/", configure="", write="fanout", read="")
    assert publish(client, "amq.direct", "k") == [403]


@pytest.mark.parametrize("pattern", ["^a", "^a$"])
def test_one_key_does_not_vouch_for_another(broker, pattern):
    limit_topics(broker, "amq.topic", pattern)
    assert publish(broker.connect(), "amq.topic", "a", "a", "b") == [403]


@pytest.mark.parametrize("again", [{"exchange_type": "topic"}, {"internal": True}])
def test_an_exchange_that_is_made_again_is_checked_as_what_it_now_is(broker, again):
    client = broker.connect()
    limit_topics(broker, "x", "^a")
    client.send(1, "exchange.declare", exchange="x", exchange_type="direct")
    assert publish(client, "x", "b") == []
    client.send(1, "exchange.delete", exchange="x")
    client.send(1, "exchange.declare", exchange="x", **{"exchange_type": "direct"} | again)
    assert publish(client, "x", "b") == [403]


def test_keys_that_begin_as_allowed_are_not_checked_one_by_one(broker):
    client, memory = broker.connect(), broker.node.memory
    limit_topics(broker, "amq.topic", r"^{username}\.(eu|us)\..*")
    assert publish(client, "amq.topic", "guest.eu.1") == []
    before = memory.right_bytes
    assert publish(client, "amq.topic", *(f"guest.us.{number}" for number in range(100))) == []
    assert memory.right_bytes == before
    assert publish(client, "amq.topic", "guest.uk.1") == [403]


def test_grants_are_counted_bounded_and_given_back(broker):
    client, memory = broker.connect(), broker.node.memory
    memory.quarter_bytes = 40_000
    limit_topics(broker, "amq.topic", r"^a\d")
    assert publish(client, "amq.topic", *(f"a{number}" for number in range(1000))) == []
    assert 0 < memory.right_bytes < 11_000
    client.close()
    broker.settle()
    assert memory.right_bytes == 0
