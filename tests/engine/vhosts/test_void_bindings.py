"""A queue or an exchange goes at once, and its many bindings follow in slices."""

import pytest

from leveret.broker.definitions.exporting import vhost_sections
from leveret.broker.engine.core import catalog, costs
from leveret.broker.engine.node.catalog_repair import CatalogRepair
from leveret.broker.engine.operations import admin
from support.rig import refusal

KEYS = [str(number) for number in range(1, 1001)]


def bind_many(rig, kind="direct", arguments=None, **flags):
    exchange = rig.declare_exchange("x", kind, arguments, **flags)
    rig.declare("q")
    for key in KEYS:
        rig.bind("x", "q", key)
    rig.settle()
    return exchange


def stored_keys(rig):
    assert not rig.node.catalog.read(catalog.VOID_BINDINGS)
    return [entry["routing_key"] for entry in rig.node.catalog.read(catalog.BINDING)]


@pytest.fixture(params=["queue", "exchange"])
def redeclare(request, rig):
    """Deletes one end of the bindings, and declares it again."""
    if request.param == "queue":
        return lambda: (rig.delete("q"), rig.declare("q"))
    return lambda: (rig.delete_exchange("x"), rig.declare_exchange("x"))


def test_a_deletion_is_bounded_work_and_its_bindings_are_void_at_once(rig, redeclare):
    bind_many(rig)
    used_bytes = rig.node.memory.definition_bytes
    redeclare()
    assert rig.scheduler.budget > -costs.TURN_BUDGET
    rig.publish("1", [1], "x")
    assert rig.numbers("q") == []
    assert list(vhost_sections(rig.vhost)["bindings"]) == []
    rig.delete_exchange("x", if_unused=True)
    rig.settle()
    assert stored_keys(rig) == []
    assert rig.node.memory.definition_bytes < used_bytes / 100


@pytest.mark.parametrize("turns", [0, 2])
def test_a_crash_brings_none_back_and_keeps_the_others(rig, redeclare, turns):
    bind_many(rig)
    rig.bind("amq.direct", "dead", "other")
    redeclare()
    rig.turn(turns)
    assert rig.node.catalog.read(catalog.VOID_BINDINGS)
    rig.crash()
    assert (rig.vhost.exchanges["x"].bindings, stored_keys(rig)) == ({}, ["other"])


@pytest.mark.parametrize("can_wait", [True, False])
def test_a_successor_keeps_a_binding_that_its_predecessor_had(rig, redeclare, can_wait):
    bind_many(rig)
    redeclare()
    if can_wait:
        done = rig.session.bind("x", "queue", "q", "1", {}, lambda: rig.bind("x", "q", "1"))
        assert not done.value.is_bound()
        rig.settle()
    else:
        rig.bind("x", "q", "1")
    rig.crash()
    assert stored_keys(rig) == ["1"]


def test_the_alternate_exchange_takes_what_only_void_bindings_match(rig):
    rig.bind("amq.fanout", "dead")
    bind_many(rig, arguments={"alternate-exchange": "amq.fanout"})
    rig.delete("q")
    rig.publish("1", [1], "x")
    assert rig.numbers("dead") == [1]


@pytest.mark.parametrize("kind", ["x-random", "x-modulus-hash", "x-consistent-hash"])
def test_no_void_binding_is_chosen_for_a_message(rig, kind):
    bind_many(rig, kind)
    rig.bind("x", "dead", "1")
    rig.delete("q")
    rig.publish("any", [1], "x")
    assert rig.numbers("dead") == [1]


def test_an_auto_delete_exchange_goes_with_the_deletion_itself(rig):
    bind_many(rig, auto_delete=True)
    rig.delete("q")
    with refusal(404):
        rig.session.look_up_exchange("x")


def test_a_virtual_host_with_many_bindings_is_deleted_in_slices(rig):
    bind_many(rig)
    rig.node.commit_budget = 0
    admin.delete_vhost(rig.node, "/")
    rig.turn()
    assert "/" in rig.node.vhosts
    rig.settle()
    assert (rig.node.vhosts, stored_keys(rig)) == ({}, [])


def test_a_repair_reports_no_void_binding_as_lost(rig):
    bind_many(rig)
    rig.delete("q")
    repair = CatalogRepair(rig.store.contents)
    repair.run({}, rig.node.users["guest"])
    assert (repair.notes, rig.node.catalog.read(catalog.BINDING)) == ([], [])
