"""Retry with backoff."""

import pytest

from leveret.broker.engine.queues.delivery import REQUEUE, RETRY
from support.rig import MINUTE_MS, TO_DEAD, refusal

MINUTE = {"x-retry-delay": MINUTE_MS}
DUE_MS = MINUTE_MS + 1
"""The clock is rounded down, so a whole delay has surely passed only a millisecond later."""


def test_a_transient_messages_wait_and_failures_pass_to_no_other(rig):
    rig.declare("jobs", {"x-retry-delay": 60_000, "x-delivery-limit": 1})
    rig.publish("jobs", [0])
    rig.publish("jobs", [1], delivery_mode=1)
    rig.resolve(rig.get("jobs", 2)[1:], RETRY)
    rig.spill()
    rig.crash()
    rig.publish("jobs", [2])
    rig.crash()
    assert rig.numbers("jobs") == [0, 2]
    rig.resolve(rig.get("jobs", 2), RETRY)
    rig.wait(60_001)
    assert rig.numbers("jobs") == [0, 2]


@pytest.fixture
def declare(rig, either_type):
    """Declares "jobs", which retries after a minute, and publishes these to it."""

    def run(numbers, arguments=None):
        queue = rig.declare("jobs", either_type | TO_DEAD | MINUTE | (arguments or {}))
        rig.publish("jobs", numbers)
        return queue

    return run


def test_delays_grow_to_the_maximum_and_then_the_limit_dead_letters(rig, declare):
    declare([1], {"x-retry-multiplier": 2.5, "x-retry-max-delay": 400_000, "x-delivery-limit": 4})
    job = rig.fetch("jobs")
    assert "x-delivery-count" not in job.headers
    for failures, delay_s in enumerate([60, 150, 375, 400], 1):
        rig.answer(job, RETRY)
        rig.wait(delay_s * 1000)
        assert rig.fetch("jobs") is None
        rig.wait(1)
        job = rig.fetch("jobs")
        assert (job.redelivered, job.headers["x-delivery-count"]) == (True, failures)
    rig.answer(job, RETRY)
    assert rig.fetch("dead").headers["x-first-death-reason"] == "delivery_limit"


def test_it_holds_up_nothing_and_comes_back_to_its_place(rig, declare):
    declare([1, 2, 3, 4])
    rig.resolve(rig.get("jobs", 2), RETRY)
    assert rig.fetch("jobs").number == 3
    rig.wait(DUE_MS)
    assert rig.drain("jobs") == [1, 2, 4]


def test_it_frees_the_prefetch_slot(rig, declare):
    declare([1, 2])
    worker = rig.subscribe("jobs", prefetch=1)
    rig.answer(*worker.take(), RETRY)
    assert worker.numbers() == [2]


def test_a_consumer_that_goes_counts_a_failure_but_causes_no_delay(rig, declare):
    declare([1])
    rig.resolve(rig.get("jobs"), REQUEUE)
    assert rig.fetch("jobs").headers["x-delivery-count"] == 1


def test_in_a_transaction_the_delay_starts_at_the_commit(rig, tx, declare):
    declare([1])
    tx.add_outcome(1, *rig.get("jobs"), RETRY)
    rig.wait(10 * MINUTE_MS)
    rig.commit(tx)
    rig.wait(MINUTE_MS)
    assert rig.numbers("jobs") == []
    rig.wait(1)
    assert rig.numbers("jobs") == [1]


def test_one_that_expired_while_it_waited_is_not_delivered(rig, declare):
    declare([1], {"x-message-ttl": 30_000})
    rig.resolve(rig.get("jobs"), RETRY)
    worker = rig.subscribe("jobs")
    rig.wait(DUE_MS)
    assert rig.fetch("dead").headers["x-first-death-reason"] == "expired"
    assert worker.take() == []


def test_a_purge_takes_waiting_messages(rig, declare):
    declare([1, 2])
    rig.resolve(rig.get("jobs"), RETRY)
    assert rig.purge("jobs") == 2
    rig.wait(DUE_MS)
    assert rig.numbers("jobs") == []


def test_a_queue_with_a_waiting_message_is_not_empty(rig, declare):
    queue = declare([1])
    rig.resolve(rig.get("jobs"), RETRY)
    assert (rig.numbers("jobs"), queue.unacked, queue.waiting_count()) == ([], 0, 1)
    with refusal(406):
        rig.delete("jobs", if_empty=True)


def test_a_huge_backoff_stops_at_the_maximum(rig, declare):
    declare(
        [1], {"x-retry-multiplier": 1000, "x-retry-max-delay": MINUTE_MS, "x-delivery-limit": 200}
    )
    for _ in range(110):  # Past the largest float.
        rig.resolve(rig.get("jobs"), RETRY)
        rig.wait(DUE_MS)
    assert rig.fetch("jobs").headers["x-delivery-count"] == 110


def test_the_count_and_the_wait_outlast_a_restart(rig, declare, restart):
    declare([1])
    rig.resolve(rig.get("jobs"), RETRY)
    rig.publish("jobs", [2])
    restart(down_ms=MINUTE_MS)
    assert rig.drain("jobs") == [2]
    rig.wait(1)
    job = rig.fetch("jobs")
    assert (job.number, job.headers["x-delivery-count"]) == (1, 1)
