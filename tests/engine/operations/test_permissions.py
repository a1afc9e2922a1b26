"""The rights that each operation needs."""

import pytest

from leveret.broker.engine.operations import admin
from support.rig import refusal

ALL = {"configure": ".*", "write": ".*", "read": ".*"}

# Each operation on queue q and exchanges x and y, and every right that it needs.
OPERATIONS = {
    "declare a queue": (lambda rig: rig.declare("q"), ["configure q"]),
    "delete a queue": (lambda rig: rig.delete("q"), ["configure q"]),
    "purge": (lambda rig: rig.purge("q"), ["read q"]),
    "bind a queue": (lambda rig: rig.bind("x", "q"), ["write q", "read x"]),
    "unbind a queue": (lambda rig: rig.unbind("x", "q"), ["write q", "read x"]),
    "declare an exchange": (lambda rig: rig.declare_exchange("x"), ["configure x"]),
    "delete an exchange": (lambda rig: rig.delete_exchange("x"), ["configure x"]),
    "bind an exchange": (lambda rig: rig.bind("x", "y", kind="exchange"), ["write y", "read x"]),
    "unbind one": (lambda rig: rig.unbind("x", "y", kind="exchange"), ["write y", "read x"]),
    "read": (lambda rig: rig.session.queue_to_read("q"), ["read q"]),
    "publish": (lambda rig: rig.publish("", [1], "x"), ["write x"]),
    "default exchange": (lambda rig: rig.publish("q", [1]), ["write amq.default"]),
    "dead-letter exchange": (
        lambda rig: rig.declare("new", {"x-dead-letter-exchange": "x"}),
        ["configure new", "read new", "write x"],
    ),
    "alternate exchange": (
        lambda rig: rig.declare_exchange("new", arguments={"alternate-exchange": "x"}),
        ["configure new", "read new", "write x"],
    ),
}


def act_as_app(rig, tags=(), **patterns):
    admin.put_user(rig.node, "app", list(tags), None)
    admin.set_permissions(rig.node, "app", "/", **ALL | patterns)
    rig.session = rig.open_session("app")


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_needs_exactly_its_rights(rig, name):
    operation, needs = OPERATIONS[name]
    rig.declare("q"), rig.declare_exchange("x"), rig.declare_exchange("y")

    def grant(rights):
        patterns = {right: f"^{subject}$" for right, subject in map(str.split, rights)}
        act_as_app(rig, **dict.fromkeys(ALL, "") | patterns)

    for missing in needs:
        grant([need for need in needs if need != missing])
        right, subject = missing.split()
        with refusal(403, f"{right} access to") as caught:
            operation(rig)
        assert f"'{subject}'" in caught.value.reason
    grant(needs)
    operation(rig)


def test_a_missing_exchange_is_refused_before_it_is_found_missing(rig):
    act_as_app(rig, write="")
    with refusal(403):
        rig.publish("", [1], "nowhere")


@pytest.mark.parametrize(
    "operation",
    [
        lambda rig, key: rig.publish(key, [1], "amq.topic"),
        lambda rig, key: rig.publish("app.1", [1], "amq.topic", headers={"CC": [key]}),
        lambda rig, key: rig.bind("amq.topic", "dead", key),
    ],
    ids=["publish", "copy", "bind"],
)
def test_topic_permissions_limit_routing_keys(rig, operation):
    act_as_app(rig)
    own = r"^{username}\."
    admin.set_topic_permissions(rig.node, "app", "/", "amq.topic", write=own, read=own)
    operation(rig, "app.news")
    with refusal(403) as caught:
        operation(rig, "other.news")
    assert "access to topic 'other.news'" in caught.value.reason
    admin.clear_topic_permissions(rig.node, "app", "/")
    operation(rig, "other.news")


def test_only_an_impersonator_publishes_under_anothers_name(rig):
    act_as_app(rig)
    rig.publish("dead", [1], user_id="app")
    with refusal(406, "user_id property set to 'guest'"):
        rig.publish("dead", [2], user_id="guest")
    act_as_app(rig, ["impersonator"])
    rig.publish("dead", [3], user_id="guest")
    assert rig.numbers("dead") == [1, 3]


def test_an_open_transaction_is_held_to_the_rights_that_its_user_has_now(rig, tx):
    rig.publish("app.1", [1], "amq.topic", within=tx, user_id="guest")
    assert tx.review() == set()
    admin.set_topic_permissions(rig.node, "guest", "/", "amq.topic", write="^other", read="")
    with refusal(403, "write access to topic 'app.1'"):
        tx.review()


def test_an_exclusive_queue_loses_the_bindings_that_its_owner_could_no_longer_make(rig):
    act_as_app(rig)
    queue = rig.declare("mine", exclusive=True)
    for source in ("amq.direct", "amq.fanout"):
        rig.bind(source, "mine")
    admin.set_permissions(rig.node, "app", "/", **ALL | {"read": "direct"})
    rig.session.drop_forbidden_bindings()
    assert [each.source.name for each in rig.vhost.bindings_to(queue)] == ["amq.direct"]


@pytest.mark.parametrize("pattern", ["(", "^[[:nonesuch:]]+$"])
def test_a_pattern_that_cannot_be_honoured_is_refused(rig, pattern):
    with refusal(406) as caught:
        act_as_app(rig, read=pattern)
    assert "invalid regular expression" in caught.value.reason
