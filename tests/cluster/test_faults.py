"""Seeded faults under load: no confirmed message is lost, and none is invented."""

import os
import random
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException

import pytest

from support.cluster import STALLING_DISK, patiently
from support.faults import DEPOSING, PASSING, STALE, go_back, harass
from support.history import LEDGER, STREAM, WORK, History, Traffic, body_of
from support.shards import await_settled

pytestmark = pytest.mark.cluster

# `make soak` sets both.
SEEDS = range(*map(int, os.environ.get("CLUSTER_SEEDS", "0:1").split(":")))
FAILOVERS = int(os.environ.get("FAILOVERS", "0"))


def depose(cluster, traffic, fault):
    cluster.await_whole()
    traffic.await_confirms()
    with fault(cluster, leader := cluster.leader()):
        cluster.leader(besides=leader)
        traffic.await_confirms(besides=leader)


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


@contextmanager
def moving(cluster, vhosts, rng):
    """Asks any node for a move, every second or so. Gives a list of those that were accepted."""
    stop, accepted = threading.Event(), []

    def keep_moving():
        while not stop.wait(rng.uniform(0, 2)):
            path, shard = f"vhosts/{rng.choice(vhosts)}/shard", rng.randrange(cluster.shards)
            with suppress(OSError, HTTPException):
                answer = rng.choice(cluster.nodes).api.request("PUT", path, {"shard": shard})
                if answer.status < 300 and answer.body["moving_to"] == shard:
                    accepted.append(path)

    (thread := threading.Thread(target=keep_moving)).start()
    try:
        yield accepted
    finally:
        stop.set()
        thread.join()


def depose_from_shard(cluster, traffics, shard, fault):
    cluster.await_whole()
    node = patiently(lambda: list(cluster.seats())[shard].leader, "a leader")
    with fault(cluster, node):
        patiently(lambda: all(e.leader not in (None, node) for e in cluster.seats()), "successors")
        for traffic in traffics:
            traffic.await_confirms(10, besides=node)


@pytest.mark.soak
@pytest.mark.timeout(600 + 40 * FAILOVERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_nor_with_five_nodes_and_hosts_on_the_move(make_cluster, own_etcd, seed, record_property):
    rng, vhosts = random.Random(seed), ["a", "b", "c"]
    shape = {"size": 5, "shards": 3, "replicas": 3}
    cluster = make_cluster(
        "--memory-limit=96MiB", **shape, etcd=own_etcd, relayed=True, env=STALLING_DISK
    ).start()
    faults = [*DEPOSING, *rng.choices(DEPOSING, k=max(0, FAILOVERS - len(DEPOSING)))]
    rng.shuffle(faults)
    passing, stale = rng.sample(PASSING, len(PASSING)), rng.sample(STALE, len(STALE))
    for vhost in vhosts:
        cluster.leader().api.put(f"vhosts/{vhost}")
    with ExitStack() as stack:
        traffics = [stack.enter_context(Traffic(cluster, vhost, 3, 0.2)) for vhost in vhosts]
        moves = stack.enter_context(moving(cluster, vhosts, random.Random(seed)))
        for turn, fault in enumerate(faults):
            if turn % 3 == 0:
                for node in cluster.nodes:
                    node.back_up()
            depose_from_shard(cluster, traffics, turn % cluster.shards, fault)
            if turn % 3 == 1:
                go_back(cluster, traffics[0], rng, stale[turn // 3 % len(stale)])
            harass(cluster, rng, passing[turn % len(passing)])
        cluster.await_whole()
    cluster.await_even(*cluster.nodes)
    for vhost in vhosts:
        await_settled(cluster.leader().api, vhost)
    assert [traffic.audit() for traffic in traffics] == [{}] * len(vhosts)
    assert sorted(row["vhost"] for row in cluster.leader().api.get("queues")) == sorted(vhosts * 3)
    assert moves
    record_property("epochs", sum(seat.epoch for seat in cluster.seats()))
    record_property("moves", len(moves))
    record_property("confirmed", sum(len(each.history.confirmed) for each in traffics))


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
