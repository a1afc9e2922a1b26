"""Who confirms, and who leads, when nodes or etcd fail."""

from contextlib import suppress

import pytest

from support.amqp_client import ConnectionClosedError
from support.cluster import STALLING_DISK, fill, patiently, read
from support.management import cluster_names
from support.ports import free_ports
from support.pressure import listen, open_publisher

pytestmark = pytest.mark.cluster

LONGER_THAN_AN_ELECTION_S = 5


def confirms_heard(publisher, seconds):
    with suppress(EOFError, ConnectionClosedError):
        listen(publisher.connection, seconds)
    return [method for method in publisher.inbox if method.name == "basic.ack"]


def assert_nobody_leads(*nodes):
    with pytest.raises(AssertionError, match="timed out"):
        patiently(lambda: any(n.is_leader for n in nodes), "a leader", LONGER_THAN_AN_ELECTION_S)


def test_only_the_leader_passes_the_leader_check(cluster):
    leader = cluster.leader()
    for node in cluster.nodes:
        answer = node.api.as_user(None).request("GET", "health/checks/leader")
        assert answer.status == (200 if node is leader else 503)


@pytest.mark.parametrize("renamed", [False, True])
def test_amqp_and_http_report_one_cluster_name_across_a_failover(cluster, renamed):
    first = cluster.leader()
    if renamed:
        first.api.put("cluster-name", {"name": "shop"})
    [name] = cluster_names(first)
    assert (name == "shop") is renamed
    first.kill()
    assert cluster_names(cluster.leader()) == {name}


def test_an_exchanges_recent_history_outlasts_a_failover(cluster):
    leader = cluster.leader()
    channel = leader.connect().channel(confirm=True)
    channel.exchange("x-recent-history", {"x-recent-history-length": 2}, "news", durable=True)
    for body in "abc":
        channel.publish("news", "", body)
    leader.kill()
    channel = cluster.leader().connect().channel()
    assert channel.drain(channel.bound_queue("news")) == ["b", "c"]


def test_a_rolling_restart_keeps_everything(cluster):
    for node in cluster.nodes * 2:
        fill(cluster.leader(), node.name)
        assert node.stop() == 0
        fill(cluster.leader(), "meanwhile")
        cluster.start()
    assert read(cluster.leader()) == [body for name in "abcabc" for body in (name, "meanwhile")]


def test_a_confirm_waits_for_the_disk_of_every_node_in_sync(make_cluster):
    cluster = make_cluster("--min-in-sync=3", env=STALLING_DISK).start()
    fill(cluster.leader())
    for follower in cluster.followers():
        publisher = open_publisher(cluster.leader())
        follower.stall_disk()
        publisher.put("q", "waits", delivery_mode=2)
        assert confirms_heard(publisher, 1) == []
        follower.free_disk()
        assert publisher.confirms(1) == {1: True}


def test_below_the_minimum_publishers_are_blocked_until_a_node_returns(cluster):
    leader, (first, second) = cluster.leader(), cluster.followers()
    fill(leader)
    publisher = open_publisher(leader)
    first.kill()
    cluster.await_in_sync(leader, second)
    second.pause()
    publisher.put("q", "waits", delivery_mode=2)
    assert confirms_heard(publisher, LONGER_THAN_AN_ELECTION_S) == []
    latecomer = open_publisher(leader)
    latecomer.put("q", "waits too", delivery_mode=2)
    for each in (publisher, latecomer):
        assert "too few" in each.connection.control.expect("connection.blocked").reason
    assert cluster.in_sync() == sorted([leader.name, second.name])

    first.start()
    for each in (publisher, latecomer):
        assert each.confirms(1) == {1: True}
        each.connection.control.expect("connection.unblocked")
    cluster.await_in_sync(leader, first)


def test_a_new_cluster_confirms_nothing_on_one_copy(make_cluster):
    cluster = make_cluster()
    alone = cluster.nodes[0].start()
    patiently(cluster.state, "the cluster to be founded")
    with pytest.raises((EOFError, ConnectionError, ConnectionClosedError, TimeoutError)):
        fill(alone, "on one copy")


@pytest.mark.parametrize("fault", ["pause", "cut", "cut_from_peers", "stall_disk"])
def test_a_leader_that_hangs_is_replaced_and_confirms_nothing_more(make_cluster, fault):
    cluster = make_cluster(relayed=True, env=STALLING_DISK).start()
    old = cluster.leader()
    fill(old, "before")
    late, later = open_publisher(old), open_publisher(old)
    start, end = {
        "pause": (old.pause, old.resume),
        "cut": (lambda: cluster.cut(old), cluster.heal),
        "cut_from_peers": (lambda: cluster.cut(old, *cluster.others(old)), cluster.heal),
        "stall_disk": (old.stall_disk, old.free_disk),
    }[fault]
    start()
    late.put("q", "in doubt", delivery_mode=2)
    new = cluster.leader(besides=old)
    fill(new, "after")
    with suppress(ConnectionError):
        later.put("q", "too late", delivery_mode=2)
    end()
    assert confirms_heard(late, 2) == confirms_heard(later, 2) == []

    cluster.await_in_sync(*cluster.nodes)
    assert not old.is_leader
    assert [body for body in read(new) if body != "in doubt"] == ["before", "after"]


@pytest.mark.parametrize(("start", "end"), [("pause", "resume"), ("stall_disk", "free_disk")])
def test_a_frozen_follower_is_dropped_and_later_returns(make_cluster, start, end):
    cluster = make_cluster(env=STALLING_DISK).start()
    leader, (frozen, other) = cluster.leader(), cluster.followers()
    getattr(frozen, start)()
    fill(leader, "without it")
    assert cluster.in_sync() == sorted([leader.name, other.name])
    getattr(frozen, end)()
    cluster.await_in_sync(*cluster.nodes)
    assert cluster.leader() is leader


def test_a_node_out_of_sync_never_leads(cluster):
    leader, (stale, other) = cluster.leader(), cluster.followers()
    stale.kill()
    fill(leader, "missed")
    leader.kill()
    other.kill()
    assert_nobody_leads(stale.start())
    other.start()
    assert cluster.leader() is other
    assert read(other) == ["missed"]


def test_without_etcd_nothing_is_lost_and_service_resumes(make_cluster, own_etcd):
    cluster = make_cluster(etcd=own_etcd).start()
    leader = cluster.leader()
    fill(leader, "before")
    own_etcd.kill()
    leader.kill()
    leader.start()
    assert_nobody_leads(*cluster.nodes)
    own_etcd.start()
    fill(cluster.start().leader(), "after")
    assert read(cluster.leader()) == ["before", "after"]


def test_a_follower_is_not_dropped_without_etcd(make_cluster, own_etcd):
    cluster = make_cluster(etcd=own_etcd).start()
    leader, (follower, _) = cluster.leader(), cluster.followers()
    fill(leader)
    publisher = open_publisher(leader)
    own_etcd.kill()
    follower.kill()
    publisher.put("q", "in doubt", delivery_mode=2)
    assert confirms_heard(publisher, LONGER_THAN_AN_ELECTION_S) == []


def test_etcd_servers_that_are_down_are_each_logged_once(make_cluster):
    urls = [f"http://127.0.0.1:{free_ports()}" for _ in range(2)]
    [node] = make_cluster("--etcd", ",".join(urls), size=1).nodes
    assert_nobody_leads(node.start())
    assert [node.log.count(f"waiting for etcd at {url}") for url in urls] == [1, 1]


def test_an_etcd_address_that_is_down_is_passed_over(make_cluster):
    cluster = make_cluster()
    for node in cluster.nodes:
        node.options += ["--etcd", f"http://127.0.0.1:{free_ports()},{cluster.etcd.url}"]
    cluster.start().leader().kill()
    fill(cluster.leader(), "served")
    assert read(cluster.leader()) == ["served"]


def test_active_and_standby_each_carry_on_alone(make_cluster):
    cluster = make_cluster("--min-in-sync=1", size=2).start()
    active, [standby] = cluster.leader(), cluster.followers()
    standby.kill()
    fill(active, "active alone")
    cluster.start()
    active.kill()
    fill(cluster.leader(), "standby alone")
    assert cluster.in_sync() == [standby.name]

    standby.kill()
    assert_nobody_leads(active.start())
    assert read(cluster.start().leader()) == ["active alone", "standby alone"]


def test_an_etcd_server_that_hangs_is_passed_over_without_an_election(make_cluster):
    cluster = make_cluster("--etcd-lease=3", relayed=True)
    for node in cluster.nodes:
        node.options[node.options.index("--etcd") + 1] += f",{cluster.etcd.url}"
    leader, epoch = cluster.start().leader(), cluster.state()["epoch"]
    for node in cluster.nodes:
        cluster.cut(node, cluster.etcd)
    assert_nobody_leads(*cluster.others(leader))
    fill(leader, "served")
    assert cluster.state()["epoch"] == epoch


def test_a_leader_whose_followers_all_remain_serves_on_without_etcd(make_cluster, own_etcd):
    cluster = make_cluster(etcd=own_etcd).start()
    leader = cluster.leader()
    own_etcd.kill()
    assert_nobody_leads(*cluster.others(leader))
    fill(leader, "without etcd")
    own_etcd.start()
    leader.wipe()
    assert read(cluster.leader()) == ["without etcd"]


def test_when_etcd_has_lost_the_state_the_operator_picks_who_founds_it_anew(cluster):
    founder = cluster.leader()
    fill(founder, "kept")
    cluster.etcd.ctl("del", "--prefix", cluster.prefix)
    for node in cluster.nodes:
        assert node.stop() == 0
    assert_nobody_leads(*[node.start() for node in cluster.nodes])
    patiently(lambda: "etcd has lost this cluster's state" in founder.log, "it to say why")

    founder.kill()
    (founder.data_dir / "member").unlink()
    for node in cluster.others(founder):
        node.wipe()
    founder.start()
    assert read(cluster.start().leader()) == ["kept"]
