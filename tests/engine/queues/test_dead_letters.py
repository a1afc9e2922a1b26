"""Dead letters that are under way when something happens to their queue."""

import pytest

from leveret.broker.engine.operations import admin
from leveret.broker.engine.queues.delivery import REJECT, REQUEUE
from leveret.storage.sizes import Sizes
from support.rig import QUORUM, TO_DEAD, Rig, dead_letters_to

COUNT = 300
ALL = list(range(COUNT))
AT_LEAST_ONCE = QUORUM | {"x-dead-letter-strategy": "at-least-once"}
BY_POLICY = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
CRASHES = pytest.mark.parametrize("crashes", [0, 1, 3])


def reject_from_disk(rig, outcome=REJECT):
    rig.publish("work", ALL)
    deliveries = rig.get("work", COUNT)
    rig.spill()
    rig.resolve(deliveries, outcome)
    assert rig.numbers("dead") == []


def finish(rig, crashes):
    """Each crash comes a little further on."""
    for turns in range(crashes):
        rig.turn(2 * turns)
        rig.crash()
    rig.settle()


def reasons(rig):
    return {
        (each["x-last-death-queue"], each["x-last-death-reason"]) for each in rig.headers("dead")
    }


def assert_nothing_is_left(rig):
    rig.crash()
    assert set(rig.store.contents.lanes.values()) == set(rig.vhost.queues["dead"].lanes)
    assert not rig.vhost.deleted_queues


@CRASHES
@pytest.mark.parametrize("kind", [{}, QUORUM, AT_LEAST_ONCE])
def test_rejected_messages_outlast_their_queue_and_others_do_not(rig, kind, crashes):
    rig.declare("work", TO_DEAD | kind)
    reject_from_disk(rig)
    rig.publish("work", [1000, 1001])
    assert rig.delete("work") == 2
    finish(rig, crashes)
    assert (rig.numbers("dead"), reasons(rig)) == (ALL, {("work", "rejected")})
    assert_nothing_is_left(rig)


@CRASHES
def test_messages_past_their_delivery_limit_outlast_their_queue(rig, crashes):
    rig.declare("work", TO_DEAD | QUORUM | {"x-delivery-limit": 0})
    reject_from_disk(rig, REQUEUE)
    rig.delete("work")
    finish(rig, crashes)
    assert (rig.numbers("dead"), reasons(rig)) == (ALL, {("work", "delivery_limit")})


@CRASHES
def test_a_rejection_of_many_that_is_still_running_outlasts_the_queue(crashes):
    rig = Rig(sizes=Sizes())
    rig.declare("dead")
    rig.declare("work", TO_DEAD)
    rig.publish("work", ALL)
    rig.resolve(rig.get("work", COUNT), REJECT)
    assert 0 < len(rig.numbers("dead")) < COUNT
    rig.delete("work")
    finish(rig, crashes)
    assert rig.numbers("dead") == ALL


@CRASHES
def test_what_overflowed_before_a_deletion_is_dead_lettered(rig, crashes):
    rig.declare("work", TO_DEAD | {"x-max-length": 10})
    rig.publish("work", range(COUNT + 10))
    assert rig.delete("work") == 10
    finish(rig, crashes)
    assert (rig.numbers("dead"), reasons(rig)) == (ALL, {("work", "maxlen")})
    assert_nothing_is_left(rig)


def test_only_what_had_expired_at_a_deletion_is_dead_lettered(rig):
    rig.declare("work")
    rig.set_policy("work", BY_POLICY | {"message-ttl": 100})
    rig.publish("work", ALL)
    rig.scheduler.now_ms += 50
    rig.publish("work", [1000])
    rig.scheduler.now_ms += 60
    rig.delete("work")
    rig.set_policy("work", None)
    rig.crash(down_ms=1000)
    rig.settle()
    assert (rig.numbers("dead"), reasons(rig)) == (ALL, {("work", "expired")})
    assert_nothing_is_left(rig)


def test_a_new_queue_of_the_same_name_is_apart_from_the_deleted_one(rig):
    rig.declare("work", TO_DEAD)
    reject_from_disk(rig)
    rig.delete("work")
    rig.crash()
    rig.declare("work")
    rig.publish("work", [1000])
    finish(rig, crashes=1)
    assert (rig.numbers("work"), rig.numbers("dead")) == ([1000], ALL)


def test_no_letter_passes_to_a_new_virtual_host_of_the_same_name(rig):
    rig.declare("work", TO_DEAD)
    reject_from_disk(rig)
    admin.delete_vhost(rig.node, "/")
    admin.put_vhost(rig.node, "/")
    admin.set_permissions(rig.node, "guest", "/", configure=".*", write=".*", read=".*")
    rig.crash()
    rig.declare("dead")
    rig.settle()
    assert rig.numbers("dead") == []
    assert_nothing_is_left(rig)


@pytest.mark.parametrize("kind", [{}, AT_LEAST_ONCE])
def test_a_purge_spares_rejected_messages(rig, kind):
    rig.declare("work", TO_DEAD | kind)
    reject_from_disk(rig)
    assert rig.session.purge_queue("work").value == 0
    rig.settle()
    assert rig.numbers("dead") == ALL


def test_a_purge_counts_the_letters_that_no_queue_would_take(rig):
    rig.declare("work", TO_DEAD | AT_LEAST_ONCE)
    rig.delete("dead")
    rig.publish("work", range(5))
    rig.resolve(rig.get("work", 3), REJECT)
    assert rig.session.purge_queue("work").value == 5
    rig.declare("dead")
    rig.wait(5000)
    assert rig.numbers("dead") == []


def test_catching_up_ends_however_fast_a_queue_overflows():
    rig = Rig(sizes=Sizes())
    rig.declare("dead")
    queue, done = rig.declare("work", TO_DEAD | {"x-max-length": 10}), []
    rig.publish("work", ALL)
    assert not queue.catch_up(lambda: done.append(len(rig.numbers("dead"))))
    for _ in range(10):
        rig.publish("work", ALL)
        rig.turn()
    assert done[0] >= COUNT - 10
    assert queue.ready_count() > 10


def test_withdrawing_a_policy_drops_no_letter_that_died_under_it(rig):
    rig.declare("work")
    rig.set_policy("work", BY_POLICY)
    reject_from_disk(rig)
    rig.set_policy("work", None)
    rig.settle()
    assert rig.numbers("dead") == ALL


def catch_up(rig, subject):
    done = []
    assert not subject.catch_up(lambda: done.append(True))
    while not done:
        rig.turn(step_ms=0)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_letters_leave_before_their_binding_goes(rig, is_deleted):
    rig.declare("work", {"x-dead-letter-exchange": "amq.fanout"})
    rig.session.bind("amq.fanout", "queue", "dead", "", {})
    reject_from_disk(rig)
    if is_deleted:
        rig.delete("work")
    catch_up(rig, rig.vhost)
    assert rig.numbers("dead") == ALL
    assert rig.vhost.catch_up(lambda: None)


def test_what_expired_under_a_policy_leaves_before_that_goes(rig):
    rig.declare("work")
    rig.set_policy("work", BY_POLICY | {"message-ttl": 100})
    rig.publish("work", ALL)
    rig.spill()
    rig.turn(step_ms=200)
    rig.turn(step_ms=200)
    catch_up(rig, rig.vhost)
    assert rig.numbers("dead") == ALL


def test_no_rejected_message_is_back_after_a_purge_and_a_crash(rig):
    queue = rig.declare("work", TO_DEAD)
    reject_from_disk(rig)
    catch_up(rig, queue)
    rig.session.purge_queue("work")
    rig.crash()
    assert (rig.numbers("work"), rig.numbers("dead")) == ([], ALL)


def test_nobody_waits_for_letters_that_a_full_disk_holds_up(rig):
    rig.declare("work", TO_DEAD)
    reject_from_disk(rig)
    rig.store.space.ran_out()
    assert rig.vhost.catch_up(lambda: None)


def test_a_policy_redirects_the_letters_that_no_queue_would_take(rig):
    rig.declare("work", AT_LEAST_ONCE)
    rig.set_policy("work", BY_POLICY | {"dead-letter-routing-key": "misspelt"})
    rig.publish("work", [1])
    rig.resolve(rig.get("work"), REJECT)
    rig.set_policy("work", None)
    rig.wait(5000)
    rig.set_policy("work", BY_POLICY)
    rig.wait(5000)
    assert rig.numbers("dead") == [1]


@pytest.mark.parametrize(("kind", "kept"), [(QUORUM, [1]), ({}, [])])
def test_a_transient_letter_is_stored_if_its_message_was(rig, kind, kept):
    rig.declare("work", TO_DEAD | kind)
    rig.publish("work", [1], delivery_mode=1)
    rig.resolve(rig.get("work"), REJECT)
    rig.crash()
    assert rig.numbers("dead") == kept


def test_a_transient_message_that_a_delayed_exchange_stored_stays_stored(rig):
    flags = {"durable": True, "auto_delete": False, "internal": False}
    rig.session.declare_exchange(
        "later", "x-delayed-message", {"x-delayed-type": "fanout"}, **flags
    )
    rig.session.bind("later", "queue", "dead", "", {})
    rig.publish("", [1], exchange="later", delivery_mode=1, headers={"x-delay": 10})
    rig.wait(20)
    rig.crash()
    assert rig.numbers("dead") == [1]


def test_at_least_once_waits_for_a_missing_and_then_a_full_target(rig, restart):
    rejects = {"x-overflow": "reject-publish"}
    rig.declare("work", AT_LEAST_ONCE | rejects | dead_letters_to("late") | {"x-message-ttl": 0})
    rig.publish("work", [1, 2])
    rig.settle()
    assert rig.numbers("work") == []
    restart()
    rig.declare("late", rejects | {"x-max-length": 1})
    for number in (1, 2):
        rig.wait(1000)
        assert [each["x-death"][0]["count"] for each in rig.headers("late")] == [1]
        assert rig.drain("late") == [number]


@pytest.mark.parametrize(("length", "arrivals"), [(33, [1]), (34, []), (1100, [])])
def test_a_letter_passes_only_so_many_full_queues_in_a_row(rig, length, arrivals):
    full = {"x-max-length": 0, "x-overflow": "reject-publish-dlx"}
    for number in range(length):
        rig.declare(str(number), full | dead_letters_to(str(number + 1)), durable=False)
    rig.declare(str(length))
    assert (rig.publish("0", [1]), rig.drain(str(length))) == ([False], arrivals)
