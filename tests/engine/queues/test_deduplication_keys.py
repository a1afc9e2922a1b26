"""How long a key lasts, and what it costs."""

import pytest

from leveret.broker.engine.queues.delivery import ACK, REJECT, REQUEUE, RETRY
from leveret.storage.sizes import Sizes
from support.rig import QUORUM, TO_DEAD, Rig

ONCE = {"x-message-deduplication": True}
HOUR_MS = 3_600_000


def send(rig, number, key="k", **fields):
    """Says whether it was taken."""
    queue = rig.vhost.queues["q"]
    before = queue.traffic.publish
    rig.publish("q", [number], headers={"x-deduplication-header": key}, **fields)
    return queue.traffic.publish > before


def test_a_key_lasts_its_window_however_many_follow_it():
    rig, count = Rig(sizes=Sizes()), 110_000
    queue = rig.declare("q", ONCE)
    for number in range(count):
        rig.publish("q", [number], message_id=str(number))
    rig.wait(HOUR_MS - 1)
    rig.publish("q", [0], message_id="0")
    assert queue.ready_count() == count
    assert 0 < rig.node.memory.index_bytes < 40 * count

    queue.purge()
    rig.spill()
    rig.wait(1)
    assert rig.node.memory.index_bytes == 0
    assert not any(lane.pages for lane in rig.store.contents.lanes.values())


@pytest.mark.parametrize("kind", [{}, QUORUM, {"x-max-priority": 3}])
@pytest.mark.parametrize("outcome", [ACK, REJECT])
def test_a_header_is_in_use_until_its_message_has_left(rig, kind, outcome):
    rig.declare("q", ONCE | kind | {"x-retry-delay": 10})
    assert (send(rig, 1, priority=2), send(rig, 2)) == (True, False)
    rig.wait(2 * HOUR_MS)
    for way_back in (REQUEUE, RETRY):
        deliveries = rig.get("q")
        assert not send(rig, 3)
        rig.resolve(deliveries, way_back)
        assert not send(rig, 4)
        rig.wait(20)
    rig.spill()
    rig.crash()
    assert not send(rig, 5)
    rig.resolve(rig.get("q"), outcome)
    assert (send(rig, 6), send(rig, 7)) == (True, False)
    rig.crash()
    assert (send(rig, 8), rig.numbers("q")) == (False, [6])


def test_a_purge_frees_headers(rig):
    rig.declare("q", ONCE)
    send(rig, 1)
    rig.session.purge_queue("q")
    assert send(rig, 2)


def test_a_header_is_free_once_its_message_is_pushed_out(rig):
    rig.declare("q", ONCE | {"x-max-length": 1})
    assert [send(rig, number, key) for number, key in enumerate("aba")] == [True] * 3


def test_a_header_is_free_once_its_message_has_expired_even_behind_another(rig):
    rig.declare("q", ONCE)
    send(rig, 1, "front")
    send(rig, 2, expiration="10")
    rig.wait(11)
    assert send(rig, 3)


def test_a_header_is_free_while_its_dead_letter_is_still_on_disk(rig):
    rig.declare("q", ONCE | TO_DEAD)
    send(rig, 1)
    deliveries = rig.get("q")
    rig.spill()
    rig.resolve(deliveries, REJECT)
    assert (rig.numbers("dead"), send(rig, 2)) == ([], True)


def test_a_persistent_message_is_no_repeat_of_a_transient_one(rig):
    rig.declare("q", ONCE)
    assert [send(rig, 0, delivery_mode=mode) for mode in (1, 1, 2, 2, 1)] == [1, 0, 1, 0, 0]


def test_the_keys_of_messages_that_left_go_though_an_older_message_stays(rig):
    rig.declare("q", ONCE)
    send(rig, 0, "stuck")
    rig.get("q")
    for number in range(200):
        send(rig, number, str(number))
        rig.resolve(rig.get("q"), ACK)
        rig.settle()
    assert sum(lane.ready for lane in rig.store.contents.lanes.values()) <= 2
    rig.crash()
    assert not send(rig, 0, "stuck")


@pytest.mark.parametrize("window", [{"cache-ttl": HOUR_MS}, {"cache-size": 10}])
@pytest.mark.parametrize("by_policy", [False, True])
def test_a_header_keeps_a_window_that_is_asked_for(rig, window, by_policy):
    rig.declare("q", ONCE | ({} if by_policy else {f"x-{k}": v for k, v in window.items()}))
    rig.set_policy("q", window if by_policy else None)
    send(rig, 1)
    rig.resolve(rig.get("q"), ACK)
    assert not send(rig, 2)
    rig.wait(HOUR_MS)
    assert send(rig, 3)


def test_a_streams_header_keeps_the_window_as_nothing_leaves_it(rig):
    rig.declare("q", ONCE | {"x-queue-type": "stream"})
    assert (send(rig, 1), send(rig, 2)) == (True, False)
    rig.wait(HOUR_MS)
    assert send(rig, 3)
