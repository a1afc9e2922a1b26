"""Which nodes hold and lead each shard."""

from collections import Counter
from random import Random

import pytest

from leveret.broker.shards.planning import ShardView, next_holders, preferred_leaders


def settle(shards, live, gone, replicas, rng):
    """Follow the plans, with copies that catch up at random, until they change nothing."""
    for _ in range(2000):
        plan, following = next_holders(shards, live, gone, replicas), []
        for shard, holders in zip(shards, plan, strict=True):
            if shard.holders - holders:
                assert len(holders & shard.in_sync & live) >= replicas
            caught_up = {name for name in sorted(holders & live) if rng.random() < 0.3}
            following.append(ShardView(holders, holders & live & (shard.in_sync | caught_up)))
        if following == shards and all(each.holders <= each.in_sync for each in shards):
            return shards
        shards = following
    pytest.fail("the plans never settle")


def spread_of(names, nodes):
    counts = [Counter(names)[node] for node in nodes]
    return max(counts) - min(counts)


@pytest.mark.parametrize("seed", range(100))
def test_copies_and_leaders_end_up_even_as_nodes_come_and_go(seed):
    rng = Random(seed)
    replicas, founder = rng.randint(2, 3), frozenset("a")
    shards, live, gone = [ShardView(founder, founder)] * rng.randint(2, 12), set("abc"), set()
    for newcomer in "defg":
        shards = settle(shards, live, gone, replicas, rng)
        assert {len(shard.holders & live) for shard in shards} == {replicas}
        assert spread_of([name for shard in shards for name in shard.holders], live) <= 1
        leaders = preferred_leaders(shards, live)
        assert all(name in shard.in_sync for name, shard in zip(leaders, shards, strict=True))
        assert spread_of(leaders, live) <= 1
        led = [shard._replace(leader=name) for shard, name in zip(shards, leaders, strict=True)]
        assert preferred_leaders(led, live) == leaders
        if rng.random() < 0.3:
            gone.add(lost := rng.choice(sorted(live)))
            live.remove(lost)
        live.add(newcomer)


def test_a_node_that_is_only_away_keeps_its_copies():
    shards = [ShardView(frozenset("abc"), frozenset("ab"))]
    assert next_holders(shards, set("abd"), set(), 3) == [frozenset("abc")]
    assert next_holders(shards, set("abd"), set("c"), 3) == [frozenset("abcd")]


def test_a_node_that_returns_takes_only_its_share_of_the_leads():
    shards = [ShardView(frozenset("abc"), frozenset("abc"), leader) for leader in "ababab"]
    assert preferred_leaders(shards, set("abc")) == list("ababcc")
