"""Declaring and deleting, and what goes by itself: exclusive and auto-delete resources."""

import pytest

from leveret.broker.engine.core.resource import Declaration
from support.rig import refusal


@pytest.mark.parametrize(
    "operation",
    [
        lambda rig: rig.declare("mine", exclusive=True),
        lambda rig: rig.declare("mine"),
        lambda rig: rig.session.look_up_queue("mine"),
        lambda rig: rig.subscribe("mine"),
        lambda rig: rig.purge("mine"),
        lambda rig: rig.bind("amq.fanout", "mine"),
        lambda rig: rig.delete("mine"),
    ],
    ids=["declare exclusive", "declare", "look up", "subscribe", "purge", "bind", "delete"],
)
def test_an_exclusive_queue_is_locked_to_other_sessions(rig, operation):
    rig.declare("mine", exclusive=True)
    rig.session = rig.open_session()
    with refusal(405, "cannot obtain exclusive access to locked queue 'mine'"):
        operation(rig)


def test_an_exclusive_queue_takes_anyones_messages_and_goes_with_its_session(rig):
    owner, name = rig.session, rig.declare("", exclusive=True).name
    rig.bind("amq.fanout", name)
    rig.session = rig.open_session()
    rig.publish(name, [1])
    assert (name[:8], rig.numbers(name)) == ("amq.gen-", [1])
    owner.close()
    assert (list(rig.vhost.queues), rig.vhost.exchanges["amq.fanout"].bindings) == (["dead"], {})


def test_an_auto_delete_queue_goes_with_its_last_consumer_and_not_with_a_get(rig):
    rig.declare("q", auto_delete=True)
    rig.fetch("q")
    first, second = rig.subscribe("q"), rig.subscribe("q")
    first.cancel()
    assert "q" in rig.vhost.queues
    second.cancel()
    assert "q" not in rig.vhost.queues


def test_an_auto_delete_queue_stays_if_its_consumer_leaves_because_the_broker_stops(rig):
    rig.declare("q", auto_delete=True)
    consumer = rig.subscribe("q")
    rig.node.stopping = True
    consumer.cancel()
    rig.restart()
    assert "q" in rig.vhost.queues


def test_an_auto_delete_exchange_goes_with_its_last_binding_and_may_take_another_along(rig):
    for name in ("outer", "inner"):
        rig.declare_exchange(name, auto_delete=True)
    rig.bind("outer", "inner", kind="exchange")
    rig.bind("inner", "dead", "a")
    rig.bind("inner", "dead", "b")
    rig.unbind("inner", "dead", "a")
    assert {"outer", "inner"} <= rig.vhost.exchanges.keys()
    rig.delete("dead")
    assert not {"outer", "inner"} & rig.vhost.exchanges.keys()


def test_a_conditional_delete_spares_what_is_in_use(rig):
    rig.declare_exchange("x")
    rig.bind("x", "dead")
    with refusal(406, "exchange 'x' in vhost '/' in use"):
        rig.delete_exchange("x", if_unused=True)
    rig.publish("dead", [1])
    with refusal(406, "queue 'dead' in vhost '/' not empty"):
        rig.delete("dead", if_empty=True)
    rig.subscribe("dead")
    with refusal(406, "queue 'dead' in vhost '/' in use"):
        rig.delete("dead", if_unused=True)


def test_removing_what_is_not_there_succeeds(rig):
    before = dict(rig.store.contents.definitions)
    rig.delete_exchange("absent")
    rig.unbind("amq.direct", "dead")
    rig.unbind("absent", "dead")
    assert (rig.delete("absent"), rig.store.contents.definitions) == (0, before)


@pytest.mark.parametrize(
    ("operation", "code", "reason"),
    [
        (lambda rig: rig.declare("amq.q"), 403, "queue name 'amq.q' contains reserved"),
        (lambda rig: rig.declare_exchange("amq.x"), 403, "exchange name 'amq.x' contains reserved"),
        (lambda rig: rig.delete_exchange("amq.topic"), 403, "deletion of system exchange"),
        (lambda rig: rig.bind("", "dead"), 403, "operation not permitted on the default"),
        (lambda rig: rig.bind("amq.topic", "absent"), 404, "no queue 'absent'"),
        (lambda rig: rig.session.look_up_exchange("absent"), 404, "no exchange 'absent'"),
        (lambda rig: rig.declare_exchange("x", "sideways"), 406, "unknown exchange type"),
        (lambda rig: rig.declare_exchange("amq.topic"), 406, "inequivalent arg 'type'"),
        (lambda rig: rig.declare("dead", durable=False), 406, "inequivalent arg 'durable'"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(rig, operation, code, reason):
    before = dict(rig.store.contents.definitions)
    with refusal(code, reason):
        operation(rig)
    assert rig.store.contents.definitions == before


def test_a_durable_declare_waits_for_the_log_even_if_another_made_the_queue(rig):
    def wait_for(name, durable):
        flags = {"durable": durable, "exclusive": False, "auto_delete": False}
        return rig.open_session().declare_queue(name, {}, **flags).position > rig.store.committed()

    assert [wait_for("q", True), wait_for("q", True), wait_for("t", False)] == [True, True, False]
    rig.settle()
    assert not wait_for("q", True)


def test_a_stored_name_with_a_line_break_is_not_taken_for_another(rig):
    rig.vhost.add_queue(Declaration("dead\n", {}, durable=True), rig.node.new_id())
    rig.restart()
    assert rig.declare("dead\n").name == "dead\n"
    rig.delete("dead\n")
    assert list(rig.vhost.queues) == ["dead"]
