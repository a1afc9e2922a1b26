"""A fan-out in slices beside a restart and a history. `tests/hub/test_fanouts.py` has clients."""

import pytest

from leveret.broker.engine.messages.ids import parse_id
from support.rig import QUORUM

NAMES = [f"q{number}" for number in range(9)]
KEEP = {"x-history-age": "1h"}


def expire_into_all(rig, arguments, **properties):
    """Stop after the first slice."""
    rig.node.fanout_width = 2
    for name in NAMES:
        rig.bind("amq.fanout", rig.declare(name, arguments).name)
    rig.declare("work", KEEP | {"x-dead-letter-exchange": "amq.fanout", "x-message-ttl": 0})
    rig.publish("work", [7], **properties)
    while not rig.vhost.queues[NAMES[0]].ready_count():
        rig.turn()
    assert rig.vhost.queues[NAMES[-1]].ready_count() == 0


@pytest.mark.parametrize(("arguments", "mode"), [({}, 2), (QUORUM, 1)])
def test_a_restart_finishes_it_before_anything_newer(rig, restart, arguments, mode):
    expire_into_all(rig, arguments, delivery_mode=mode)
    rig.delete(NAMES[-2])
    restart()
    rig.turn()
    restart()
    rig.declare("later", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": NAMES[-1]})
    rig.publish("later", [8], expiration="0")
    rig.settle()
    assert [rig.numbers(name) for name in NAMES[:-2]] == [[7]] * 7
    assert (rig.numbers(NAMES[-1]), rig.numbers("work")) == ([7, 8], [])
    assert not rig.node.catalog.read("fanout") + rig.node.catalog.read("fanout_progress")


def test_a_transient_one_stores_nothing(rig):
    expire_into_all(rig, {}, delivery_mode=1)
    assert rig.node.catalog.read("fanout") == []


def test_it_goes_on_when_its_message_has_left_memory(rig):
    expire_into_all(rig, {})
    rig.spill()
    rig.settle()
    assert [rig.numbers(name) for name in NAMES] == [[7]] * 9


def test_a_history_follows_a_dead_letter_to_every_queue(rig):
    expire_into_all(rig, KEEP)
    rig.settle()
    first = rig.look_up(queue="work").events()[0]
    events = rig.look_up(id=parse_id(first.id)).events()
    assert [each.queue for each in events if each.event == "enqueued"] == ["work", *NAMES]
