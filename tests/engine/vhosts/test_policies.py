import pytest

from leveret.broker.engine.arguments.options import options_for
from leveret.broker.engine.operations.session import Session
from leveret.protocol.content.errors import ChannelError
from support.engine import add_guest, idle_node


def put(node, definition, name="p", component="policy", **fields):
    value = {"pattern": "^q", "definition": definition, **fields}
    node.add_vhost("/").parameters.put(component, name, value)


def delete(node):
    node.vhosts["/"].parameters.delete("policy", "p")


@pytest.mark.parametrize(
    ("target", "key", "own", "policy", "operator", "expected"),
    [
        ("classic", "max-length", 5, 9, None, 5),
        ("classic", "max-length", 9, 5, None, 5),
        ("classic", "message-ttl", 9, 5, 2, 2),
        ("classic", "message-ttl", None, 2, 5, 2),
        ("classic", "expires", 9, None, 5, 5),
        ("classic", "dead-letter-exchange", "own", "given", None, "own"),
        ("classic", "overflow", "drop-head", "reject-publish", None, "drop-head"),
        ("quorum", "overflow", "drop-head", "reject-publish", None, "reject-publish"),
        ("quorum", "delivery-limit", -1, 3, -1, 3),
        ("classic", "dead-letter-strategy", None, "at-least-once", None, None),
    ],
)
def test_precedence(target, key, own, policy, operator, expected):
    node = idle_node()
    for component, value in {"policy": policy, "operator_policy": operator}.items():
        if value is not None:
            put(node, {key: value}, component=component)
    arguments = {} if own is None else {f"x-{key}": own}
    effective = node.vhosts["/"].policies.effective_arguments("q", target, arguments)
    assert effective.get(f"x-{key}") == expected


def test_only_the_matching_policy_of_highest_priority_applies():
    node = idle_node()
    put(node, {"expires": 1}, "low")
    put(node, {"max-length": 2}, "high", priority=1)
    put(node, {"max-length": 3}, "other name", priority=2, pattern="^z")
    put(node, {"max-length": 4}, "other kind", priority=2, **{"apply-to": "quorum_queues"})
    assert node.vhosts["/"].policies.definition("q", "classic") == {"max-length": 2}


def test_queues_under_one_policy_keep_their_differences():
    node = idle_node()
    add_guest(node)
    session = Session(node.vhosts["/"], node.users["guest"])
    own = {"q1": {}, "q2": {"x-max-length": 2}, "q3": {}, "q4": {}, "other": {}}
    flags = {"durable": True, "exclusive": False, "auto_delete": False}
    queues = [session.declare_queue(name, arguments, **flags) for name, arguments in own.items()]
    put(node, {"max-length": 3}, component="operator_policy", pattern="q3")
    put(node, {"max-length": 4}, "higher", pattern="q4", priority=1)
    put(node, {"max-length": 9})
    assert [each.value.options.max_length for each in queues] == [9, 2, 3, 4, -1]


@pytest.mark.parametrize(
    ("definition", "fields", "problem"),
    [
        ({"max-lenght": 1}, {}, "not a recognised"),
        ({"max-length": "1"}, {}, "expected an integer"),
        ({}, {}, "needs a pattern"),
        ({"expires": 1}, {"pattern": "("}, "regular expression"),
        ({"expires": 1}, {"apply-to": "queue"}, "apply-to"),
        ({"dead-letter-exchange": "x"}, {"component": "operator_policy"}, "cannot set"),
    ],
)
def test_a_bad_policy_is_refused(definition, fields, problem):
    node = idle_node()
    with pytest.raises(ChannelError, match=problem):
        put(node, definition, **fields)
    assert node.vhosts["/"].parameters.values == {}


def test_a_live_queue_gains_and_loses_a_policy(broker):
    channel = broker.connect().channel(confirm=True)
    dead = channel.bound_queue("amq.fanout")
    channel.put(channel.queue(name="work"), "1", "2", "3")
    broker.run(put, {"max-length": 1, "dead-letter-exchange": "amq.fanout"}, pattern="work")
    channel.assert_count(dead, 2)
    channel.queue(name="work")  # Its own arguments are unchanged.
    broker.run(put, {"max-length": 1}, pattern="elsewhere")
    channel.put("work", "4")
    assert channel.drain("work") == ["3", "4"]


def test_a_policy_expires_a_queue_that_was_there_before_it(broker):
    connection = broker.connect()
    connection.channel().queue(name="q")
    broker.run(put, {"expires": 1})
    connection.assert_goes_away("queue", "q")


def test_an_alternate_exchange_reaches_a_cached_route(broker):
    channel = broker.connect().channel(confirm=True)
    exchange, spare = channel.exchange(name="x"), channel.bound_queue("amq.fanout")
    channel.publish(exchange, "", "before")
    broker.run(put, {"alternate-exchange": "amq.fanout"}, pattern="^x$")
    channel.publish(exchange, "", "during")
    broker.run(delete)
    channel.publish(exchange, "", "after")
    assert channel.drain(spare) == ["during"]


@pytest.mark.parametrize(("retry", "limit"), [({}, -1), ({"retry-delay": 10}, 3)])
def test_a_classic_queue_has_a_delivery_limit_only_if_it_retries(retry, limit):
    node = idle_node()
    put(node, {"delivery-limit": 3} | retry)
    arguments = node.vhosts["/"].policies.effective_arguments("q", "classic", {})
    assert options_for(arguments).delivery_limit == limit
