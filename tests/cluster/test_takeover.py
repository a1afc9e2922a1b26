"""A leader with much to load, to collect or to finish."""

import json

import pytest

from support.cluster import SLOW_COLLECTOR, SLOW_LOADING, fill, patiently, read

pytestmark = pytest.mark.cluster

SLOW_READS_PER_LEASE = 20


def test_the_lease_outlives_a_slow_load_and_no_repeat_passes(make_cluster):
    cluster = make_cluster("--memory-limit=24MiB", env=SLOW_LOADING).start()
    first, followers = cluster.leader(), cluster.followers()
    channel = first.connect().channel(confirm=True)
    queues = [channel.queue({"x-message-deduplication": True}, durable=True) for _ in range(50)]
    for queue in queues:
        assert channel.publish("", queue, message_id="once", delivery_mode=2)
    fill(first, *[bytes(100_000)] * 200)  # So that checkpoints put the keys out of memory.
    for node in followers:
        patiently(lambda node=node: len([*node.data_dir.glob("*.pack")]) > 1, "two checkpoints")
        (node.home / "slow").touch()
    epoch = cluster.state()["epoch"]

    first.kill()
    second = cluster.leader()
    assert (second.home / "slow").stat().st_size > 2 * SLOW_READS_PER_LEASE
    channel = second.connect().channel(confirm=True)
    for queue in queues:
        assert channel.publish("", queue, message_id="once", delivery_mode=2)
        assert channel.count(queue) == 1
    assert cluster.state()["epoch"] == epoch + 1
    assert cluster.in_sync() == sorted(node.name for node in followers)


def test_the_lease_outlives_a_slow_collection_and_is_short_again_afterwards(make_cluster):
    cluster = make_cluster(env=SLOW_COLLECTOR).start()
    leader, epoch = cluster.leader(), cluster.state()["epoch"]
    (leader.home / "collect").touch()
    patiently(lambda: not (leader.home / "collect").exists(), "the collection")
    fill(leader, "afterwards")
    cluster.await_in_sync(*cluster.nodes)
    assert cluster.state()["epoch"] == epoch

    def granted_s():
        [key] = json.loads(cluster.etcd.ctl("get", f"{cluster.prefix}/leader", "-w=json"))["kvs"]
        lease = cluster.etcd.ctl("lease", "timetolive", f"{key['lease']:x}", "-w=json")
        return json.loads(lease)["granted-ttl"]

    patiently(lambda: granted_s() == 2, "the usual lease")
    leader.kill()
    assert read(cluster.leader()) == ["afterwards"]


def test_a_failover_amid_a_sliced_commit_leaves_the_transaction_whole_or_absent(cluster):
    first, bodies = cluster.leader(), [str(number) for number in range(4000)]
    watcher, channel = first.connect().channel(), first.connect().channel()
    queues = [channel.bind(channel.queue(durable=True), "amq.fanout") for _ in range(300)]
    channel.call("tx.select")

    def is_amid_a_commit():
        """If this process is held up for long enough, it misses one, and has to try again."""
        fill(first, "acked within")
        channel.ack(channel.fetch("q"))
        for body in bodies:
            channel.publish("amq.fanout", "", body, delivery_mode=2)
        channel.send("tx.commit")
        if patiently(lambda: watcher.count(queues[0]), "the commit to begin") < len(bodies):
            return True
        channel.expect("tx.commit-ok")
        for queue in queues:
            watcher.call("queue.purge", queue=queue)
        return False

    assert any(is_amid_a_commit() for _ in range(3))
    first.kill()

    channel = cluster.leader().connect().channel()
    outcome = patiently(
        lambda: (counts := {channel.count(each) for each in queues}) <= {0, len(bodies)} and counts,
        "the commit to end",
    )
    if outcome == {0}:
        assert channel.drain("q") == ["acked within"]
    else:
        assert outcome == {len(bodies)}
        assert channel.drain(queues[-1], limit=len(bodies) + 1) == bodies
        assert channel.drain("q") == []
