"""The order in which messages of different priorities leave."""

import pytest

from leveret.broker.engine.queues.delivery import REJECT, REQUEUE
from support.rig import QUORUM

NONE = 999
"""The number of the message that has no priority. Each other has its priority as its number."""


@pytest.mark.parametrize(
    ("arguments", "order"),
    [
        ({}, [0, 3, 5, 200, NONE]),
        ({"x-max-priority": 4}, [5, 200, 3, 0, NONE]),
        (QUORUM, [200, 5, NONE, 3, 0]),
    ],
)
def test_the_highest_leaves_first_up_to_the_queues_maximum(rig, restart, arguments, order):
    rig.declare("q", arguments)
    for priority in (0, 3, 5, 200):
        rig.publish("q", [priority], priority=priority)
    rig.publish("q", [NONE])
    assert rig.numbers("q") == order
    restart()
    assert rig.drain("q") == order


def test_a_requeued_message_stays_behind_a_higher_one_that_came_meanwhile(rig):
    rig.declare("q", {"x-max-priority": 1})
    rig.publish("q", [1, 2])
    held = rig.get("q")
    rig.publish("q", [3], priority=1)
    rig.resolve(held, REQUEUE)
    assert rig.drain("q") == [3, 1, 2]


def test_stored_messages_keep_their_priority_deadline_and_blind_keys(rig, restart):
    rig.bind("amq.direct", "dead", "blind")
    arguments = {"x-dead-letter-exchange": "amq.direct", "x-max-priority": 1, "x-max-length": 200}
    rig.declare("q", arguments)
    for number in range(200):
        fields = {"priority": 1} if number % 2 else {"expiration": "1500"}
        rig.publish("q", [number], headers={"BCC": ["blind"]}, **fields)
    restart(down_ms=1500)
    assert rig.drain("dead") == list(range(0, 200, 2))
    rig.publish("q", range(1000, 1110))
    assert rig.drain("dead") == list(range(1, 20, 2))
    rig.resolve(rig.get("q", 90), REJECT)
    assert rig.drain("dead") == list(range(21, 200, 2))
