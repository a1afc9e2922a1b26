"""A cluster of real daemons on a real etcd, and the faults that can befall it.

with Etcd(home) as etcd, Cluster(home, etcd.start()) as cluster:
    cluster.start().leader().kill()
    cluster.leader().connect()
"""

import os
import shutil
import signal
import time
import uuid
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from support.callers import Callers
from support.daemon import Daemon
from support.management import Management
from support.ports import free_ports
from support.relay import Relay

SECRET = "the secret of a test cluster"
PATIENCE_S = 40
RELAY_HOST = "127.0.0.2"
MOST_SHARDS = 5
STALLING_DISK = {"PYTHONPATH": Path(__file__).with_name("stalling_disk")}
SLOW_COLLECTOR = {"PYTHONPATH": Path(__file__).with_name("slow_collector")}
SLOW_COPYING = {"PYTHONPATH": Path(__file__).with_name("slow_copying")}
SLOW_LOADING = {"PYTHONPATH": Path(__file__).with_name("slow_loading")}


def patiently(probe, what, seconds=PATIENCE_S):
    """Like `eventually`, for what takes an election or two."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def fill(node, *bodies):
    """Have the node confirm these, in a durable queue named q."""
    channel = node.connect().channel(confirm=True)
    assert all(channel.put(channel.queue(name="q", durable=True), *bodies, delivery_mode=2))


def read(node):
    return node.connect().channel().drain("q")


class Node(Daemon):
    """A daemon with the HTTP API on, whose ports are known before it starts and never change."""

    def __init__(self, home, name, *options, **settings):
        super().__init__(home, *options, management=True, **settings)
        self.name = name
        self.port = free_ports(2 + MOST_SHARDS)
        self.management_port, self.cluster_port = self.port + 1, self.port + 2
        self.api = Management(self.management_port)
        self.is_paused = False

    def __repr__(self):
        return f"<node {self.name}>"

    @property
    def is_leader(self):
        """What its health check says. A node that is down or silent says no."""
        if self.is_paused or not self.is_running:
            return False
        http = HTTPConnection("127.0.0.1", self.management_port, timeout=2)
        with closing(http), suppress(OSError, HTTPException):
            http.request("GET", "/api/health/checks/leader")
            return http.getresponse().status == 200
        return False

    def pause(self):
        self.is_paused = True
        self.process.send_signal(signal.SIGSTOP)
        # Until it has stopped, it may start another shard.
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._signal_shards(signal.SIGSTOP)

    def resume(self):
        self._signal_shards(signal.SIGCONT)
        self.process.send_signal(signal.SIGCONT)
        self.is_paused = False

    def kill(self):
        if self.is_paused:  # One that was paused as it started has yet to ask to die with its node.
            self._signal_shards(signal.SIGKILL)
        super().kill()
        self.is_paused = False

    def stall_disk(self):
        """Make every sync hang. The node must have STALLING_DISK in its environment."""
        (self.home / "stall").touch()

    def free_disk(self):
        (self.home / "stall").unlink()

    def wipe(self):
        """Lose the machine and its disk. The next start is that of an empty node."""
        if self.is_running:
            self.kill()
        shutil.rmtree(self.data_dir)

    def back_up(self):
        """Copy the folder as it is at one moment, as a snapshot of the machine would."""
        shutil.rmtree(self.home / "backup", ignore_errors=True)
        must_pause = self.is_running and not self.is_paused
        if must_pause:
            self.pause()
            patiently(lambda: all(map(_is_still, self.shards())), "the shards to pause")
        sockets = shutil.ignore_patterns("*.sock")
        shutil.copytree(self.data_dir, self.home / "backup", ignore=sockets)
        if must_pause:
            self.resume()

    def restore(self):
        """Lose the machine, and put back the folder that `back_up` copied."""
        self.wipe()
        shutil.copytree(self.home / "backup", self.data_dir)

    def _signal_shards(self, number):
        for shard in self.shards():
            with suppress(psutil.NoSuchProcess):
                shard.send_signal(number)


def _is_still(process):
    threads = (psutil.Process(thread.id) for thread in process.threads())
    return all(each.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE) for each in threads)


class Cluster:
    """`size` nodes named a, b, c..., not yet started, under a key prefix of their own.

    `options` and `settings` go to every `Node`. If `relayed`, all traffic between the nodes, and
    from them to etcd, crosses relays, so that `cut` can stop it. Clients are never cut off.
    """

    def __init__(self, home, etcd, *options, size=3, shards=1, relayed=False, **settings):
        self.home, self.etcd, self.shards = home, etcd, shards
        self.prefix = f"/test-{uuid.uuid4().hex[:8]}"
        self.nodes = []
        self.relays = []
        self._options, self._settings, self._relayed = options, settings, relayed
        self._cuts = set()
        self._callers = Callers(RELAY_HOST)
        self._stack = ExitStack()
        for _ in range(size):
            self.add()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self._stack.__exit__(*failure)

    def add(self, *options):
        """One more node, not yet started."""
        name = chr(ord("a") + len(self.nodes))
        home = self.home / name
        home.mkdir()
        env = {"LEVERET_CLUSTER_SECRET": SECRET} | self._settings.get("env", {})
        node = self._stack.enter_context(Node(home, name, **self._settings | {"env": env}))
        etcd_url, host = self._lay_relays(node) if self._relayed else (self.etcd.url, "127.0.0.1")
        node.options = [
            *("--etcd", etcd_url, "--etcd-prefix", self.prefix, "--node-name", name),
            *("--cluster-bind", "127.0.0.1", "--cluster-port", node.cluster_port),
            *("--advertise", host, *self._options, *options),
        ]
        if self.shards > 1:
            node.options += ["--shards", self.shards]
        self.nodes.append(node)
        return node

    def start(self):
        """Start the nodes that are down, and return once all are in sync under a leader."""
        for node in self.nodes:
            if not node.is_running:
                node.start()
        self.await_whole()
        self.leader()
        return self

    def await_whole(self):
        self.await_in_sync(*self.nodes)

    def crash(self):
        """Kill every node at one moment, so that none sees another go."""
        running = [node for node in self.nodes if node.is_running]
        for node in running:
            node.pause()
        for node in running:
            node.kill()

    def throttle(self, bytes_per_s):
        """Slow every connection of a node, each way, to this rate."""
        assert self._relayed
        for relay in self.relays:
            relay.tap = lambda data: time.sleep(len(data) / bytes_per_s)

    def state(self):
        return self.etcd.get(f"{self.prefix}/state")

    def in_sync(self):
        """The names of the nodes that etcd records as in sync, sorted."""
        state = self.state()
        return sorted(state["names"][member] for member in state["in_sync"]) if state else []

    def await_in_sync(self, *nodes):
        names = sorted(node.name for node in nodes)
        patiently(lambda: self.in_sync() == names, f"exactly {names} to be in sync")

    def leader(self, besides=None):
        """Wait for a node to say that it leads."""
        nodes = self.others(besides)
        return patiently(lambda: next((node for node in nodes if node.is_leader), None), "a leader")

    def followers(self):
        return self.others(self.leader())

    def others(self, node):
        return [other for other in self.nodes if other is not node]

    def cut(self, node, *peers):
        """Silence the links between a node and these nodes or etcd, or else all its links."""
        assert self._relayed
        peers = peers or (*self.others(node), self.etcd)
        self._cuts |= {frozenset((node, peer)) for peer in peers}

    def heal(self):
        self._cuts = set()

    def _lay_relays(self, node):
        """Returns the node's way to etcd, and the host where the others find it."""
        to_etcd = Relay(
            ("127.0.0.1", free_ports()),
            ("127.0.0.1", self.etcd.port),
            lambda _: self._is_cut(node, self.etcd),
        )
        is_cut = partial(self._is_cut, node)
        from_peers = [
            Relay(
                (RELAY_HOST, port), ("127.0.0.1", port), is_cut, partial(self._node_calling, port)
            )
            for port in range(node.cluster_port, node.cluster_port + self.shards)
        ]
        for relay in (to_etcd, *from_peers):
            self.relays.append(self._stack.enter_context(closing(relay)))
        return f"{self.etcd.scheme}://127.0.0.1:{to_etcd.port}", RELAY_HOST

    def _is_cut(self, one, other):
        return frozenset((one, other)) in self._cuts

    def _node_calling(self, relay_port, port):
        pid = self._callers.pid_of(port, relay_port)
        nodes = {node.pid: node for node in self.nodes if node.is_running}
        with suppress(psutil.NoSuchProcess):
            return pid and (nodes.get(pid) or nodes.get(psutil.Process(pid).ppid()))
        return None
