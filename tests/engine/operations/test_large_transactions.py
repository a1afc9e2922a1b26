"""A transaction that is too large for one turn is still applied whole, or not at all."""

import pytest

from leveret.broker.engine.operations import admin
from leveret.broker.engine.queues.delivery import ACK, REJECT, RETRY
from leveret.broker.engine.vhosts.commit import CommitListener
from support.rig import STREAM, TO_DEAD

COUNT = 60
ALL = list(range(COUNT))


@pytest.fixture
def transaction(rig, tx):
    """It publishes to two queues, acks the even messages of another, and rejects the odd ones."""
    rig.node.commit_budget = 10
    for name in ("a", "b"):
        rig.bind("amq.fanout", rig.declare(name).name)
    rig.declare("work", TO_DEAD | {"x-retry-delay": 5})
    rig.publish("work", ALL)
    rig.resolve(rig.get("work", COUNT), RETRY)  # Which leaves their waits in the log.
    rig.wait(10)
    transaction = tx
    for number, delivery in enumerate(rig.get("work", COUNT)):
        transaction.add_outcome(number, delivery, REJECT if number % 2 else ACK)
    rig.publish("", ALL, "amq.fanout", within=transaction)
    return transaction


def contents(rig):
    rig.settle()
    return [rig.numbers(name) for name in ("a", "b", "work", "dead")]


@pytest.mark.parametrize("turns", range(0, 30, 4))
@pytest.mark.parametrize("is_spooled", [False, True])
def test_once_begun_it_outlasts_any_crashes(rig, transaction, is_spooled, turns):
    if is_spooled:
        transaction.spool()
    rig.spill()
    assert not transaction.commit(CommitListener()).is_done
    rig.turn(turns)
    rig.crash()
    rig.turn()
    rig.crash()
    assert contents(rig) == [ALL, ALL, [], ALL[1::2]]
    assert len(rig.store.contents.lanes) == 4
    assert rig.node.memory.input_bytes == 0


def test_a_spool_that_was_never_committed_is_dropped(rig, transaction):
    transaction.spool()
    rig.spill()
    rig.crash()
    assert contents(rig) == [[], [], ALL, []]
    assert len(rig.store.contents.lanes) == 1


def test_its_messages_keep_the_routes_that_they_were_published_on(rig, transaction):
    transaction.spool()
    rig.unbind("amq.fanout", "a")
    rig.commit(transaction)
    assert contents(rig) == [ALL, ALL, [], ALL[1::2]]


def test_its_outcomes_pass_to_no_new_queue_of_the_same_id(rig, tx):
    rig.node.commit_budget = 10
    rig.declare("work")
    rig.publish("work", ALL)
    for number, delivery in enumerate(rig.get("work", COUNT)):
        tx.add_outcome(number, delivery, ACK)
    assert not tx.commit(CommitListener()).is_done
    rig.delete("work")
    rig.crash()
    rig.declare("work")
    rig.publish("work", ALL)
    rig.crash()
    rig.settle()
    assert rig.numbers("work") == ALL


def test_it_does_not_bring_back_a_deleted_virtual_host(rig, transaction):
    transaction.commit(CommitListener())
    admin.put_vhost(rig.node, "other")
    admin.delete_vhost(rig.node, "/")
    rig.settle()
    assert [key for key in rig.store.contents.definitions if b"commit" in key] == []
    assert rig.store.contents.lanes == {}


@pytest.mark.parametrize("is_evicted", [False, True])
def test_its_acks_take_nothing_from_a_stream(rig, tx, is_evicted):
    rig.node.commit_budget = 10
    rig.declare("events", STREAM)
    rig.publish("events", ALL)
    reader = rig.subscribe("events", {"x-stream-offset": "first"}, prefetch=COUNT)
    for number, received in enumerate(reader.take()):
        tx.add_outcome(number, received.delivery, ACK)
    if is_evicted:
        rig.spill()
    assert not tx.commit(CommitListener()).is_done
    rig.crash()
    rig.settle()
    assert rig.numbers("events") == ALL


@pytest.mark.parametrize("is_spooled", [False, True])
def test_a_restart_keeps_its_routes_though_their_exchange_is_gone(rig, tx, is_spooled):
    rig.node.commit_budget = 10
    rig.declare_exchange("transient", durable=False)
    for name in ("a", "b"):
        rig.bind("transient", rig.declare(name).name, name)
    for number in ALL:
        key, mode = "aab"[number % 3], 2 if number % 5 else 1
        rig.publish(key, [number], "transient", within=tx, delivery_mode=mode)
    if is_spooled:
        tx.spool()
    assert not tx.commit(CommitListener()).is_done
    rig.crash()
    rig.crash()
    rig.settle()
    assert rig.numbers("a") == [n for n in ALL if n % 5 and n % 3 < 2]
    assert rig.numbers("b") == [n for n in ALL if n % 5 and n % 3 == 2]


def test_a_restart_keeps_its_delays(rig, tx):
    rig.node.commit_budget = 10
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    rig.bind("later", rig.declare("a").name)
    rig.publish("", ALL, "later", within=tx, headers={"x-delay": 50})
    assert not tx.commit(CommitListener()).is_done
    rig.crash()
    rig.wait(40)
    assert rig.numbers("a") == []
    rig.wait(20)
    assert rig.numbers("a") == ALL


def test_its_messages_pass_to_no_new_queue_of_the_same_id(rig, tx):
    rig.node.commit_budget = 10
    rig.declare("a")
    rig.publish("a", ALL, within=tx)
    tx.commit(CommitListener())
    rig.delete("a")
    rig.crash()
    rig.declare("b")
    rig.crash()
    rig.settle()
    assert rig.numbers("b") == []


@pytest.mark.parametrize("crashes", ["never", "before", "after"])
def test_what_it_rejects_is_dead_lettered_though_the_queue_is_deleted(rig, transaction, crashes):
    rig.spill()
    transaction.commit(CommitListener())
    if crashes == "before":
        rig.crash()
    rig.delete("work")
    if crashes == "after":
        rig.crash()
    rig.settle()
    assert rig.numbers("dead") == ALL[1::2]
    assert rig.node.memory.input_bytes == 0


def test_its_acks_do_not_wait_for_the_disk_that_they_would_free(rig, tx):
    rig.node.commit_budget = 10
    rig.declare("work", durable=False)
    rig.publish("work", ALL, size=2000)
    for number, delivery in enumerate(rig.get("work", COUNT)):
        tx.add_outcome(number, delivery, ACK)
    commit = tx.commit(CommitListener())
    assert rig.store.is_flush_behind()
    rig.turn(20, disk=False)
    assert commit.is_done
