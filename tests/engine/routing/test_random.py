"""Exchanges that choose a binding by chance."""

import pytest

from support.rig import QUORUM, STREAM, refusal


@pytest.fixture(params=["x-random", "x-local-random"])
def dice(request, rig):
    """It is bound to the queues a, b and c."""
    rig.declare_exchange("dice", request.param)
    for name in "abc":
        rig.declare(name)
        rig.bind("dice", name)


def deal(rig, **fields):
    """The queues that 150 messages with one key reach. Each message reaches exactly one."""
    rig.publish("key", range(150), "dice", **fields)
    shares = {name: rig.drain(name) for name in "abc"}
    assert sorted(number for share in shares.values() for number in share) == list(range(150))
    return "".join(name for name, share in shares.items() if share)


def test_each_message_goes_to_one_queue_whatever_its_keys(rig, dice):
    assert deal(rig) == "abc"
    assert deal(rig, headers={"CC": ["x", "y"]}) == "abc"


@pytest.mark.parametrize("gone", "abc")
def test_an_unbound_queue_gets_no_more(rig, dice, gone):
    rig.unbind("dice", gone)
    assert deal(rig) == "abc".replace(gone, "")
    rig.crash()
    assert deal(rig) == "abc".replace(gone, "")


def test_with_no_bindings_a_message_is_unroutable(rig, dice):
    for name in "abc":
        rig.delete(name)
    rig.publish("", [1], "dice")
    assert rig.vhost.traffic.drop_unroutable == 1


def test_only_a_local_random_exchange_insists_on_classic_queues_and_no_key(rig):
    rig.declare_exchange("local", "x-local-random")
    rig.declare_exchange("any", "x-random")
    rig.declare("quorum", QUORUM)
    rig.declare("stream", STREAM)
    for binding in [("dead", "key"), ("quorum",), ("stream",), ("amq.direct", "", {}, "exchange")]:
        rig.bind("any", *binding)
        with refusal(406):
            rig.bind("local", *binding)
    assert not rig.vhost.exchanges["local"].bindings
