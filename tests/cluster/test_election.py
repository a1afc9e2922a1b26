"""Who is elected, given a state and some claims. These need no etcd."""

from itertools import pairwise

import pytest

from leveret.broker.cluster.budget import WriteBudget
from leveret.broker.cluster.election import Wait, next_state
from leveret.broker.cluster.history import EpochSpan, position_kept
from leveret.broker.cluster.registry import Claim, ClusterState
from leveret.storage.formats.member import ORIGIN, Point


def state(in_sync="abc", committed=(5, 100)):
    """In epoch 5, which node a led."""
    return ClusterState(
        "id", 5, "a", frozenset(in_sync), {name: name for name in "abc"}, Point(*committed)
    )


def claim(name, epoch, position, *, committed=ORIGIN, is_up_to_date=False):
    return Claim(name, name, Point(epoch, position), Point(*committed), is_up_to_date)


def winners(state, *claims, min_in_sync=2, has_waited=True):
    outcomes = [next_state(state, c, claims, min_in_sync, has_waited=has_waited) for c in claims]
    return {outcome.leader: outcome for outcome in outcomes if not isinstance(outcome, Wait)}


@pytest.mark.parametrize(
    ("in_sync", "claims", "expected"),
    [
        ("abc", [claim("b", 5, 120), claim("c", 5, 130)], "c"),
        ("abc", [claim("b", 5, 120), claim("c", 5, 120)], "bc"),
        ("abc", [claim("b", 4, 900), claim("c", 5, 100)], "c"),
        ("abc", [claim("b", 5, 120)], ""),
        ("abc", [claim("b", 5, 120, is_up_to_date=True)], "b"),
        ("abc", [claim("b", 5, 90, is_up_to_date=True)], ""),
        ("abc", [claim("b", 5, 90), claim("c", 4, 900)], ""),
        ("ab", [claim("b", 5, 120), claim("c", 5, 130)], "b"),
        ("ab", [claim("b", 5, 120), claim("c", 5, 130, committed=(5, 130))], ""),
        ("ab", [claim("b", 5, 90), claim("c", 5, 130)], ""),
        ("ab", [claim("a", 4, 10), claim("b", 4, 20)], ""),
        ("ab", [claim("a", 4, 10), claim("b", 4, 20), claim("c", 5, 90)], "c"),
        ("ab", [claim("c", 5, 100), claim("x", 0, 0), claim("y", 0, 0)], ""),
        ("b", [claim("b", 5, 100)], "b"),
    ],
    ids=[
        "the higher position",
        "either of two alike",
        "epoch before position",
        "not one that has just started alone",
        "one that saw the leader go",
        "not one that was restored with its memory",
        "neither of two stale ones",
        "not one out of sync",
        "not one that another knows to be stale",
        "none while one in sync is away",
        "none while one out of sync may have more",
        "the highest once all have fallen short",
        "none when the folders in sync are missing",
        "the only one in sync",
    ],
)
def test_who_is_elected(in_sync, claims, expected):
    assert "".join(winners(state(in_sync), *claims)) == expected


def test_nodes_that_have_just_started_give_the_rest_of_the_set_time():
    claims = claim("b", 5, 120), claim("c", 5, 130)
    assert not winners(state(), *claims, has_waited=False)
    assert list(winners(state(), *claims, claim("a", 5, 100), has_waited=False)) == ["c"]


def test_one_that_is_up_to_date_vouches_for_a_higher_log():
    claims = claim("b", 5, 120, is_up_to_date=True), claim("c", 5, 130)
    assert list(winners(state(), *claims, min_in_sync=3, has_waited=False)) == ["c"]


def test_an_election_records_what_the_nodes_know_and_passes_every_epoch():
    claims = claim("b", 5, 120, committed=(5, 110)), claim("c", 7, 130)
    elected = winners(state(), *claims)["c"]
    assert (elected.epoch, elected.committed, elected.in_sync) == (8, (5, 110), {"b", "c"})


def test_when_all_have_fallen_short_only_the_highest_is_in_sync():
    elected = winners(state(), claim("a", 4, 10), claim("b", 4, 30), claim("c", 4, 20))["b"]
    assert (elected.committed, elected.in_sync) == ((4, 30), {"b"})


def test_a_log_is_kept_by_a_history_that_has_outgrown_it_and_not_by_an_unrelated_one():
    ours, later = [EpochSpan("old", 0)], [EpochSpan(str(n), 1000 + n) for n in range(256)]
    assert position_kept(ours, 50, later, 2000) == 50
    assert position_kept(ours, 50, later[:3], 2000) == 0


def test_a_busy_leader_records_promptly_at_first_and_then_once_a_minute():
    budget = WriteBudget()
    writes = [tick / 8 for tick in range(8 * 3600) if budget.take(tick / 8)]
    gaps = [later - earlier for earlier, later in pairwise(writes)]
    assert set(gaps[:299]) == {1 / 8}
    assert set(gaps[300:]) == {60}
