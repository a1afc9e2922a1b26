import pytest

from leveret.broker.engine.arguments.options import options_for
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.delivery import RETRY
from leveret.protocol.content.errors import ChannelError
from support.engine import add_guest, idle_node
from support.rig import HOUR_MS, STREAM, refusal


def put(node, definition, name="p", component="policy", **fields):
    value = {"pattern": "^q", "definition": definition, **fields}
    node.add_vhost("/").parameters.put(component, name, value)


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


def test_a_key_for_another_type_does_not_cost_a_queue_its_dead_letter_exchange():
    """RabbitMQ would pass over the whole policy, and so drop what is rejected."""
    node = idle_node()
    put(node, {"dead-letter-exchange": "dead", "dead-letter-strategy": "at-least-once"})
    effective = node.vhosts["/"].policies.effective_arguments("q", "classic", {})
    assert effective == {"x-dead-letter-exchange": "dead"}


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


def test_a_live_queue_gains_and_loses_a_policy(rig):
    rig.bind("amq.fanout", "dead")
    rig.declare("work")
    rig.publish("work", [1, 2, 3])
    put(rig.node, {"max-length": 1, "dead-letter-exchange": "amq.fanout"}, pattern="work")
    assert rig.drain("dead") == [1, 2]
    rig.declare("work")  # Its own arguments are unchanged.
    put(rig.node, {"max-length": 1}, pattern="elsewhere")
    rig.publish("work", [4])
    assert rig.drain("work") == [3, 4]


def test_a_policy_expires_a_queue_that_was_there_before_it(rig):
    rig.declare("q")
    rig.wait(5000)
    rig.set_policy("q", {"expires": 1000})
    rig.wait(999)
    assert "q" in rig.vhost.queues
    rig.wait(1)
    assert "q" not in rig.vhost.queues


def test_an_alternate_exchange_reaches_a_cached_route(rig):
    rig.declare_exchange("x")
    rig.bind("amq.fanout", "dead")
    rig.publish("", [1], "x")
    rig.set_policy("x", {"alternate-exchange": "amq.fanout"})
    rig.publish("", [2], "x")
    rig.set_policy("x", None)
    rig.publish("", [3], "x")
    assert rig.drain("dead") == [2]


def test_retries_by_policy(rig):
    rig.declare("q")
    route = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    backoff = {"retry-delay": HOUR_MS, "retry-multiplier": 1.5, "retry-max-delay": 5}
    rig.set_policy("q", route | backoff | {"delivery-limit": 2})
    rig.publish("q", [1])
    for _ in range(3):
        rig.resolve(rig.get("q"), RETRY)
        rig.wait(6)
    assert rig.drain("dead") == [1]
    rig.set_policy("q", {"retry-delay": HOUR_MS})
    rig.publish("q", [2])
    rig.resolve(rig.get("q"), RETRY)
    rig.wait(HOUR_MS)
    assert rig.fetch("q") is None


def test_deduplication_by_policy_starts_shrinks_and_stops(rig):
    rig.declare("q")

    def passing(*numbers):
        for number in numbers:
            rig.publish("q", [number], message_id=str(number))
        return rig.drain("q")

    rig.set_policy("q", {"message-deduplication": True, "cache-ttl": 600_000})
    assert passing(1, 2, 3, 1, 2, 3) == [1, 2, 3]
    rig.set_policy("q", {"message-deduplication": True, "cache-size": 1})
    assert passing(3, 2) == [2]
    rig.set_policy("q", {"message-deduplication": False})
    assert passing(2, 2) == [2, 2]


def test_retention_by_policy_covers_what_a_stream_already_has(rig):
    rig.declare("q", STREAM)
    rig.publish("q", [1, 2, 3])
    rig.set_policy("q", {"max-length-bytes": 2})
    rig.settle()
    assert rig.numbers("q") == [2, 3]
    rig.set_policy("q", {"max-age": "1s"})
    rig.wait(1000)
    assert rig.numbers("q") == []


@pytest.mark.parametrize(
    "key", ["retry-delay", "retry-multiplier", "message-deduplication", "cache-size", "max-age"]
)
def test_a_bad_value_is_refused_by_name(rig, key):
    with refusal(406, f"invalid arg '{key}'"):
        rig.set_policy("q", {key: "much"})


@pytest.mark.parametrize(("retry", "limit"), [({}, -1), ({"retry-delay": 10}, 3)])
def test_a_classic_queue_has_a_delivery_limit_only_if_it_retries(retry, limit):
    node = idle_node()
    put(node, {"delivery-limit": 3} | retry)
    arguments = node.vhosts["/"].policies.effective_arguments("q", "classic", {})
    assert options_for(arguments).delivery_limit == limit
