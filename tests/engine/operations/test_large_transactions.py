"""A transaction that is too large for one turn is still applied whole, or not at all."""

import pytest

from leveret.broker.engine.operations import admin
from leveret.broker.engine.queues.delivery import ACK, REJECT, RETRY
from leveret.broker.engine.vhosts.commit import CommitListener
from support.rig import TO_DEAD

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


def test_its_outcomes_pass_to_no_new_queue_of_the_same_id(rig, transaction):
    transaction.commit(CommitListener())
    rig.delete("work")
    rig.crash()
    rig.declare("work")
    rig.publish("work", ALL)
    rig.crash()
    assert contents(rig) == [ALL, ALL, ALL, []]


def test_it_does_not_bring_back_a_deleted_virtual_host(rig, transaction):
    transaction.commit(CommitListener())
    admin.put_vhost(rig.node, "other")
    admin.delete_vhost(rig.node, "/")
    rig.settle()
    assert [key for key in rig.store.contents.definitions if b"commit" in key] == []
    assert rig.store.contents.lanes == {}
