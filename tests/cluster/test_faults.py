"""Seeded faults under load: no confirmed message is lost, and none is invented."""

import os
import random
import time
from contextlib import contextmanager

import pytest

from support.cluster import STALLING_DISK
from support.history import LEDGER, STREAM, WORK, History, Traffic, body_of

pytestmark = pytest.mark.cluster

# `make soak` sets both.
SEEDS = range(*map(int, os.environ.get("CLUSTER_SEEDS", "0:1").split(":")))
FAILOVERS = int(os.environ.get("FAILOVERS", "0"))


@contextmanager
def kill(cluster, node):
    node.kill()
    yield
    node.start()


@contextmanager
def stop(cluster, node):
    assert node.stop() == 0
    yield
    node.start()


@contextmanager
def wipe(cluster, node):
    node.wipe()
    yield
    node.start()


@contextmanager
def restore(cluster, node):
    node.restore()
    yield
    node.start()


@contextmanager
def restore_and_restart(cluster, node):
    """So quickly that it is still in the set."""
    node.restore()
    node.start()
    yield


@contextmanager
def crash_and_restore(cluster, node):
    """The stale folder has the cluster to itself at first."""
    cluster.crash()
    node.restore()
    node.start()
    yield
    for other in cluster.others(node):
        other.start()


@contextmanager
def pause(cluster, node):
    node.pause()
    yield
    node.resume()


@contextmanager
def stall_disk(cluster, node):
    node.stall_disk()
    yield
    node.free_disk()


@contextmanager
def isolate(cluster, node):
    cluster.cut(node)
    yield
    cluster.heal()


@contextmanager
def cut_from_etcd(cluster, node):
    cluster.cut(node, cluster.etcd)
    yield
    cluster.heal()


@contextmanager
def cut_from_peers(cluster, node):
    cluster.cut(node, *cluster.others(node))
    yield
    cluster.heal()


@contextmanager
def kill_etcd(cluster, _node):
    cluster.etcd.kill()
    yield
    cluster.etcd.start()


@contextmanager
def kill_all(cluster, _node):
    for node in cluster.nodes:
        node.kill()
    yield
    for node in cluster.nodes:
        node.start()


DEPOSING = (kill, stop, wipe, restore, pause, stall_disk, isolate, cut_from_etcd, cut_from_peers)
"""When one of these befalls the leader, another node must take over."""
PASSING = (kill, pause, isolate, cut_from_etcd, cut_from_peers, kill_etcd, kill_all)
"""These strike any node, at any stage of recovery, and end whatever the cluster has done."""
STALE = (restore, restore_and_restart, crash_and_restore)
"""These strike a cluster that is whole, and put back a folder from before the last failover."""


def depose(cluster, traffic, fault):
    cluster.await_in_sync(*cluster.nodes)
    leader = traffic.await_confirms()
    with fault(cluster, leader):
        traffic.await_confirms(besides=leader)


def harass(cluster, rng, fault):
    """One fault, and a second that overlaps it."""
    first, second = rng.sample(cluster.nodes, 2)
    others = (kill, pause, isolate) if fault is not kill_all else (kill_etcd,)
    with fault(cluster, first):
        time.sleep(rng.uniform(0, 2))
        with rng.choice(others)(cluster, second):
            time.sleep(rng.uniform(0, 2))


def go_back(cluster, traffic, rng, fault):
    """One stale folder, and then the loss of whoever leads."""
    cluster.await_in_sync(*cluster.nodes)
    traffic.await_confirms()
    with fault(cluster, rng.choice(cluster.nodes)):
        time.sleep(rng.uniform(0, 4))
    with kill(cluster, cluster.leader()):
        time.sleep(rng.uniform(0, 3))


@pytest.mark.timeout(400 + 30 * FAILOVERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_history_shows_nothing_lost_or_invented(make_cluster, own_etcd, seed, record_property):
    rng = random.Random(seed)
    cluster = make_cluster("--memory-limit=16MiB", etcd=own_etcd, relayed=True, env=STALLING_DISK)
    faults = [*DEPOSING, *rng.choices(DEPOSING, k=max(0, FAILOVERS - len(DEPOSING)))]
    rng.shuffle(faults)
    passing = rng.sample(PASSING, len(PASSING))
    stale = rng.sample(STALE, len(STALE))
    with Traffic(cluster.start()) as traffic:
        for turn, fault in enumerate(faults):
            if turn % 3 == 0:
                for node in cluster.nodes:
                    node.back_up()
            depose(cluster, traffic, fault)
            if turn % 3 == 1:
                go_back(cluster, traffic, rng, stale[turn // 3 % len(stale)])
            harass(cluster, rng, passing[turn % len(passing)])
        cluster.await_in_sync(*cluster.nodes)
        traffic.await_confirms()
    assert traffic.audit() == {}
    assert cluster.state()["epoch"] > len(faults)
    record_property("epochs", cluster.state()["epoch"])
    record_property("confirmed", len(traffic.history.confirmed))


def test_the_history_shows_the_loss_when_every_disk_forgets_what_it_synced(cluster):
    with Traffic(cluster) as traffic:
        traffic.await_confirms()
        for node in cluster.nodes:
            node.back_up()
        traffic.await_confirms()
    for node in cluster.nodes:
        node.restore()
    for node in cluster.nodes:
        node.start()
    assert traffic.audit().keys() >= {f"lost from {LEDGER}", f"lost from {STREAM}"}


@pytest.mark.parametrize(
    ("queue", "body", "violation"),
    [
        (WORK, body_of(2), f"invented in {WORK}"),
        (WORK, body_of(1) + b"!", "garbled"),
        (LEDGER, body_of(1), "repeated"),
        (STREAM, body_of(1), "not alike in a fan-out"),
    ],
    ids=["invented", "garbled", "repeated", "unlike"],
)
def test_the_history_shows_a_message_too_many(queue, body, violation):
    history = History(sent={1}, confirmed={1})
    for each in history.received:
        history.receive(each, body_of(1))
    assert history.violations() == {}
    history.receive(queue, body)
    assert violation in history.violations()
