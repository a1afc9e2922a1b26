"""Moves and replays on the real store, with pages small enough to spill."""

import pytest

from leveret.broker.engine.operations import admin
from leveret.broker.engine.operations.moves import Move
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import split_address
from support.rig import TO_DEAD, Rig


class MovingRig(Rig):
    alarm = ""

    def start(self, source, destination=None, **options):
        return Move(self.session, source, destination, lambda: self.alarm, **options)

    def finish(self, move, meanwhile=lambda: None):
        for _ in range(2000):
            if move.state != "running":
                return move.state, move.moved, move.refused, move.skipped
            meanwhile()
            self.turn()
        raise AssertionError("the move does not end")

    def grant(self, write=".*", read=".*"):
        admin.set_permissions(self.node, "guest", "/", configure=".*", write=write, read=read)


@pytest.fixture
def rig():
    rig = MovingRig()
    for name in ("a", "b", "dead"):
        rig.declare(name)
    return rig


@pytest.fixture
def backlog(rig):
    rig.publish("a", range(1000))
    rig.turn(5)
    assert not any(page.is_resident() for page in rig.vhost.queues["a"].lanes[0].pages[:-1])


def test_a_spilled_backlog_moves_in_order_and_stays_moved(rig, backlog):
    assert rig.finish(rig.start("a", "b")) == ("done", 1000, 0, 0)
    restarted = Rig(rig.disk)
    assert (restarted.numbers("a"), restarted.numbers("b")) == ([], list(range(1000)))


def test_browsing_starts_at_any_offset_of_what_is_left(rig):
    rig.declare("ranked", {"x-max-priority": 1})
    rig.publish("ranked", range(30, 500), priority=0)
    rig.publish("ranked", range(30), priority=1)
    rig.finish(rig.start("ranked", "b", count=3))
    for offset in (0, 1, 5, 26, 27, 28, 250, 496, 497, 10_000):
        found = [int(each.message.body) for each in rig.browse("ranked", offset)]
        assert found == list(range(3, 500))[offset:]


def test_count_takes_the_first_in_delivery_order(rig):
    rig.declare("ranked", {"x-max-priority": 2})
    rig.publish("ranked", [1, 2], priority=0)
    rig.publish("ranked", [3, 4], priority=2)
    rig.finish(rig.start("ranked", "b", count=3))
    assert (rig.numbers("ranked"), rig.numbers("b")) == ([2], [3, 4, 1])


def test_it_ends_while_publishers_keep_adding(rig, backlog):
    outcome = rig.finish(rig.start("a", "b"), lambda: rig.publish("a", [-1] * 20))
    assert outcome == ("done", 1000, 0, 0)
    assert set(rig.numbers("a")) == {-1}


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish", "reject-publish-dlx"])
def test_what_a_full_target_refuses_stays_as_it_was(rig, backlog, overflow):
    rig.declare("small", {"x-max-length": 5, "x-overflow": overflow, **TO_DEAD})
    assert rig.finish(rig.start("a", "small")) == ("done", 5, 995, 0)
    assert (rig.numbers("small"), rig.numbers("dead")) == (list(range(5)), [])
    assert rig.numbers("a") == list(range(5, 1000))
    assert not any(each.redelivered for each in rig.browse("a"))


@pytest.mark.parametrize(("deleted", "kept"), ["ab", "ba"])
def test_deleting_either_queue_fails_it_and_loses_nothing_else(rig, backlog, deleted, kept):
    move = rig.start("a", "b")
    rig.turn(5)
    rig.turn(disk=False)
    rig.session.delete_queue(deleted, if_unused=False, if_empty=False)
    rig.declare(deleted)
    assert rig.finish(move)[0] == "failed"
    assert move.error == f"queue '{deleted}' in vhost '/' was deleted"
    assert 0 < move.moved < 1000
    assert rig.numbers(kept) == list(range(move.moved) if kept == "b" else range(move.moved, 1000))


def test_a_purge_meanwhile_ends_it(rig, backlog):
    move = rig.start("a", "b")
    rig.turn(5)
    rig.session.purge_queue("a")
    assert rig.finish(move)[0] == "done"
    assert 0 < move.moved == move.total == len(rig.numbers("b")) < 1000


def test_cancelling_stops_it(rig, backlog):
    move = rig.start("a", "b")
    rig.turn(5)
    move.cancel()
    rig.turn(200)
    assert move.state == "cancelled"
    assert 0 < move.moved < 1000
    assert rig.numbers("b") + rig.numbers("a") == list(range(1000))


def test_it_is_done_only_once_on_disk(rig):
    rig.publish("a", range(3))
    move = rig.start("a", "b")
    rig.turn(20, disk=False)
    assert (move.state, move.moved) == ("running", 3)
    assert rig.finish(move)[0] == "done"


def test_it_waits_for_the_log(rig):
    rig.publish("dead", range(80), message_id="x" * 250)
    assert rig.node.store.is_log_behind()
    move = rig.start("dead", "b")
    rig.turn(20, disk=False)
    assert move.moved == 0
    assert rig.finish(move) == ("done", 80, 0, 0)


def test_it_waits_out_an_alarm(rig):
    rig.publish("a", range(3))
    rig.alarm = "low on disk"
    move = rig.start("a", "b")
    rig.turn(50)
    assert (move.moved, move.waiting) == (0, "low on disk")
    rig.alarm = ""
    assert rig.finish(move) == ("done", 3, 0, 0)


def test_a_transient_destination_must_be_allowed(rig):
    rig.declare("fleeting", durable=False)
    rig.publish("a", [1])
    with pytest.raises(ChannelError, match="a restart would lose"):
        rig.start("a", "fleeting")
    assert rig.finish(rig.start("a", "fleeting", allow_transient=True)) == ("done", 1, 0, 0)


def test_what_a_quorum_queue_stored_stays_stored(rig):
    rig.declare("quorum", {"x-queue-type": "quorum"})
    rig.publish("quorum", [1], delivery_mode=1)
    rig.finish(rig.start("quorum", "b"))
    assert Rig(rig.disk).numbers("b") == [1]


def test_an_expired_message_is_not_revived(rig):
    rig.publish("a", [1])
    rig.publish("a", [2], expiration="5")
    rig.turn(2)
    assert rig.finish(rig.start("a", "b")) == ("done", 1, 0, 1)


@pytest.mark.parametrize(
    ("rights", "refusal"),
    [
        ({"read": "^b$"}, "read access to queue 'a'"),
        ({"write": "^b$"}, "write access to exchange 'amq.default'"),
        ({"write": "^amq.default$"}, "write access to queue 'b'"),
    ],
)
def test_rights_are_needed_from_start_to_end(rig, backlog, rights, refusal):
    move = rig.start("a", "b")
    rig.turn(3)
    rig.grant(**rights)
    assert rig.finish(move)[0] == "failed"
    assert refusal in move.error
    with pytest.raises(ChannelError, match=refusal):
        rig.start("a", "b")


def test_a_queue_cannot_be_moved_into_itself(rig):
    with pytest.raises(ChannelError, match="both source and destination"):
        rig.start("a", "a")


def test_a_replayed_message_has_its_old_address_and_can_die_again(rig):
    rig.declare("work", {"x-message-ttl": 500, **TO_DEAD})
    rig.session.bind("amq.direct", "queue", "work", "job", {})
    rig.publish("job", [1], exchange="amq.direct")
    for deaths in (1, 2, 3):
        rig.turn(60)
        [letter] = [each.message for each in rig.browse("dead")]
        assert Properties(letter.properties).header("x-death")[0]["count"] == deaths
        assert rig.finish(rig.start("dead")) == ("done", 1, 0, 0)
        [again] = [each.message for each in rig.browse("work")]
        assert split_address(again.address) == ("amq.direct", "job")
        assert again.properties == letter.properties


def test_a_replay_leaves_what_has_nowhere_to_go(rig):
    rig.declare("fleeting", durable=False)
    rig.grant(write="^(?!b$)")
    histories = ["nonsense", [1], [{"queue": 1}]]
    histories += [[{"queue": name}] for name in ("gone", "b", "dead", "fleeting")]
    histories += [[{"queue": "a", "exchange": "x" * 300, "routing-keys": [[]]}]]
    for number, history in enumerate(histories):
        rig.publish("dead", [number], headers={"x-death": history})
    move = rig.start("dead")
    assert rig.finish(move) == ("done", 1, 0, 7)
    assert list(move.reasons.values()) == [3, 1, 1, 1, 1]
    assert (rig.numbers("dead"), rig.numbers("a")) == (list(range(7)), [7])
