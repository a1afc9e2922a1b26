"""Which of a queue's messages stay in memory."""

import pytest


def resident(rig):
    return [page.is_resident() for page in rig.vhost.queues["q"].lanes[0].pages]


@pytest.mark.parametrize("durable", [True, False])
def test_without_a_consumer_all_but_the_last_page_leave_early(rig, durable):
    rig.declare("q", durable=durable)
    rig.publish("q", range(20))
    rig.settle()
    assert resident(rig) == [False, False, True]
    assert rig.numbers("q") == list(range(20))


def test_with_a_consumer_they_stay(rig):
    rig.declare("q")
    rig.subscribe("q", prefetch=1)
    rig.publish("q", range(20))
    rig.settle()
    assert resident(rig) == [True, True, True]


def test_publishers_pause_until_they_have_left(rig):
    rig.declare("q", durable=False)
    rig.publish("q", range(9))
    assert not rig.store.is_flush_behind()
    rig.publish("q", range(9, 20))
    assert rig.store.is_flush_behind()
    rig.settle()
    assert not rig.store.is_flush_behind()
