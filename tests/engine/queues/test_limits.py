"""Limits on a queue's length, and on a message's deliveries."""

import pytest

from leveret.broker.engine.queues.delivery import RECALL, REQUEUE, RETRY
from support.rig import QUORUM, TO_DEAD

REJECTS = {"x-overflow": "reject-publish"}
TWO = pytest.mark.parametrize("limit", [{"x-max-length": 2}, {"x-max-length-bytes": 25}])


@TWO
def test_the_oldest_make_way(rig, either_type, limit):
    rig.declare("q", either_type | TO_DEAD | limit)
    assert rig.publish("q", range(5), size=10) == [True] * 5
    assert (rig.drain("q"), rig.drain("dead")) == ([3, 4], [0, 1, 2])


@TWO
def test_or_the_newest_are_refused_until_there_is_room(rig, either_type, limit):
    rig.declare("q", either_type | TO_DEAD | limit | REJECTS)
    assert rig.publish("q", range(3), size=10) == [True, True, False]
    rig.get("q")  # What is unacknowledged does not count.
    assert rig.publish("q", [3, 4], size=10) == [True, False]
    assert (rig.drain("q"), rig.drain("dead")) == ([1, 3], [])


@pytest.mark.parametrize(
    ("kind", "confirms", "kept", "dead"),
    [({}, [True, False], [1], [2]), (QUORUM, [True, True], [2], [1])],
)
def test_only_a_classic_queue_dead_letters_what_it_refuses(rig, kind, confirms, kept, dead):
    rig.declare("q", kind | TO_DEAD | {"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
    assert rig.publish("q", [1, 2]) == confirms
    assert (rig.drain("q"), rig.drain("dead")) == (kept, dead)


@pytest.mark.parametrize("overflow", [{}, REJECTS])
def test_what_a_consumer_has_room_for_does_not_fill_a_queue(rig, overflow):
    rig.declare("q", {"x-max-length": 1} | overflow)
    consumer = rig.subscribe("q")
    assert rig.publish("q", range(5)) == [True] * 5
    assert consumer.numbers() == list(range(5))


def test_what_has_expired_does_not_fill_a_queue(rig):
    rig.declare("q", REJECTS | {"x-max-length": 1, "x-message-ttl": 10})
    rig.publish("q", [1])
    rig.scheduler.now_ms += 10
    assert (rig.publish("q", [2]), rig.drain("q")) == ([True], [2])


def test_one_full_queue_costs_the_confirm_but_not_the_other_copies(rig):
    rig.declare("full", REJECTS | {"x-max-length": 0})
    for name in ("full", "dead"):
        rig.bind("amq.fanout", name)
    assert (rig.publish("", [1], "amq.fanout"), rig.drain("dead")) == ([False], [1])


@pytest.mark.parametrize("outcome", [REQUEUE, RETRY])
def test_a_message_is_delivered_once_more_than_its_limit(rig, outcome):
    rig.declare("q", QUORUM | TO_DEAD | {"x-delivery-limit": 2})
    rig.publish("q", [1])
    counts = []
    while received := rig.fetch("q"):
        counts.append(received.headers.get("x-delivery-count"))
        rig.answer(received, outcome)
    assert counts == [None, 1, 2]
    assert rig.fetch("dead").headers["x-first-death-reason"] == "delivery_limit"


@pytest.mark.parametrize(("outcome", "stopping"), [(RECALL, False), (REQUEUE, True)])
def test_a_delivery_that_the_broker_cuts_short_is_no_failure(rig, outcome, stopping):
    rig.declare("q", QUORUM | {"x-delivery-limit": 0})
    rig.publish("q", [1])
    rig.node.stopping = stopping
    rig.resolve(rig.get("q"), outcome)
    assert rig.fetch("q").headers == {}


def test_a_lowered_delivery_limit_drops_no_message_without_one_more_try(rig):
    rig.declare("q", QUORUM)
    rig.publish("q", [1])
    for _ in range(3):
        rig.answer(rig.fetch("q"), RETRY)
    rig.set_policy("q", {"delivery-limit": 1})
    rig.answer(rig.fetch("q"), RETRY)
    assert rig.fetch("q") is None


def test_a_lowered_delivery_limit_reaches_messages_that_have_already_failed(rig):
    rig.declare("q", QUORUM | TO_DEAD)
    rig.publish("q", [1, 2])
    rig.resolve(rig.get("q"), REQUEUE)
    rig.set_policy("q", {"delivery-limit": 0})
    assert (rig.drain("q"), rig.drain("dead")) == ([2], [1])


def test_failures_outlast_a_restart(rig, restart):
    rig.declare("q", QUORUM | TO_DEAD | {"x-delivery-limit": 2})
    rig.publish("q", [1])
    for _ in range(2):
        rig.resolve(rig.get("q"), RETRY)
    restart()
    poison = rig.fetch("q")
    assert poison.headers["x-delivery-count"] == 2
    rig.answer(poison, RETRY)
    assert rig.fetch("dead").headers["x-last-death-reason"] == "delivery_limit"
