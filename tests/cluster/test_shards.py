"""A cluster whose nodes have several shards each."""

import signal

import pytest

from leveret.storage.disks.files import CHECKPOINT
from support.cluster import patiently
from support.daemon import LEVERET
from support.history import Traffic
from support.release import released_leveret
from support.shards import move, placements

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(300)]


def fill(node, vhost):
    channel = node.connect(vhost=vhost).channel(confirm=True)
    assert all(channel.put(channel.queue(name="q", durable=True), vhost, delivery_mode=2))


def spread(cluster, vhosts):
    cluster.await_even(*cluster.nodes)
    for vhost, node in zip(vhosts, cluster.nodes, strict=False):
        node.api.put(f"vhosts/{vhost}")
        fill(node, vhost)


def copies(cluster):
    """How many each node has on its disk."""
    return sorted(len(list(node.data_dir.rglob(CHECKPOINT))) for node in cluster.nodes)


def test_leaders_are_spread_and_evened_out_when_a_node_returns(make_cluster):
    cluster = make_cluster(shards=3).start()
    spread(cluster, "xy")
    lost = cluster.leader()
    assert [node.is_leader for node in cluster.others(lost)] == [False, False]
    assert placements(lost.api) == {"/": 0, "x": 1, "y": 2}
    lost.kill()
    cluster.await_even(*cluster.others(lost))
    lost.start()
    cluster.await_even(*cluster.nodes)
    for node in cluster.nodes:
        assert [node.connect(vhost=each).channel().count("q") for each in "xy"] == [1, 1]

    def rows():
        return sorted((e["name"], e["running"], e["in_sync"]) for e in lost.api.get("nodes"))

    patiently(lambda: rows() == [(name, True, True) for name in "abc"], "one row for each node")


def test_a_revoked_user_is_refused_through_every_node_at_once(make_cluster):
    cluster = make_cluster(shards=3).start()
    spread(cluster, "xy")
    api = cluster.nodes[0].api
    api.add_user("ann", "", "x")
    for node in cluster.nodes:
        node.connect(user="ann", password="ann", vhost="x")
    api.delete("permissions/x/ann")
    for node in cluster.nodes:
        with (connection := node.dial(user="ann", password="ann", vhost="x")).fails(530):
            connection.handshake()


def test_a_shard_that_crashes_is_taken_over_and_disturbs_no_other(make_cluster):
    cluster = make_cluster(shards=3).start()
    spread(cluster, "xy")
    others = [node.connect(vhost="y").channel(confirm=True) for node in cluster.nodes]
    leader = list(cluster.seats())[1].leader
    folder = str(leader.data_dir / "shard-1")
    [process] = [e for e in leader.shards() if any(folder in f.path for f in e.open_files())]
    process.send_signal(signal.SIGKILL)
    patiently(lambda: "is restarted" in leader.log, "the front to notice")
    assert leader.connect(vhost="x").channel().drain("q") == ["x"]
    cluster.await_whole()
    assert [channel.put("q", "more") for channel in others] == [[True]] * 3


def test_nodes_that_join_take_over_their_share_of_the_copies(make_cluster):
    cluster = make_cluster(shards=5, replicas=2, size=2).start()
    spread(cluster, "xy")
    assert copies(cluster) == [5, 5]
    for _ in range(3):
        cluster.add().start()
    patiently(lambda: copies(cluster) == [2] * 5, "the copies to be spread", 120)
    cluster.await_even(*cluster.nodes)
    for node in cluster.nodes:
        assert [node.connect(vhost=each).channel().count("q") for each in "xy"] == [1, 1]


def test_a_node_runs_a_shard_until_those_that_are_to_hold_it_have_it(make_cluster):
    cluster = make_cluster("--min-in-sync", 1, shards=2, replicas=1, size=1).start()
    fill(first := cluster.nodes[0], "/")
    assert first.stop() == 0
    # As when the new holder falls out of sync just as the old one is dropped.
    cluster.etcd.ctl("put", f"{cluster.prefix}/holders", '[["b"],["a"]]')
    second = cluster.add().start()
    first.start()
    patiently(lambda: second.is_leader, "the new holder to take over")
    assert second.connect().channel().drain("q") == ["/"]


def test_after_etcd_is_lost_no_node_founds_a_shard_of_which_it_has_no_copy(make_cluster):
    cluster = make_cluster("--min-in-sync", 1, shards=2, replicas=1, size=1).start()
    cluster.add().start()
    patiently(lambda: copies(cluster) == [1, 1], "each node to hold one shard")
    cluster.crash()
    cluster.etcd.ctl("del", "--prefix", cluster.prefix)
    for node in cluster.nodes:
        node.start()
        patiently(lambda n=node: "etcd has lost this cluster's state" in n.log, "it to say so")
    assert copies(cluster) == [1, 1]
    assert not any(seat.epoch for seat in cluster.seats())


def test_fewer_shards_than_are_in_use_are_refused(make_cluster):
    cluster = make_cluster(shards=3).start()
    spread(cluster, "xy")
    patiently(lambda: cluster.etcd.get(f"{cluster.prefix}/shards-in-use") == 3, "the count")
    node = cluster.nodes[0]
    assert node.stop() == 0
    for count in (2, 1):
        node.options[-1] = count
        assert node.run() == 1
        assert f"virtual hosts are on 3 shards, and shards is {count}" in node.log
    node.options[-1] = 3
    assert cluster.start().leader().connect(vhost="y").channel().drain("q") == ["y"]


@pytest.mark.upgrade
def test_a_released_cluster_is_given_shards_one_node_at_a_time(make_cluster):
    cluster = make_cluster(shards=1, program=released_leveret()).start()
    with Traffic(cluster) as traffic:
        for more in ([], ["--shards", 3]):
            for node in [*cluster.followers(), cluster.leader()]:
                node.program, node.options = LEVERET, node.options + more
                node.restart()
                cluster.await_in_sync(*cluster.nodes)
                traffic.await_confirms()
        cluster.shards = 3
        cluster.await_whole()
        cluster.await_even(*cluster.nodes)
        patiently(lambda: cluster.leader().api.get("overview")["alarms"] == [], "all shards")
        move(cluster.leader().api, "%2F", 2)
        traffic.await_confirms()
    assert traffic.audit() == {}
