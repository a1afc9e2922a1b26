"""Messages and queues that expire."""

import pytest

from support.rig import TO_DEAD


@pytest.mark.parametrize("limit", [{"x-max-length": 1}, {"x-max-length-bytes": 1}])
def test_a_message_expires_once_an_overflow_has_brought_it_to_the_front(rig, limit):
    rig.declare("work", TO_DEAD | limit)
    rig.publish("work", [1])
    rig.settle()
    rig.publish("work", [2], expiration="200")
    rig.wait(199)
    assert rig.numbers("dead") == [1]
    rig.wait(1)
    assert rig.numbers("dead") == [1, 2]


def test_an_unused_queue_has_a_whole_lease_again_after_a_restart(rig):
    rig.declare("idle", {"x-expires": 1000})
    rig.publish("idle", [1])
    rig.wait(900)
    rig.crash(down_ms=60_000)
    rig.scheduler.now_ms += 60_000  # Loading takes long too.
    rig.wait(999)
    assert rig.numbers("idle") == [1]
    rig.wait(1)
    assert "idle" not in rig.vhost.queues


def test_no_queue_expires_while_the_broker_stops(rig):
    rig.declare("idle", {"x-expires": 1000})
    rig.node.stopping = True
    rig.wait(2000)
    assert "idle" in rig.vhost.queues


def test_messages_that_expire_before_their_queue_are_dead_lettered_however_late(rig):
    rig.declare("idle", TO_DEAD | {"x-expires": 1000})
    rig.publish("idle", range(300), expiration="800")
    rig.publish("idle", [1000])
    rig.spill()
    rig.wait(5000)
    assert "idle" not in rig.vhost.queues
    assert rig.numbers("dead") == list(range(300))
