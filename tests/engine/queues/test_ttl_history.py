"""A message keeps the TTL that its queue had when it came, as on RabbitMQ."""

import pytest

from leveret.broker.engine.queues.delivery import ACK

OLD, NEW = 1, 2


def set_ttl(rig, seconds):
    rig.set_policy("q", {"message-ttl": seconds * 1000} if seconds else {"queue-mode": "lazy"})


@pytest.mark.parametrize("restarts", [0, 2])
@pytest.mark.parametrize(
    ("before", "after", "left"), [(None, 60, OLD), (600, 60, OLD), (60, 600, NEW), (60, None, NEW)]
)
def test_a_change_reaches_only_later_messages(rig, either_type, before, after, left, restarts):
    set_ttl(rig, before)
    rig.declare("q", either_type)
    rig.publish("q", [OLD])
    set_ttl(rig, after)
    rig.publish("q", [NEW])
    for _ in range(restarts):
        rig.restart()
    rig.wait(100_000)
    assert rig.drain("q") == [left]


def test_numbers_that_a_restart_frees_do_not_inherit_the_old_ttl(rig, restart):
    rig.declare("q")
    rig.publish("q", [OLD])
    rig.publish("q", [8, 9], delivery_mode=1)
    set_ttl(rig, 60)
    restart()
    rig.publish("q", [NEW])
    restart()
    rig.wait(100_000)
    assert rig.drain("q") == [OLD]


def test_a_backlog_on_disk_is_kept_and_what_follows_it_expires(rig):
    rig.declare("q")
    rig.publish("q", [OLD] * 101)
    set_ttl(rig, 60)
    rig.wait(100_000)
    rig.publish("q", [NEW] * 100)
    rig.spill()
    rig.restart()
    assert rig.numbers("q") == [OLD] * 101 + [NEW] * 100
    rig.resolve(rig.get("q", 101), ACK)
    rig.settle()
    rig.restart()  # The first page is now on disk, and starts with settled slots of the old TTL.
    rig.wait(100_000)
    assert rig.numbers("q") == []
