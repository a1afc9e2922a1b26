"""Real nodes with several shards, alone or in a cluster."""

import json
import os
import signal
from collections import Counter, namedtuple

from support.cluster import Cluster, patiently
from support.daemon import Daemon
from support.management import Management

_KEYS = ("state", "leader")
Seat = namedtuple("Seat", ["leader", "in_sync", "epoch"])


class Sharded(Daemon):
    def __init__(self, home, *options, shards=3, **settings):
        super().__init__(home, "--shards", shards, *options, management=True, **settings)

    @property
    def api(self):
        return Management(self.management_port)

    def pid_of(self, shard):
        return pid_of(self.api, shard)

    def kill_shard(self, shard):
        os.kill(self.pid_of(shard), signal.SIGKILL)


class ShardedCluster(Cluster):
    """Its `leader` is that of shard 0."""

    def __init__(self, home, etcd, *options, replicas=None, **settings):
        self.replicas = replicas
        options += ("--replicas", replicas) if replicas else ()
        super().__init__(home, etcd, *options, **settings)

    def seats(self):
        """For each shard, the node that leads it, if any, and the set of those in sync."""
        lines = self.etcd.ctl("get", "--prefix", f"{self.prefix}/").splitlines()
        keys = dict(zip(lines[::2], lines[1::2], strict=True))
        nodes = {node.name: node for node in self.nodes}
        for shard in range(self.shards):
            prefix = f"{self.prefix}/shards/{shard}" if shard else self.prefix
            state, leader = (json.loads(keys.get(f"{prefix}/{e}", "{}")) for e in _KEYS)
            in_sync = {nodes[state["names"][member]] for member in state.get("in_sync", [])}
            yield Seat(nodes.get(leader.get("name")), in_sync, state.get("epoch", 0))

    def await_whole(self):
        """Until each shard is led, with as many running nodes in sync as it should have."""

        def is_whole(seat):
            running = [node for node in seat.in_sync if node.is_running]
            return seat.leader and len(running) == (self.replicas or len(self.nodes))

        patiently(lambda: all(map(is_whole, self.seats())), "every shard to be whole", 60)

    def await_even(self, *nodes):
        """Until these nodes lead all the shards, and as evenly as can be."""

        def is_even():
            leads = Counter(seat.leader for seat in self.seats())
            counts = [leads[node] for node in nodes]
            return sum(counts) == self.shards and max(counts) - min(counts) <= 1

        patiently(is_even, "leaders to be spread evenly")


def pid_of(api, shard):
    """On a node that is alone."""
    return int(patiently(lambda: api.get("nodes")[0]["shards"][shard].get("os_pid"), "the shard"))


def placements(api):
    return {each["name"]: each["shard"] for each in api.get("vhosts")}


def move(api, vhost, shard):
    api.put(f"vhosts/{vhost}/shard", {"shard": shard})
    assert await_settled(api, vhost)["shard"] == shard


def await_settled(api, vhost):
    def settled():
        answer = api.request("GET", f"vhosts/{vhost}/shard")
        return answer.status == 200 and answer.body["settled"] and answer.body

    return patiently(settled, f"{vhost} to settle")
