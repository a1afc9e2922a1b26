"""Which bugs must stop the broker. Nothing is patched, so this holds for compiled code too."""

import pytest

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.core.failures import is_fatal
from leveret.protocol.amqp.methods import encode_method
from support.rig import TO_DEAD


def break_queue(queue):
    """It has no lanes for these priorities, and so fails on a message that has one."""
    queue.change_options(QueueOptions({"x-max-priority": 9}))


def test_a_bug_in_the_engine_is_fatal(rig):
    break_queue(rig.vhost.queues["dead"])
    with pytest.raises(IndexError) as bug:
        rig.publish("dead", [1], priority=1)
    assert is_fatal(bug.value)


def test_a_bug_in_the_store_is_fatal(rig):
    rig.publish("dead", [1])
    [delivery] = rig.get("dead")
    with pytest.raises(IndexError) as bug:
        delivery.page.message(1000)
    assert is_fatal(bug.value)


def test_a_bug_elsewhere_is_fatal_only_if_the_engine_called_it(rig):
    def elsewhere():
        raise LookupError

    with pytest.raises(LookupError) as bug:
        elsewhere()
    assert not is_fatal(bug.value)
    rig.scheduler.after_commit(0, elsewhere)
    with pytest.raises(LookupError) as bug:
        rig.scheduler.release_committed()
    assert is_fatal(bug.value)


def test_a_bug_in_the_codec_is_not_fatal():
    with pytest.raises((AttributeError, KeyError, TypeError)) as bug:
        encode_method(dict)
    assert not is_fatal(bug.value)


def test_a_bug_in_a_queues_turn_names_the_queue(rig):
    break_queue(rig.vhost.queues["dead"])
    rig.declare("work", TO_DEAD | {"x-message-ttl": 10})
    rig.publish("work", [1], priority=1)
    with pytest.raises(IndexError) as bug:
        rig.wait(10)
    assert bug.value.__notes__ == ["This was in the turn of queue 'work' in vhost '/'."]
