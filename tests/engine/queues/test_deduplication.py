"""Which messages are repeats."""

import pytest

from leveret.broker.engine.queues.delivery import REJECT, RETRY
from support.rig import HOUR_MS, MINUTE_MS, TO_DEAD

ONCE = {"x-message-deduplication": True}


def send(rig, queue, *numbers, **options):
    """Each has its number as its id. Returns the confirms."""
    return [
        confirm
        for number in numbers
        for confirm in rig.publish(queue, [number], message_id=str(number), **options)
    ]


def test_a_repeat_is_confirmed_and_dropped_also_after_the_first_has_gone(rig, either_type):
    rig.declare("q", ONCE | either_type)
    assert send(rig, "q", 1, 2, 1) == [True] * 3
    assert rig.drain("q") == [1, 2]
    rig.purge("q")
    assert send(rig, "q", 2, 3) == [True] * 2
    assert rig.drain("q") == [3]
    assert not rig.vhost.routes.unrouted


def test_the_header_comes_before_the_message_id(rig):
    rig.declare("q", ONCE)
    for number, header, message_id in [(1, "x", "a"), (2, "x", "b"), (3, 7, "a")]:
        headers = {"x-deduplication-header": header}
        rig.publish("q", [number], headers=headers, message_id=message_id)
    assert rig.drain("q") == [1, 3]


@pytest.mark.parametrize("properties", [{}, {"message_id": ""}])
def test_messages_without_a_key_pass(rig, properties):
    rig.declare("q", ONCE)
    rig.publish("q", [1, 1], **properties)
    assert rig.drain("q") == [1, 1]


def test_each_queue_has_its_own_window(rig):
    for name, arguments in {"a": ONCE, "b": ONCE, "plain": {}}.items():
        rig.declare(name, arguments)
        rig.bind("amq.fanout", name)
    send(rig, "a", 1)
    rig.publish("", [2, 2], "amq.fanout", message_id="1")
    assert [rig.drain(name) for name in ("a", "b", "plain")] == [[1], [2], [2, 2]]


@pytest.mark.parametrize(
    ("arguments", "window_ms"), [({}, HOUR_MS), ({"x-cache-ttl": MINUTE_MS}, MINUTE_MS)]
)
def test_the_window_counts_from_the_first(rig, arguments, window_ms):
    rig.declare("q", ONCE | arguments)
    for wait_ms, held in [(0, [1]), (window_ms - 1, [1]), (1, [1, 1])]:
        rig.wait(wait_ms)
        send(rig, "q", 1)
        assert rig.numbers("q") == held


def test_a_full_window_forgets_the_oldest(rig):
    rig.declare("q", ONCE | {"x-cache-size": 2})
    send(rig, "q", 1, 2, 3, 2, 3, 1)
    assert rig.drain("q") == [1, 2, 3, 1]


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_a_refused_message_does_not_use_up_its_key(rig, overflow):
    rig.declare("q", ONCE | {"x-max-length": 1, "x-overflow": overflow})
    assert send(rig, "q", 1, 2, 1) == [True, False, True]
    assert rig.drain("q") == [1]
    assert send(rig, "q", 2) == [True]
    assert rig.drain("q") == [2]


def test_only_a_commit_uses_up_a_key(rig, tx):
    rig.declare("q", ONCE)
    send(rig, "q", 1, within=tx)
    tx.roll_back()
    send(rig, "q", 1, 2, 2, within=tx)
    rig.commit(tx)
    assert rig.drain("q") == [1, 2]


def test_retries_and_dead_letters_are_no_repeats(rig):
    rig.set_policy("dead", {"message-deduplication": True})
    rig.declare("q", ONCE | TO_DEAD | {"x-retry-delay": 1000})
    send(rig, "dead", 1, 1)
    send(rig, "q", 1)
    rig.resolve(rig.get("q"), RETRY)
    rig.wait(1001)
    rig.resolve(rig.get("q"), REJECT)
    assert rig.drain("dead") == [1, 1]


def test_repeats_through_a_delayed_exchange_are_dropped_when_due(rig):
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    rig.declare("q", ONCE)
    rig.bind("later", "q")
    rig.publish("", [1, 2], "later", message_id="same", headers={"x-delay": 1000})
    rig.wait(1001)
    assert rig.drain("q") == [1]


def test_a_persistent_message_is_no_repeat_of_one_that_a_crash_would_lose(rig):
    rig.declare("q", ONCE)
    for mode in (1, 2, 2, 1):
        rig.publish("q", [mode], message_id="same", delivery_mode=mode)
    assert rig.drain("q") == [1, 2]


def test_the_window_outlasts_a_restart_unless_its_messages_do_not(rig, restart):
    rig.declare("q", ONCE | {"x-cache-size": 4})
    send(rig, "q", 1, 2, 3)
    rig.drain("q")
    send(rig, "q", 9, delivery_mode=1)
    send(rig, "q", 4)
    restart()
    send(rig, "q", 2, 3, 4, 9, 1)
    assert rig.drain("q") == [4, 9, 1]
