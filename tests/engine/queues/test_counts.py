"""How many messages each queue has lost, and why."""

from leveret.broker.engine.queues.delivery import REJECT, RETRY
from support.rig import QUORUM, TO_DEAD, dead_letters_to

COUNTS = "expired", "dropped", "refused", "rejected", "delivery_limit", "dead_lettered"


def counts(owner):
    return {name: n for name in COUNTS if (n := getattr(owner.traffic, name))}


def test_each_cause_is_counted_for_the_queue_and_outlasts_it_in_the_virtual_host(rig):
    limits = {"x-max-length": 9, "x-message-ttl": 1000, "x-delivery-limit": 0}
    queue = rig.declare("q", QUORUM | TO_DEAD | limits)
    rig.publish("q", range(10))
    rig.settle()
    rig.resolve(rig.get("q", 2), REJECT)
    rig.resolve(rig.get("q", 3), RETRY)
    rig.wait(1000)
    expected = {"dropped": 1, "rejected": 2, "delivery_limit": 3, "expired": 4, "dead_lettered": 10}
    assert counts(queue) == expected
    rig.delete("q")
    assert counts(rig.vhost) == expected


def test_a_message_that_no_queue_takes_is_not_dead_lettered(rig):
    full = rig.declare("full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    for name, arguments in {
        "a": {},
        "b": dead_letters_to("no"),
        "c": dead_letters_to("full"),
    }.items():
        queue = rig.declare(name, arguments)
        rig.publish(name, [1])
        rig.resolve(rig.get(name), REJECT)
        assert counts(queue) == {"rejected": 1}
    assert counts(full) == {"refused": 1}


def test_a_full_queue_counts_what_it_refuses_and_passes_on(rig):
    full = rig.declare("full", TO_DEAD | {"x-max-length": 0, "x-overflow": "reject-publish-dlx"})
    rig.declare("q", dead_letters_to("full") | {"x-max-length": 0})
    rig.publish("full", [1])
    rig.publish("q", [2])
    assert rig.drain("dead") == [1, 2]
    assert counts(full) == {"refused": 2, "dead_lettered": 2}


def test_a_letter_that_waits_for_its_target_is_counted_once(rig):
    strategy = {"x-dead-letter-strategy": "at-least-once"}
    queue = rig.declare("q", QUORUM | dead_letters_to("late") | strategy)
    rig.publish("q", [1])
    rig.resolve(rig.get("q"), REJECT)
    rig.wait(2000)
    assert counts(queue) == {"rejected": 1}
    rig.declare("late")
    rig.wait(2000)
    assert counts(queue) == {"rejected": 1, "dead_lettered": 1}
