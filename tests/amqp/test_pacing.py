"""channel.flow and prefetch_size, which RabbitMQ refuses and Leveret honours."""

import pytest

from support.amqp_client import texts


def test_flow_stops_and_restarts_the_deliveries_of_one_channel(ch):
    other = ch.connection.channel()
    paused, running = ch.queue(), ch.queue()
    ch.consume(paused, no_ack=True)
    other.consume(running, no_ack=True)
    assert ch.call("channel.flow", active=False).active is False
    ch.put(paused, "a", "b", "c")
    ch.put(running, "d")
    assert other.delivery().text == "d"
    assert ch.get(paused).text == "a"
    ch.assert_quiet(paused)
    assert ch.call("channel.flow", active=True).active is True
    assert texts(ch.deliveries(2)) == ["b", "c"]


@pytest.mark.parametrize("shared", [False, True])
def test_prefetch_size_counts_bodies_and_lets_one_large_message_through(ch, shared):
    queue = ch.queue()
    ch.put(queue, "aaaa", "bbbbbb", "c", "d" * 50, "e")
    ch.call("basic.qos", prefetch_size=10, global_=shared)
    ch.consume(queue)
    for expected in (["aaaa", "bbbbbb"], ["c"], ["d" * 50], ["e"]):
        batch = ch.deliveries(len(expected))
        assert texts(batch) == expected
        ch.assert_quiet(queue)
        ch.ack(batch[-1], multiple=True)


@pytest.mark.parametrize(("shared", "expected"), [(False, 4), (True, 2)])
def test_prefetch_size_is_for_each_consumer_unless_global(ch, shared, expected):
    queues = ch.queue(), ch.queue()
    ch.call("basic.qos", prefetch_size=10, global_=shared)
    for queue in queues:
        ch.put(queue, *["12345"] * 3)
        ch.consume(queue)
    ch.deliveries(expected)
    ch.assert_quiet(*queues)


@pytest.mark.parametrize(("count", "size", "expected"), [(1, 100, 1), (100, 3, 3)])
def test_tighter_of_count_and_size_applies(ch, count, size, expected):
    queue = ch.queue()
    ch.put(queue, *"abcde")
    ch.call("basic.qos", prefetch_count=count, prefetch_size=size)
    ch.consume(queue)
    ch.deliveries(expected)
    ch.assert_quiet(queue)
