"""Exchanges that share messages out among queues by a hash."""

import pytest

from support.rig import refusal

KEYS = range(1200)
KINDS = pytest.mark.parametrize("kind", ["x-consistent-hash", "x-modulus-hash"])


def shard(rig, kind, weights, arguments=None):
    rig.declare_exchange("shards", kind, arguments)
    for name, weight in weights.items():
        rig.declare(name)
        rig.bind("shards", name, weight)


def owners(rig, queues):
    """The queue that each key goes to."""
    for key in KEYS:
        rig.publish(f"customer-{key}", [key], "shards", delivery_mode=1)
    found = {key: queue for queue in queues for key in rig.numbers(queue)}
    assert len(found) == sum(map(rig.purge, queues)) == len(KEYS)
    return found


def shares(rig, queues):
    found = list(owners(rig, queues).values())
    return [found.count(queue) / len(found) for queue in queues]


def test_shares_follow_the_weights(rig):
    shard(rig, "x-consistent-hash", {"a": "1", "b": "2", "c": "5"})
    assert shares(rig, "abc") == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.04)


def test_a_modulus_hash_shares_evenly_whatever_the_binding_keys(rig):
    shard(rig, "x-modulus-hash", {"a": "", "b": "9", "c": "any"})
    assert shares(rig, "abc") == pytest.approx([1 / 3] * 3, abs=0.04)


def test_a_new_shard_moves_only_the_keys_that_it_takes(rig):
    shard(rig, "x-consistent-hash", {"a": "1", "b": "1"})
    before = owners(rig, "ab")
    shard(rig, "x-consistent-hash", {"c": "1"})
    after = owners(rig, "abc")
    assert {after[key] for key in KEYS if after[key] != before[key]} == {"c"}
    rig.delete("c")
    assert owners(rig, "ab") == before


@KINDS
def test_a_key_keeps_its_queue_across_a_restart(rig, kind):
    shard(rig, kind, {"c": "1", "a": "2", "b": "1"})
    before = owners(rig, "abc")
    rig.restart()
    assert owners(rig, "abc") == before


@pytest.mark.parametrize(
    ("arguments", "properties"),
    [
        ({"hash-header": "user"}, lambda n: {"headers": {"user": f"u{n}"}}),
        ({"hash-property": "message_id"}, lambda n: {"message_id": f"m{n}"}),
        ({"hash-property": "correlation_id"}, lambda n: {"correlation_id": f"c{n}"}),
        ({"hash-property": "timestamp"}, lambda n: {"timestamp": 1_700_000_000 + n}),
    ],
)
def test_a_header_or_property_takes_the_place_of_the_key(rig, arguments, properties):
    shard(rig, "x-consistent-hash", {"a": "1", "b": "1"}, arguments)
    for number in range(20):
        for key in "xy":
            rig.publish(key, [number], "shards", **properties(number))
    a, b = (set(rig.numbers(queue)) for queue in "ab")
    assert (len(a) + len(b), len(a | b)) == (20, 20)
    assert 0 < len(a) < 20


@KINDS
def test_copy_keys_reach_no_second_shard(rig, kind):
    shard(rig, kind, {"a": "1", "b": "1"})
    rig.publish("key", [1], "shards", headers={"CC": [f"customer-{key}" for key in KEYS[:20]]})
    assert rig.numbers("a") + rig.numbers("b") == [1]


@pytest.mark.parametrize("weight", ["", "0", "-1", "1.5", "one", "٣", "1000001"])
def test_a_bad_weight_is_refused(rig, weight):
    with refusal(406, f"binding key '{weight}' must be a weight"):
        shard(rig, "x-consistent-hash", {"a": weight})
