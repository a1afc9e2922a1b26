"""What can befall a cluster's node. Each fault lasts for a `with` block."""

import time
from contextlib import contextmanager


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
    cluster.await_whole()
    traffic.await_confirms()
    with fault(cluster, rng.choice(cluster.nodes)):
        time.sleep(rng.uniform(0, 4))
    with kill(cluster, cluster.leader()):
        time.sleep(rng.uniform(0, 3))
