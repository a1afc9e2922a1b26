"""RabbitMQ 4.3's delayed retry."""

import pytest

from leveret.broker.engine.queues.delivery import ACK, RECALL, REQUEUE, RETRY, RETURN
from support.rig import QUORUM, TO_DEAD, refusal

ALL = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1000}


def waits_s(rig, outcomes):
    """For how many seconds one message of "jobs" is away after each of these outcomes."""
    rig.publish("jobs", [1])
    job, waits = rig.fetch("jobs"), []
    for outcome in outcomes:
        rig.answer(job, outcome)
        waits.append(0)
        while not (job := rig.fetch("jobs")):
            rig.wait(1001)
            waits[-1] += 1
            assert waits[-1] < 100
    rig.answer(job, ACK)
    return waits


@pytest.mark.parametrize(
    ("most", "expected"), [({"x-delayed-retry-max": 3000}, [1, 2, 3, 3]), ({}, [1, 1, 1, 1])]
)
def test_the_wait_grows_linearly_to_the_maximum(rig, most, expected):
    rig.declare("jobs", QUORUM | ALL | most)
    assert waits_s(rig, [RETRY] * 4) == expected


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("all", [1, 1, 1, 0]),
        ("failed", [0, 1, 1, 0]),
        ("returned", [1, 0, 0, 0]),
        ("disabled", [0, 0, 0, 0]),
    ],
)
def test_the_type_says_which_requeues_wait(rig, kind, expected):
    rig.declare("jobs", QUORUM | ALL | {"x-delayed-retry-type": kind})
    assert waits_s(rig, [RETURN, RETRY, REQUEUE, RECALL]) == expected


def test_a_nack_that_waits_is_no_failure(rig):
    limits = {"x-delayed-retry-max": 9000, "x-delivery-limit": 2}
    rig.declare("jobs", QUORUM | TO_DEAD | ALL | limits)
    outcomes = [RETURN, RETURN, RETURN, RETRY, RETRY, RETURN]
    assert waits_s(rig, outcomes) == [1, 1, 1, 1, 2, 2]


def test_the_wait_after_a_nack_outlasts_a_restart(rig, restart):
    rig.declare("jobs", QUORUM | ALL)
    rig.publish("jobs", [1])
    rig.resolve(rig.get("jobs"), RETURN)
    restart(down_ms=1000)
    assert rig.fetch("jobs") is None
    rig.wait(1)
    assert rig.fetch("jobs").headers == {}


def test_our_own_retry_delay_goes_before_it(rig):
    rig.declare("jobs", QUORUM | ALL | {"x-retry-delay": 5000})
    assert waits_s(rig, [RETURN, REQUEUE]) == [5, 0]


def test_policies_combine_as_in_rabbitmq(rig):
    rig.declare("jobs", QUORUM | {"x-delayed-retry-type": "disabled", "x-delayed-retry-max": 7000})
    policy = {"delayed-retry-type": "all", "delayed-retry-min": 2000, "delayed-retry-max": 9000}
    rig.set_policy("jobs", policy)
    assert waits_s(rig, [RETRY] * 4) == [2, 4, 6, 7]
    cap = {"delayed-retry-type": "failed", "delayed-retry-min": 3000, "delayed-retry-max": 5000}
    rig.vhost.parameters.put("operator_policy", "cap", {"pattern": "", "definition": cap})
    assert waits_s(rig, [RETRY, RETRY, RETURN]) == [3, 5, 0]


def test_a_policy_leaves_a_classic_queue_alone(rig):
    rig.declare("jobs")
    rig.set_policy("jobs", {"delayed-retry-type": "all", "delayed-retry-min": 1000})
    assert waits_s(rig, [RETRY]) == [0]


@pytest.mark.parametrize(
    "definition",
    [
        {"delayed-retry-type": "all"},
        {"delayed-retry-type": "some", "delayed-retry-min": 1},
        {"delayed-retry-min": 0},
        {"delayed-retry-min": 2, "delayed-retry-max": 1},
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(rig, definition):
    with refusal(406) as caught:
        rig.set_policy("jobs", definition)
    assert "delayed-retry-" in caught.value.reason


@pytest.mark.parametrize("arguments", [ALL, QUORUM | ALL | {"x-delayed-retry-min": "1s"}])
def test_so_is_a_bad_argument_or_one_for_a_classic_queue(rig, arguments):
    with refusal(406, "invalid arg 'x-delayed-retry-"):
        rig.declare("jobs", arguments)
