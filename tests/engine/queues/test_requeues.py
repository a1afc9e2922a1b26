"""A message that is always requeued, on a quorum queue that sets no limit."""

import pytest

from leveret.broker.engine.queues.delivery import ACK, REQUEUE, RETRY, RETURN
from support.rig import MINUTE_MS, QUORUM, TO_DEAD, dead_letters_to, refusal

UNLIMITED = {"x-delivery-limit": -1}
FULL = {"x-max-length": 0, "x-overflow": "reject-publish"}


def fail(rig, times, outcome=RETRY):
    """Requeue the first message of "jobs" this often."""
    for _ in range(times):
        rig.answer(rig.fetch("jobs"), outcome)
    rig.settle()


@pytest.fixture
def jobs(rig):
    """Declares "jobs" with the messages 1, 2 and 3, of which the first has failed twenty times."""

    def declare(arguments, **fields):
        queue = rig.declare("jobs", QUORUM | arguments)
        rig.publish("jobs", [1], **fields)
        rig.publish("jobs", [2, 3])
        fail(rig, 20, REQUEUE)
        assert rig.numbers("jobs") == [1, 2, 3]
        return queue

    return declare


@pytest.mark.parametrize("outcome", [RETRY, RETURN, REQUEUE])
def test_past_twenty_failures_it_is_dead_lettered(rig, jobs, outcome):
    jobs(TO_DEAD)
    fail(rig, 1, outcome)
    assert rig.numbers("jobs") == [2, 3]
    assert rig.fetch("dead").headers["x-first-death-reason"] == "delivery_limit"


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"x-dead-letter-exchange": "missing"},
        dead_letters_to("missing"),
        dead_letters_to("missing") | {"x-dead-letter-strategy": "at-least-once"},
        dead_letters_to("full"),
        dead_letters_to("jobs"),
        TO_DEAD | UNLIMITED,
    ],
)
def test_if_no_queue_is_to_take_it_it_goes_to_the_back(rig, jobs, arguments):
    rig.declare("full", FULL)
    queue = jobs(arguments)
    fail(rig, 1, REQUEUE)
    assert (rig.numbers("jobs"), queue.traffic.delivery_limit) == ([2, 3, 1], 0)
    rig.resolve(rig.get("jobs", 2), ACK)
    job = rig.fetch("jobs")
    assert (job.redelivered, job.headers) == (True, {"x-delivery-count": 21})


def test_its_new_place_and_its_count_outlast_a_restart(rig, jobs, restart):
    jobs({})
    fail(rig, 1)
    restart()
    assert rig.numbers("jobs") == [2, 3, 1]
    rig.resolve(rig.get("jobs", 2), ACK)
    assert rig.fetch("jobs").headers["x-delivery-count"] == 21


def test_it_is_dead_lettered_once_there_is_a_queue_for_it(rig, jobs):
    jobs(dead_letters_to("late"))
    fail(rig, 1)
    rig.resolve(rig.get("jobs", 2), ACK)
    rig.declare("late")
    fail(rig, 1)
    assert (rig.numbers("jobs"), rig.numbers("late")) == ([], [1])


def test_it_is_kept_if_its_target_goes_while_it_is_on_its_way(rig, jobs):
    queue = jobs(TO_DEAD)
    rig.resolve(rig.get("jobs"), RETRY)  # The queue is paused for that, so the letter has to wait.
    rig.delete("dead")
    rig.settle()
    assert queue.refused_letter_count() == 1
    rig.declare("dead")
    rig.wait(MINUTE_MS)
    assert rig.numbers("dead") == [1]


def test_lower_priorities_pass_it_too(rig, jobs):
    jobs({}, priority=9)
    fail(rig, 1)
    assert rig.drain("jobs") == [2, 3, 1]


def test_alone_it_is_not_written_again(rig):
    queue = rig.declare("jobs", QUORUM)
    rig.publish("jobs", [1])
    fail(rig, 30)
    assert [lane.next_seq for lane in queue.lanes] == [1]


@pytest.mark.parametrize("outcome", [RETRY, RETURN])
def test_with_no_limit_a_consumers_own_requeue_goes_to_the_back_at_once(rig, outcome):
    rig.declare("jobs", QUORUM | UNLIMITED)
    rig.publish("jobs", [1, 2], priority=9)
    rig.publish("jobs", [3])
    fail(rig, 1, outcome)
    assert rig.drain("jobs") == [2, 1, 3]


def test_a_higher_limit_and_a_classic_queue_keep_its_place(rig):
    for arguments in [QUORUM | {"x-delivery-limit": 30}, {"x-retry-delay": 0}, {}]:
        rig.declare("jobs", TO_DEAD | arguments)
        rig.publish("jobs", [1, 2])
        fail(rig, 30)
        assert rig.drain("jobs") == [1, 2]
        rig.delete("jobs")


def test_with_a_retry_delay_it_goes_on_waiting(rig, jobs):
    jobs({"x-retry-delay": MINUTE_MS})
    fail(rig, 1)
    assert rig.drain("jobs") == [2, 3]
    rig.wait(MINUTE_MS + 1)
    assert rig.drain("jobs") == [1]


def test_it_keeps_its_age(rig, jobs):
    jobs({"x-message-ttl": 1000})
    rig.wait(600)
    fail(rig, 1)
    rig.wait(400)
    assert rig.drain("jobs") == []


def test_a_ttl_that_came_after_it_counts_from_its_move(rig, jobs):
    jobs({})
    rig.wait(MINUTE_MS)
    rig.set_policy("jobs", {"message-ttl": 1000})
    fail(rig, 1)
    assert rig.drain("jobs") == [2, 3, 1]


def test_it_keeps_its_deduplication_key(rig, jobs, restart):
    key = {"headers": {"x-deduplication-header": "k"}}
    jobs({"x-message-deduplication": True}, priority=9, **key)
    fail(rig, 1)
    restart()
    rig.publish("jobs", [4], **key)
    assert rig.drain("jobs") == [2, 3, 1]
    rig.publish("jobs", [5], **key)
    assert rig.drain("jobs") == [5]


def requeue_from_disk(rig):
    [delivery] = rig.get("jobs")
    rig.spill()
    assert delivery.message() is None
    rig.resolve([delivery], RETRY)


@pytest.mark.parametrize(("arguments", "left"), [({}, [2, 3, 1]), (TO_DEAD, [2, 3])])
def test_it_is_read_back_if_it_has_left_memory(rig, jobs, arguments, left):
    jobs(arguments)
    requeue_from_disk(rig)
    assert rig.drain("jobs") == left
    assert rig.drain("dead") == [1] * (3 - len(left))
    assert rig.node.memory.delivery_bytes == 0


def test_while_it_is_read_back_a_purge_or_a_deletion_counts_it(rig, jobs):
    jobs({})
    requeue_from_disk(rig)
    assert rig.session.purge_queue("jobs").value == 3
    assert rig.drain("jobs") == []
    rig.delete("jobs")
    jobs({})
    requeue_from_disk(rig)
    with refusal(406):
        rig.delete("jobs", if_empty=True)
    assert rig.delete("jobs") == 3
    rig.settle()
    assert rig.node.memory.delivery_bytes == 0


def test_a_transaction_dead_letters_it_in_its_commit(rig, tx, jobs):
    jobs(TO_DEAD)
    tx.add_outcome(1, *rig.get("jobs"), RETRY)
    rig.commit(tx)
    rig.crash()
    assert (rig.numbers("jobs"), rig.numbers("dead")) == ([2, 3], [1])
