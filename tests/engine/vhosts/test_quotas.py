"""What an administrator sets on a virtual host: limits, and the default type of queue."""

import pytest

from leveret.broker.engine.operations import admin
from support.rig import refusal


def set_limits(rig, limits, name="limits"):
    rig.vhost.parameters.put("vhost-limits", name, limits)


def test_queues_are_limited_until_one_goes_or_the_limit_does(rig, restart):
    set_limits(rig, {"max-queues": 1})
    restart()
    rig.declare("dead")
    with refusal(406, "cannot declare queue 'a'"):
        rig.declare("a")
    rig.delete("dead")
    rig.declare("a")
    set_limits(rig, {"max-queues": -1})
    rig.declare("b")
    assert list(rig.vhost.queues) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "limits", "reason"),
    [
        ("other", {}, "the parameter of vhost-limits must be named 'limits'"),
        ("limits", [1], "limits must be an object"),
        ("limits", {"max-channels": 1}, "unknown limit 'max-channels'"),
        ("limits", {"max-queues": "1"}, "the limit 'max-queues' must be an integer"),
    ],
)
def test_a_bad_limit_is_refused(rig, name, limits, reason):
    with refusal(406, reason):
        set_limits(rig, limits, name)


def test_the_default_queue_type_goes_to_new_queues_that_can_have_it(rig):
    rig.declare("older")
    admin.put_vhost(rig.node, "/", default_queue_type="quorum")
    for _ in range(2):
        queues = [rig.declare("older"), rig.declare("newer"), rig.declare("own", exclusive=True)]
        assert [each.type.name for each in queues] == ["classic", "quorum", "classic"]
