import time

import pytest

MINUTE = {"x-retry-delay": 60_000}


@pytest.fixture
def declare(ch):
    """Declares a queue that retries after a minute, and returns it and its dead-letter queue."""
    return lambda arguments=None: ch.queue_with_dlq(MINUTE | (arguments or {}), durable=True)


def test_delays_grow_to_the_maximum_and_then_the_limit_dead_letters(embedded, ch, declare):
    backoff = {"x-retry-multiplier": 2.5, "x-retry-max-delay": 400_000, "x-delivery-limit": 4}
    queue, dead = declare(backoff)
    ch.put(queue, "job")
    message = ch.get(queue)
    assert "x-delivery-count" not in message.headers
    for failures, delay_s in enumerate([60, 150, 375, 400], 1):
        ch.reject(message, requeue=True)
        embedded.advance(delay_s - 10)
        assert ch.get(queue) is None
        embedded.advance(10)
        message = ch.get(queue)
        assert (message.redelivered, message.headers["x-delivery-count"]) == (True, failures)
    ch.nack(message, requeue=True)
    assert ch.fetch(dead).headers["x-first-death-reason"] == "delivery_limit"


def test_it_holds_up_nothing_and_comes_back_to_its_place(embedded, ch, declare):
    queue, _ = declare()
    ch.put(queue, *"abcd")
    ch.get(queue)
    ch.nack(ch.get(queue), requeue=True, multiple=True)
    assert ch.get(queue, no_ack=True).text == "c"
    embedded.advance(60)
    assert ch.drain(queue) == list("abd")


def test_a_closed_channel_counts_a_failure_but_causes_no_delay(embedded, ch, declare):
    queue, _ = declare()
    ch.put(queue, "job")
    other = embedded.connect().channel()
    other.get(queue)
    other.close()
    assert ch.fetch(queue).headers["x-delivery-count"] == 1


def test_a_queue_with_a_waiting_message_is_not_empty(embedded, ch, declare):
    queue, _ = declare()
    ch.put(queue, "job")
    ch.reject(ch.get(queue), requeue=True)
    assert embedded.messages(queue) == []
    with pytest.raises(TimeoutError, match="0 unacknowledged, 0 consuming, 1 waiting"):
        embedded.wait_for(queue, 0, timeout=0)
    with ch.fails(406):
        ch.call("queue.delete", queue=queue, if_empty=True)


@pytest.mark.parametrize("spilled", [False, True])
def test_the_count_and_the_wait_outlast_a_kill(daemon, spill, spilled):
    ch = daemon.connect().channel(confirm=True)
    soon, late = (ch.queue({"x-retry-delay": ms}, durable=True) for ms in (2000, 3_600_000))
    started = time.monotonic()
    for queue in (soon, late):
        ch.put(queue, "failed", delivery_mode=2)
        ch.reject(ch.get(queue), requeue=True)
    ch.put(late, "fresh", delivery_mode=2)  # Its confirm covers the rejections.
    if spilled:
        spill(daemon)
    daemon.kill()
    ch = daemon.start().connect().channel(confirm=True)
    assert ch.fetch(soon).headers["x-delivery-count"] == 1
    assert time.monotonic() - started >= 2
    assert ch.drain(late) == ["fresh"]


@pytest.mark.parametrize(("kind", "prompt"), [("failed", "nacked"), ("returned", "rejected")])
def test_delayed_retry_tells_a_nack_from_a_reject(ch, kind, prompt):
    delayed = {"x-delayed-retry-type": kind, "x-delayed-retry-min": 3_600_000}
    queue = ch.queue({"x-queue-type": "quorum"} | delayed, durable=True)
    ch.put(queue, "nacked", "rejected")
    nacked, rejected = ch.get(queue), ch.get(queue)
    ch.nack(nacked, requeue=True)
    ch.reject(rejected, requeue=True)
    assert ch.drain(queue) == [prompt]
