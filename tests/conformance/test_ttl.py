import time
from contextlib import suppress

import pytest

from support.amqp_client import ChannelClosedError, unique


def test_queue_ttl_discards_messages_without_any_consumer(ch):
    queue = ch.queue({"x-message-ttl": 100})
    started = time.monotonic()
    ch.put(queue, "m")
    ch.assert_count(queue, 0)
    assert time.monotonic() - started > 0.09
    assert ch.get(queue) is None


def test_shorter_of_queue_ttl_and_message_expiration_wins(ch):
    for queue_ttl, expiration in [(60_000, "30"), (30, "60000")]:
        queue = ch.queue({"x-message-ttl": queue_ttl})
        ch.put(queue, "m", expiration=expiration)
        ch.assert_count(queue, 0)


def test_expired_message_behind_a_live_one_is_never_delivered(ch):
    queue, (clock, rung) = ch.queue(), ch.queue_with_dlq({"x-message-ttl": 60})
    ch.put(queue, "first")
    ch.put(queue, "expired", expiration="10")
    ch.put(queue, "last")
    ch.put(clock, "60 ms have passed")
    ch.fetch(rung)
    assert ch.drain(queue) == ["first", "last"]


def test_ttl_zero_delivers_only_to_a_consumer_that_is_ready(ch):
    queue, dead = ch.queue_with_dlq({"x-message-ttl": 0})
    ch.put(queue, "nobody there")
    assert ch.fetch(dead).text == "nobody there"
    ch.consume(queue)
    ch.put(queue, "just in time")
    assert ch.delivery().text == "just in time"


def test_expiration_that_is_not_a_non_negative_integer_is_406(conn):
    for expiration in ("soon", "-1", "1.5", ""):
        channel = conn.channel()
        with channel.fails(406, "invalid expiration"):
            channel.put(unique(), "m", expiration=expiration)


def expiring_queues(conn, witness):
    """One with a consumer, and a later one that is bound. On a slow machine they get longer."""
    for lease_ms in (500, 2000, 6000):
        with suppress(ChannelClosedError):  # It has expired already.
            channel = conn.channel()
            busy = channel.queue({"x-expires": lease_ms - 200})
            channel.consume(busy)
            return busy, channel.bind(channel.queue({"x-expires": lease_ms}), witness)
    pytest.fail("no queue lasts until its first use")


def test_x_expires_deletes_an_idle_queue_but_not_one_with_a_consumer(conn, ch):
    # Asking about a queue renews its lease, so its end is seen through an auto-delete exchange.
    witness = ch.exchange(auto_delete=True)
    busy, idle = expiring_queues(conn, witness)
    conn.assert_goes_away("exchange", witness)
    assert (conn.exists("queue", idle), conn.exists("queue", busy)) == (False, True)


def test_get_does_not_count_the_expired_messages_behind_the_one_it_takes(ch):
    queue = ch.queue()
    ch.put(queue, "first")
    ch.put(queue, "expired", expiration="0")
    ch.put(queue, "last")
    assert ch.get(queue).message_count == 1


def test_expiration_of_minus_zero_is_zero(ch):
    queue, dead = ch.queue_with_dlq()
    ch.put(queue, "m", expiration="-0")
    assert ch.fetch(dead).text == "m"
