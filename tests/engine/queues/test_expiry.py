"""Messages and queues that expire."""

import pytest

from leveret.broker.engine.queues.delivery import REQUEUE, RETRY
from leveret.broker.engine.queues.get_consumer import GetConsumer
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


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ({"x-message-ttl": 100}, {}),
        ({}, {"expiration": "100"}),
        ({"x-message-ttl": 100}, {"expiration": "900"}),
        ({"x-message-ttl": 900}, {"expiration": "100"}),
    ],
)
def test_the_shorter_of_the_queues_ttl_and_the_messages_applies(
    rig, either_type, arguments, fields
):
    rig.declare("work", either_type | TO_DEAD | arguments)
    rig.publish("work", [1], **fields)
    rig.wait(99)
    assert rig.numbers("work") == [1]
    rig.wait(1)
    assert (rig.numbers("work"), rig.numbers("dead")) == ([], [1])


def test_a_message_expires_only_at_the_front_and_is_never_delivered_late(rig):
    rig.declare("work", TO_DEAD)
    rig.publish("work", [1])
    rig.publish("work", [2], expiration="10")
    rig.publish("work", [3])
    rig.wait(1000)
    assert rig.numbers("dead") == []
    assert (rig.subscribe("work").numbers(), rig.numbers("dead")) == ([1, 3], [2])


def test_a_ttl_of_zero_allows_only_a_delivery_at_once(rig):
    rig.declare("work", TO_DEAD | {"x-message-ttl": 0})
    consumer = rig.subscribe("work", prefetch=1)
    rig.publish("work", [1, 2])
    assert (consumer.numbers(), rig.numbers("dead")) == ([1], [2])


def test_a_delivery_does_not_expire_but_keeps_its_age_when_requeued(rig):
    rig.declare("work", TO_DEAD | {"x-message-ttl": 100})
    rig.publish("work", [1])
    held = rig.get("work")
    rig.wait(1000)
    assert rig.numbers("dead") == []
    rig.resolve(held, REQUEUE)
    assert (rig.drain("work"), rig.numbers("dead")) == ([], [1])


def test_messages_expire_during_a_stop_and_their_queue_does_not(rig, restart):
    rig.declare("idle", TO_DEAD | {"x-expires": 2000})
    rig.publish("idle", [1], expiration="800")
    rig.publish("idle", [2])
    restart(down_ms=2300)
    assert (rig.drain("idle"), rig.drain("dead")) == ([2], [1])


@pytest.mark.parametrize(
    ("action", "is_use"),
    [
        pytest.param(lambda rig: rig.declare("idle", {"x-expires": 1000}), True, id="declare"),
        pytest.param(lambda rig: rig.session.look_up_queue("idle"), True, id="passive declare"),
        pytest.param(lambda rig: rig.fetch("idle"), True, id="get"),
        pytest.param(lambda rig: rig.publish("idle", [1]), False, id="publish"),
        pytest.param(lambda rig: rig.bind("amq.fanout", "idle"), False, id="bind"),
    ],
)
def test_what_renews_a_queues_lease(rig, action, is_use):
    rig.declare("idle", {"x-expires": 1000})
    rig.wait(600)
    action(rig)
    rig.wait(400)
    assert ("idle" in rig.vhost.queues) is is_use
    rig.wait(600)
    assert "idle" not in rig.vhost.queues


def test_a_lease_starts_when_the_last_consumer_leaves(rig):
    rig.declare("idle", {"x-expires": 1000})
    consumer = rig.subscribe("idle")
    rig.wait(5000)
    consumer.cancel()
    rig.wait(999)
    assert "idle" in rig.vhost.queues
    rig.wait(1)
    assert "idle" not in rig.vhost.queues


@pytest.fixture(params=["queue", "message"])
def publish_with_no_ttl_left(request, rig, either_type):
    """The clock stands still throughout, as it may for a client that is quick."""
    is_queues = request.param == "queue"
    rig.declare("q", either_type | TO_DEAD | ({"x-message-ttl": 0} if is_queues else {}))
    return lambda: rig.publish("q", [1], **({} if is_queues else {"expiration": "0"}))


def test_a_ttl_of_zero_allows_no_get(rig, publish_with_no_ttl_left):
    publish_with_no_ttl_left()
    getter = GetConsumer(rig.vhost.queues["q"])
    assert getter.queue.get(getter, lambda: None)
    assert (getter.messages, rig.drain("dead")) == ([], [1])


def test_a_ttl_of_zero_allows_one_delivery(rig, publish_with_no_ttl_left):
    consumer = rig.subscribe("q")
    publish_with_no_ttl_left()
    rig.answer(*consumer.take(), RETRY)
    assert consumer.take() == []
    assert rig.fetch("dead").headers["x-first-death-reason"] == "expired"
