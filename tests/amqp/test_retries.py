import time

import pytest

from support.amqp_wire import Field

MINUTE = {"x-retry-delay": 60_000}


@pytest.fixture(params=["classic", "quorum"])
def declare(request, ch):
    """Declares a queue that retries after a minute, and returns it and its dead-letter queue."""
    own = MINUTE | {"x-queue-type": request.param}
    return lambda arguments=None: ch.queue_with_dlq(own | (arguments or {}), durable=True)


def test_delays_grow_to_the_maximum_and_then_the_limit_dead_letters(broker, ch, declare):
    backoff = {"x-retry-multiplier": 2.5, "x-retry-max-delay": 400_000, "x-delivery-limit": 4}
    queue, dead = declare(backoff)
    ch.put(queue, "job")
    message = ch.get(queue)
    assert "x-delivery-count" not in message.headers
    for failures, delay_s in enumerate([60, 150, 375, 400], 1):
        ch.reject(message, requeue=True)
        broker.advance(delay_s - 10)
        assert ch.get(queue) is None
        broker.advance(10)
        message = ch.get(queue)
        assert (message.redelivered, message.headers["x-delivery-count"]) == (True, failures)
    ch.nack(message, requeue=True)
    assert ch.fetch(dead).headers["x-first-death-reason"] == "delivery_limit"


def test_it_holds_up_nothing_and_comes_back_to_its_place(broker, ch, declare):
    queue, _ = declare()
    ch.put(queue, *"abcd")
    ch.get(queue)
    ch.nack(ch.get(queue), requeue=True, multiple=True)
    assert ch.get(queue, no_ack=True).text == "c"
    broker.advance(60)
    assert ch.drain(queue) == list("abd")


def test_it_frees_the_prefetch_slot(ch, declare):
    queue, _ = declare()
    ch.put(queue, *"ab")
    ch.qos(1)
    ch.consume(queue)
    ch.reject(ch.delivery(), requeue=True)
    assert ch.delivery().text == "b"


def test_a_closed_channel_counts_a_failure_but_causes_no_delay(ch, connect, declare):
    queue, _ = declare()
    ch.put(queue, "job")
    other = connect()
    other.get(queue)
    other.close()
    assert ch.fetch(queue).headers["x-delivery-count"] == 1


def test_in_a_transaction_the_delay_starts_at_the_commit(broker, ch, tx, declare):
    queue, _ = declare()
    ch.put(queue, "job")
    tx.reject(tx.get(queue), requeue=True)
    broker.advance(600)
    tx.call("tx.commit")
    assert ch.count(queue) == 0
    broker.advance(60)
    assert ch.count(queue) == 1


def test_one_that_expired_while_it_waited_is_not_delivered(broker, ch, declare):
    queue, dead = declare({"x-message-ttl": 30_000})
    ch.put(queue, "job")
    ch.reject(ch.get(queue), requeue=True)
    ch.consume(queue)
    broker.advance(60)
    assert ch.get(dead).headers["x-first-death-reason"] == "expired"
    ch.assert_quiet(queue)


def test_a_purge_takes_waiting_messages(broker, ch, declare):
    queue, _ = declare()
    ch.put(queue, *"ab")
    ch.reject(ch.get(queue), requeue=True)
    assert ch.call("queue.purge", queue=queue).message_count == 2
    broker.advance(60)
    assert ch.count(queue) == 0


def test_a_queue_with_a_waiting_message_is_not_empty(broker, ch, declare):
    queue, _ = declare()
    ch.put(queue, "job")
    ch.reject(ch.get(queue), requeue=True)
    assert broker.messages(queue) == []
    with pytest.raises(TimeoutError, match="0 unacknowledged, 0 consuming, 1 waiting"):
        broker.wait_for(queue, 0, timeout=0)
    with ch.fails(406):
        ch.call("queue.delete", queue=queue, if_empty=True)


def test_a_huge_backoff_stops_at_the_maximum(broker, ch, declare):
    queue, _ = declare({"x-retry-multiplier": 1000, "x-retry-max-delay": 60_000})
    ch.put(queue, "job")
    for _ in range(110):  # Past the largest float.
        ch.reject(ch.get(queue), requeue=True)
        broker.advance(60)
    assert ch.get(queue).headers["x-delivery-count"] == 110


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x-retry-delay", -1),
        ("x-retry-delay", "1000"),
        ("x-retry-delay", Field("l", 1 << 40)),
        ("x-retry-multiplier", 0.5),
        ("x-retry-multiplier", float("nan")),
        ("x-retry-multiplier", True),
        ("x-retry-max-delay", 1.5),
        ("x-delivery-limit", "3"),
    ],
)
def test_a_bad_argument_is_406(ch, name, value):
    with ch.fails(406, f"invalid arg '{name}'"):
        ch.queue(MINUTE | {name: value})


@pytest.mark.parametrize("spilled", [False, True])
def test_the_count_and_the_wait_outlast_a_restart(daemon, restart, spill, spilled):
    ch = daemon.connect().channel(confirm=True)
    soon, late = (ch.queue({"x-retry-delay": ms}, durable=True) for ms in (2000, 3_600_000))
    started = time.monotonic()
    for queue in (soon, late):
        ch.put(queue, "failed", delivery_mode=2)
        ch.reject(ch.get(queue), requeue=True)
    ch.put(late, "fresh", delivery_mode=2)  # Its confirm covers the rejections.
    if spilled:
        spill(daemon)
    ch = restart()
    assert ch.fetch(soon).headers["x-delivery-count"] == 1
    assert time.monotonic() - started >= 2
    assert ch.drain(late) == ["fresh"]
