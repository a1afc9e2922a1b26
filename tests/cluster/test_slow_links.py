"""Transfers that take far longer than a silent node is waited for."""

import random
import time

import pytest

from support.cluster import SLOW_COPYING, STALLING_DISK, fill, patiently
from support.pressure import open_publisher

pytestmark = pytest.mark.cluster

MIB = 1 << 20


def large(size_bytes):
    return random.Random(0).randbytes(size_bytes)


def assert_no_link_was_given_up(cluster, since):
    for node in cluster.nodes:
        assert "not following" not in node.log[since[node] :]


def log_sizes(cluster):
    return {node: len(node.log) for node in cluster.nodes}


def test_a_large_message_crosses_a_slow_link(make_cluster):
    cluster = make_cluster(relayed=True).start()
    leader, body, since = cluster.leader(), large(32 * MIB), log_sizes(cluster)
    cluster.throttle(8 * MIB)
    fill(leader, body)
    assert_no_link_was_given_up(cluster, since)
    assert cluster.in_sync() == ["a", "b", "c"]
    leader.kill()
    assert cluster.leader().connect().channel().get("q").body == body


@pytest.mark.parametrize("way", ["log", "snapshot"])
def test_a_node_catches_up_though_each_part_takes_seconds(make_cluster, way):
    cluster = make_cluster("--min-in-sync=1", relayed=True, size=2).start()
    leader, [joiner], body = cluster.leader(), cluster.followers(), large(MIB)
    joiner.wipe() if way == "snapshot" else joiner.kill()
    fill(leader, body)
    cluster.throttle(MIB // 4)
    since = log_sizes(cluster)
    cluster.start()
    assert_no_link_was_given_up(cluster, since)
    assert ("copying the leader's data" in joiner.log[since[joiner] :]) is (way == "snapshot")
    assert leader.stop() == 0
    assert cluster.leader().connect().channel().get("q").body == body


def test_a_link_that_falls_silent_within_a_message_is_given_up_at_both_ends(make_cluster):
    cluster = make_cluster(relayed=True).start()
    leader, (cut, other) = cluster.leader(), cluster.followers()
    fill(leader)
    publisher, since = open_publisher(leader), log_sizes(cluster)
    cluster.throttle(4 * MIB)
    publisher.put("q", large(16 * MIB), delivery_mode=2)
    patiently(lambda: leader.api.get(f"nodes/{cut.name}")["lag_bytes"] > MIB, "the transfer")
    cluster.cut(cut, leader)
    assert publisher.confirms(1) == {1: True}
    assert cluster.in_sync() == sorted([leader.name, other.name])
    assert f"{cut.name} is not following: it has been silent" in leader.log[since[leader] :]
    complaint = f"not following {leader.name}: no answer in time"
    patiently(lambda: complaint in cut.log[since[cut] :], "the follower to give up")


def test_disks_have_longer_to_sync_a_large_message(make_cluster):
    cluster = make_cluster(env=STALLING_DISK).start()
    leader, since = cluster.leader(), log_sizes(cluster)
    fill(leader)
    publisher = open_publisher(leader)
    for node in cluster.nodes:
        node.stall_disk()
    publisher.put("q", bytes(100 * MIB), delivery_mode=2)
    time.sleep(4)  # How long the disks take.
    for node in cluster.nodes:
        node.free_disk()
    assert publisher.confirms(1) == {1: True}
    assert_no_link_was_given_up(cluster, since)


def test_a_follower_has_longer_to_take_in_a_large_message(make_cluster):
    cluster = make_cluster(env=SLOW_COPYING, size=2).start()
    leader, since = cluster.leader(), log_sizes(cluster)
    fill(leader, bytes(100 * MIB))
    assert_no_link_was_given_up(cluster, since)
