"""Transactions: nothing happens before the commit, and all of it then."""

from leveret.broker.engine.queues.delivery import ACK, REJECT
from leveret.broker.engine.vhosts.commit import CommitListener
from leveret.protocol.content.strings import split_address
from support.rig import TO_DEAD


def test_publishes_and_outcomes_take_effect_together_at_the_commit(rig, tx):
    queue = rig.declare("work", TO_DEAD)
    rig.publish("work", [1, 2])
    first, second = rig.get("work", 2)
    tx.add_outcome(1, first, ACK)
    tx.add_outcome(2, second, REJECT)
    rig.publish("work", [3], within=tx)
    rig.settle()
    assert (rig.numbers("work"), rig.numbers("dead"), queue.unacked) == ([], [], 2)
    assert rig.commit(tx).position > rig.store.committed()
    rig.crash()
    assert (rig.numbers("work"), rig.numbers("dead")) == ([3], [2])


def test_a_crash_before_the_commit_undoes_it(rig, tx):
    rig.publish("dead", [1])
    tx.add_outcome(1, *rig.get("dead"), ACK)
    rig.publish("dead", [2], within=tx)
    rig.crash()
    assert rig.numbers("dead") == [1]


def test_a_rollback_drops_publishes_and_leaves_deliveries_unacknowledged(rig, tx):
    rig.publish("dead", [1])
    [delivery] = rig.get("dead")
    tx.add_outcome(7, delivery, ACK)
    rig.publish("dead", [2], within=tx)
    assert tx.roll_back() == [(7, delivery)]
    assert (tx.size_bytes, rig.commit(tx).position) == (0, 0)
    assert (rig.numbers("dead"), rig.vhost.queues["dead"].unacked) == ([], 1)


def test_a_commit_reads_back_what_it_dead_letters_so_that_it_is_whole(rig, tx):
    rig.declare("work", TO_DEAD)
    rig.publish("work", range(50))
    for tag, delivery in enumerate(rig.get("work", 50)):
        tx.add_outcome(tag, delivery, REJECT)
    rig.spill()
    assert not tx.commit(CommitListener()).is_done
    rig.crash()
    rig.settle()
    assert (rig.numbers("work"), rig.numbers("dead")) == ([], list(range(50)))


def test_a_full_queue_makes_a_commit_partial(rig, tx):
    rig.declare("q", {"x-max-length": 1, "x-overflow": "reject-publish"})
    rig.publish("q", [1, 2], within=tx)
    assert (rig.commit(tx).is_partial, rig.numbers("q")) == (True, [1])


def test_a_queue_is_found_again_by_its_name_at_the_commit(rig, tx):
    for number, name in enumerate(["replaced", "gone"]):
        rig.declare(name)
        rig.publish(name, [number], within=tx)
        rig.delete(name)
    rig.declare("replaced")
    rig.commit(tx)
    unroutable = [split_address(each.address)[1] for each in rig.vhost.routes.unrouted]
    assert (rig.numbers("replaced"), unroutable) == ([0], ["gone"])


def test_a_message_ages_from_the_commit(rig, tx):
    rig.publish("dead", [1], within=tx, expiration="100")
    rig.wait(1000)
    rig.commit(tx)
    rig.wait(99)
    assert rig.numbers("dead") == [1]
