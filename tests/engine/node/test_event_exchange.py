"""What amq.rabbitmq.event tells of the engine."""

import pytest

from leveret.broker.auth import passwords
from leveret.broker.engine.node.event_exchange import EVENT_EXCHANGE
from leveret.broker.engine.operations import admin
from leveret.protocol.content.tables import MAX_DEPTH


def listen(rig, pattern="#"):
    rig.node.publish_events("/")
    rig.declare("events")
    rig.bind(EVENT_EXCHANGE, "events", pattern)
    rig.purge("events")


def heard(rig):
    """The events since the last call, as names and headers."""
    rig.settle()
    names = [each.message.address for each in rig.browse("events")]
    found = zip(names, rig.headers("events"), strict=True)
    rig.purge("events")
    return [(address[len(EVENT_EXCHANGE) + 2 :].decode(), headers) for address, headers in found]


def names(rig):
    return [name for name, _ in heard(rig)]


def test_it_tells_of_what_goes_by_itself_too(rig):
    listen(rig)
    rig.declare_exchange("x", auto_delete=True)
    rig.declare("q", {"x-expires": 1000})
    rig.bind("x", "q", "key")
    rig.declare("q", {"x-expires": 1000})
    exchange, queue, binding = heard(rig)
    assert exchange[1].items() >= {"name": "x", "type": "direct", "vhost": "/"}.items()
    assert (queue[0], queue[1]["arguments"]) == ("queue.created", {"x-expires": 1000})
    assert binding[1].items() >= {"source_name": "x", "destination_name": "q"}.items()
    rig.wait(1001)
    assert names(rig) == ["queue.deleted", "binding.deleted", "exchange.deleted"]


def test_it_tells_of_policies_and_limits(rig):
    listen(rig)
    rig.set_policy("dead", {"max-length": 1})
    found = dict(heard(rig))
    assert found.keys() == {"parameter.set", "policy.set", "queue.policy.updated"}
    assert found["policy.set"]["definition"] == {"max-length": 1}
    assert found["queue.policy.updated"]["policy"] == "dead"
    rig.set_policy("dead", None)
    assert set(names(rig)) == {"parameter.cleared", "policy.cleared", "queue.policy.cleared"}
    rig.vhost.parameters.put("vhost-limits", "limits", {"max-queues": 9})
    assert dict(heard(rig))["vhost.limits.set"]["max-queues"] == 9


def test_it_tells_of_users_and_of_other_virtual_hosts(rig):
    listen(rig)
    node = rig.node
    admin.put_vhost(node, "other")
    admin.put_user(node, "u", [], passwords.Password())
    admin.put_user(node, "u", ["management"], passwords.from_text("secret"))
    admin.set_permissions(node, "u", "other", configure="a", write="b", read="c")
    admin.set_topic_permissions(node, "u", "other", "amq.topic", write="b", read="c")
    assert names(rig) == [
        "vhost.created",
        "user.created",
        "user.tags.set",
        "user.password.changed",
        "user.tags.set",
        "permission.created",
        "topic.permission.created",
    ]
    admin.delete_vhost(node, "other")
    admin.delete_user(node, "u")
    gone = ["permission", "topic.permission", "vhost", "exchange", "user"]
    assert list(dict.fromkeys(names(rig))) == [f"{kind}.deleted" for kind in gone]


def test_bindings_and_events_outlast_a_restart_which_tells_of_nothing(rig, restart):
    listen(rig, "queue.*")
    rig.declare("before")
    rig.settle()
    restart()
    rig.node.publish_events("/")
    rig.declare("after")
    assert [headers["name"] for _, headers in heard(rig)] == ["before", "after"]


def test_the_exchange_comes_back_with_its_virtual_host(rig):
    listen(rig)
    admin.delete_vhost(rig.node, "/")
    rig.settle()
    assert rig.node.events.listener is None
    assert EVENT_EXCHANGE in admin.put_vhost(rig.node, "/").exchanges
    assert EVENT_EXCHANGE not in admin.put_vhost(rig.node, "other").exchanges


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize("arguments", [{"a": "x" * 20_000}, nested(MAX_DEPTH)], ids=["big", "deep"])
def test_a_field_that_would_not_fit_is_left_out(rig, arguments):
    listen(rig)
    rig.declare("q", arguments)
    [(_, headers)] = heard(rig)
    assert (headers["name"], "arguments" in headers) == ("q", False)


def test_events_that_wait_are_counted_and_bounded(rig, caplog):
    listen(rig)
    memory = rig.node.memory
    memory.set_limit(1)
    for number in range(200):
        rig.declare(str(number), {"a": "x" * 16_000}, durable=False)
    assert 0 < memory.input_bytes - memory.quarter_bytes // 4 < 20_000
    assert caplog.text.count("dropping events") == 1
    assert 100 < len(heard(rig)) < 200
    assert memory.input_bytes == 0
