"""Which consumer gets a message, and how many it may hold."""

import pytest

from leveret.broker.engine.queues.delivery import ACK, REQUEUE
from support.rig import QUORUM, refusal

SINGLE = {"x-single-active-consumer": True}


def test_consumers_take_turns(rig, either_type):
    rig.declare("q", either_type)
    consumers = [rig.subscribe("q") for _ in range(3)]
    rig.publish("q", range(7))
    assert [each.numbers() for each in consumers] == [[0, 3, 6], [1, 4], [2, 5]]


def test_a_full_consumer_is_passed_over_until_it_answers(rig):
    rig.declare("q")
    slow, quick = rig.subscribe("q", prefetch=1), rig.subscribe("q", prefetch=3)
    rig.publish("q", range(6))
    [held] = slow.take()
    assert (held.number, quick.numbers(), rig.numbers("q")) == (0, [1, 2, 3], [4, 5])
    rig.answer(held, ACK)
    assert (slow.numbers(), quick.numbers()) == ([4], [])


def test_a_prefetch_in_bytes_lets_one_large_message_through(rig):
    rig.declare("q")
    for number, size in enumerate([4, 6, 1, 50, 1]):
        rig.publish("q", [number], size=size)
    consumer = rig.subscribe("q", prefetch_bytes=10)
    for expected in ([0, 1], [2], [3], [4]):
        batch = consumer.take()
        assert [each.number for each in batch] == expected
        rig.resolve([each.delivery for each in batch], ACK)


def test_a_lower_priority_gets_only_what_a_higher_has_no_room_for(rig):
    rig.declare("q")
    low, high = rig.subscribe("q"), rig.subscribe("q", {"x-priority": 5}, prefetch=2)
    rig.publish("q", range(4))
    assert (high.numbers(), low.numbers()) == ([0, 1], [2, 3])


def test_a_requeued_message_goes_back_to_its_place_and_is_marked(rig):
    rig.declare("q")
    rig.publish("q", range(3))
    rig.resolve(rig.get("q", 2)[::-1], REQUEUE)
    arrived = [(each.number, each.redelivered) for each in rig.subscribe("q").take()]
    assert arrived == [(0, True), (1, True), (2, False)]


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True), (True, True)])
def test_an_exclusive_consumer_is_alone(rig, first, second):
    rig.declare("q")
    consumer = rig.subscribe("q", exclusive=first)
    with refusal(403, "queue 'q' in vhost '/' in exclusive use"):
        rig.subscribe("q", exclusive=second)
    consumer.cancel()
    rig.publish("q", [1])
    assert rig.subscribe("q", exclusive=second).numbers() == [1]


def test_a_quorum_queue_ignores_that_a_consumer_is_exclusive(rig):
    rig.declare("q", QUORUM)
    consumers = [rig.subscribe("q", exclusive=True) for _ in range(2)]
    rig.publish("q", [1, 2])
    assert [each.numbers() for each in consumers] == [[1], [2]]


def test_standbys_get_nothing_even_when_the_single_active_consumer_is_full(rig, either_type):
    rig.declare("q", SINGLE | either_type)
    active, second, third = [rig.subscribe("q", prefetch=1) for _ in range(3)]
    rig.publish("q", [1, 2, 3])
    assert (active.numbers(), second.numbers(), third.numbers()) == ([1], [], [])
    active.cancel()
    assert (second.numbers(), third.numbers()) == ([2], [])


def test_on_a_classic_queue_a_higher_priority_waits_for_the_active_consumer_to_leave(rig):
    rig.declare("q", SINGLE)
    active, older = rig.subscribe("q"), rig.subscribe("q")
    high = rig.subscribe("q", {"x-priority": 1})
    rig.publish("q", [1])
    assert active.numbers() == [1]
    active.cancel()
    rig.publish("q", [2])
    assert (high.numbers(), older.numbers()) == ([2], [])


def test_higher_priority_takes_over_a_quorum_queue_once_the_active_consumer_has_settled(rig):
    rig.declare("q", QUORUM | SINGLE)
    low = rig.subscribe("q")
    rig.publish("q", [1])
    [held] = low.take()
    leaves = rig.subscribe("q", {"x-priority": 1})
    rig.publish("q", [2])
    assert (low.take(), leaves.take()) == ([], [])
    leaves.cancel()
    [resumed] = low.take()
    high = rig.subscribe("q", {"x-priority": 1})
    rig.publish("q", [3])
    rig.answer(held, ACK)
    assert (low.take(), high.take()) == ([], [])
    rig.answer(resumed, ACK)
    assert (low.numbers(), high.numbers()) == ([], [3])
