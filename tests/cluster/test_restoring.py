"""Data folders that are put back from older copies."""

import json

import pytest

from support.cluster import fill, patiently, read

pytestmark = pytest.mark.cluster

EARLY, LATE = [f"early {n}" for n in range(100)], [f"late {n}" for n in range(900)]
LONGER_THAN_ANY_WAIT_S = 5


def back_up_between_messages(cluster):
    fill(cluster.leader(), *EARLY)
    for node in cluster.nodes:
        node.back_up()
    fill(cluster.leader(), *LATE)


def await_records(cluster):
    """Wait until etcd and every running node's folder know that all so far is committed."""

    def agree():
        point = cluster.state()["committed"]
        running = [node for node in cluster.nodes if node.is_running]
        known = [json.loads((node.data_dir / "member").read_bytes()[16:]) for node in running]
        return all(each["committed"] == point for each in known)

    before = cluster.state()["committed"]
    cluster.leader().connect().channel().queue(durable=True)
    patiently(lambda: cluster.state()["committed"] > before, "etcd's record")
    patiently(agree, "the folders' records")


def forget_the_record(cluster):
    """As if the nodes had crashed before the leader could tell etcd what was committed."""
    state = cluster.state() | {"committed": [0, 0]}
    cluster.etcd.ctl("put", f"{cluster.prefix}/state", json.dumps(state))


def assert_no_election(cluster):
    epoch = cluster.state()["epoch"]
    with pytest.raises(AssertionError, match="timed out"):
        patiently(lambda: cluster.state()["epoch"] > epoch, "an election", LONGER_THAN_ANY_WAIT_S)


def assert_all_is_kept(cluster):
    """By the leader, and then by a node that had to catch up."""
    assert cluster.start().leader().connect().channel().count("q") == len(EARLY + LATE)
    assert cluster.leader().stop() == 0
    assert read(cluster.leader()) == EARLY + LATE


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("ending", ["followers first", "leader first", "crash"])
def test_stale_folders_that_start_first_wait_for_a_good_one(cluster, ending, count):
    back_up_between_messages(cluster)
    order = [cluster.leader(), *cluster.followers()]
    if ending == "crash":
        await_records(cluster)
        cluster.crash()
    else:
        order = order if ending == "leader first" else order[::-1]
        for node in order:
            assert node.stop() == 0
    for node in order[-count:]:
        node.restore()
        node.start()
    assert_no_election(cluster)
    patiently(lambda: "lacks what was committed" in order[-1].log, "it to say why")
    assert_all_is_kept(cluster)


def test_a_stale_folder_that_etcd_cannot_tell_from_a_good_one_waits_to_compare(cluster):
    back_up_between_messages(cluster)
    stale, good, _ = cluster.nodes
    cluster.crash()
    forget_the_record(cluster)
    stale.restore()
    stale.start()
    assert_no_election(cluster)
    assert good.start() is cluster.leader()
    assert_all_is_kept(cluster)


def test_a_folder_from_an_earlier_epoch_is_not_elected(cluster):
    fill(cluster.leader(), *EARLY)
    stale = cluster.leader()
    stale.back_up()
    assert stale.stop() == 0
    fill(cluster.start().leader(), *LATE)
    cluster.crash()
    stale.restore()
    stale.start()
    assert cluster.others(stale)[0].start() is cluster.leader()
    assert_all_is_kept(cluster)


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_folder_restored_while_the_others_run_catches_up(cluster, role):
    back_up_between_messages(cluster)
    stale = cluster.leader() if role == "leader" else cluster.followers()[0]
    stale.restore()
    stale.start()
    cluster.leader(besides=stale)
    assert_all_is_kept(cluster)


def test_a_follower_restored_while_in_sync_does_not_succeed_a_dead_leader(make_cluster):
    cluster = make_cluster(relayed=True).start()
    leader, (stale, dropped) = cluster.leader(), cluster.followers()
    dropped.kill()
    back_up_between_messages(cluster)
    cluster.cut(stale, leader)
    stale.restore()
    stale.start()
    assert cluster.in_sync() == sorted([leader.name, stale.name])
    leader.kill()
    cluster.heal()
    dropped.start()
    assert_no_election(cluster)
    assert leader.start() is cluster.leader()
    assert_all_is_kept(cluster)


def test_a_stale_standby_does_not_lead_alone(make_cluster):
    cluster = make_cluster("--min-in-sync=1", size=2).start()
    back_up_between_messages(cluster)
    [standby] = cluster.followers()
    await_records(cluster)
    cluster.crash()
    standby.restore()
    standby.start()
    assert_no_election(cluster)
    assert_all_is_kept(cluster)


def test_when_every_folder_is_stale_the_latest_leads_and_says_so(cluster):
    latest = cluster.followers()[0]
    back_up_between_messages(cluster)
    latest.back_up()
    fill(cluster.leader(), "in no copy")
    await_records(cluster)
    cluster.crash()
    for node in cluster.nodes:
        node.restore()
    assert cluster.start().leader() is latest
    assert "no data folder has all that was committed" in latest.log
    assert_all_is_kept(cluster)


@pytest.mark.parametrize("catching_up", ["by the log", "by a snapshot"])
def test_a_node_stops_rather_than_give_up_what_it_knows_was_committed(make_cluster, catching_up):
    cluster = make_cluster("--memory-limit=16MiB").start()
    back_up_between_messages(cluster)
    if catching_up == "by a snapshot":
        channel = cluster.leader().connect().channel(confirm=True)
        channel.put(channel.queue(durable=True), *[bytes(1 << 18)] * 40, delivery_mode=2)
    good = cluster.followers()[0]
    await_records(cluster)
    cluster.crash()
    forget_the_record(cluster)
    for node in cluster.others(good):
        node.restore()
        node.start()
    fill(cluster.leader(), "after the two stale folders took over")

    leader, since = cluster.leader(), len(cluster.leader().log)
    assert good.run() == 1
    assert "holds committed messages that the leader lacks" in good.log.splitlines()[-1]
    assert ("snapshot" in leader.log[since:]) is (catching_up == "by a snapshot")
    (good.data_dir / "member").unlink()
    good.options = []
    assert read(good.start()) == EARLY + LATE


def test_after_a_crash_of_all_two_good_nodes_are_enough(cluster):
    fill(cluster.leader(), "kept")
    followers = cluster.followers()
    cluster.crash()
    for node in followers:
        node.start()
    fill(cluster.leader(), "served")
    assert read(cluster.leader()) == ["kept", "served"]


def test_the_last_node_running_takes_over_and_serves_consumers(cluster):
    leader, (heir, down) = cluster.leader(), cluster.followers()
    down.kill()
    fill(leader, "kept")
    await_records(cluster)
    leader.kill()
    assert cluster.leader() is heir
    assert heir.connect().channel().get("q").text == "kept"
