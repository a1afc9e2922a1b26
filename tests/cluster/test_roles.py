"""What operators see of roles and lag: the API, metrics, the command and a follower's page."""

import re
import resource
import socket
import subprocess
from contextlib import ExitStack

import pytest

from support.amqp_client import TIMEOUT
from support.cluster import RELAY_HOST, SECRET, STALLING_DISK, fill, patiently
from support.daemon import LEVERET
from support.management import Management

pytestmark = pytest.mark.cluster


def leveret(*words, **env):
    command = [LEVERET, *map(str, words)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def gauges(node, name):
    text = Management(node.metrics_port, None).get("/metrics")
    found = re.findall(rf'^rabbitmq_cluster_node_{name}{{node="(.*)"}} (\d+)$', text, re.MULTILINE)
    assert len(dict(found)) == len(found), "Prometheus refuses duplicate series"
    return {node: int(value) for node, value in found}


def test_the_leader_lists_every_node_and_a_follower_itself(make_cluster):
    cluster = make_cluster("--metrics-port", 0).start()
    leader, (first, second) = cluster.leader(), cluster.followers()
    patiently(lambda: sum(gauges(leader, "in_sync").values()) == 3, "etcd to answer the leader")
    nodes = leader.api.get("nodes")
    assert [(each["name"], each["role"], each["in_sync"]) for each in nodes] == [
        (leader.name, "leader", True),
        (first.name, "follower", True),
        (second.name, "follower", True),
    ]
    assert leader.api.get(f"nodes/{first.name}")["running"]
    assert gauges(leader, "leader") == {leader.name: 1, first.name: 0, second.name: 0}
    assert gauges(first, "leader") == {first.name: 0}
    patiently(lambda: gauges(first, "in_sync") == {first.name: 1}, "the follower to know")
    assert gauges(first, "connected") == {first.name: 1}

    status = leveret("status", "--url", leader.management_url).stdout
    assert re.search(rf"^Leader +{leader.name}, up ", status, re.MULTILINE)
    assert re.search(rf"^Follower +{first.name}, in sync, \d+ bytes behind", status, re.MULTILINE)

    first.wipe()
    cluster.start()
    patiently(lambda: sum(gauges(leader, "connected").values()) == 3, "the wiped node")


def test_health_checks_and_replicas_follow_the_followers(cluster):
    leader, (first, second) = cluster.leader(), cluster.followers()
    api = leader.api
    api.put("queues/%2F/q", {"arguments": {"x-queue-type": "quorum"}})

    def statuses():
        checks = "node-is-quorum-critical", "reached-target-cluster-size"
        paths = [*(f"health/checks/{each}" for each in checks), f"healthchecks/node/{first.name}"]
        return [api.request("GET", path).status for path in paths]

    patiently(lambda: statuses() == [200, 200, 200], "etcd to answer the leader")
    first.kill()
    patiently(lambda: statuses() == [503, 200, 503], "the leader to miss a follower")
    assert api.get(f"nodes/{first.name}/memory") == {"memory": "not_available"}
    assert "mem_used" not in api.get(f"nodes/{first.name}?node_stats_age=60&node_stats_incr=5")
    queue = api.get("queues/%2F/q")
    assert (len(queue["members"]), queue["online"]) == (3, [leader.name, second.name])
    assert "rabbitmq_unreachable_cluster_peers_count 1\n" in api.get("/metrics")
    second.kill()
    patiently(lambda: statuses() == [503, 503, 503], "the leader to miss both")


def test_lag_rises_while_a_disk_is_stuck_and_then_falls(make_cluster):
    cluster = make_cluster("--metrics-port", 0, env=STALLING_DISK).start()
    leader, (slow, _) = cluster.leader(), cluster.followers()
    fill(leader, "first")
    patiently(lambda: gauges(slow, "in_sync") == {slow.name: 1}, "the follower to hear of joining")
    slow.stall_disk()
    leader.connect().channel().put("q", "x" * 100_000, delivery_mode=2)
    patiently(lambda: gauges(leader, "lag_bytes")[slow.name] > 100_000, "lag on the leader")
    patiently(lambda: gauges(slow, "in_sync") == {slow.name: 0}, "the follower to be dropped")
    patiently(lambda: gauges(slow, "connected") == {slow.name: 0}, "its link to end")
    slow.free_disk()
    patiently(lambda: gauges(leader, "lag_bytes").get(slow.name) == 0, "the lag to go")
    patiently(lambda: gauges(slow, "lag_bytes") == {slow.name: 0}, "the follower to know that")


def test_too_few_nodes_is_an_alarm(cluster):
    leader = cluster.leader()
    for follower in cluster.followers():
        follower.kill()
    patiently(lambda: leader.api.get("overview")["alarms"] == ["cluster"], "the alarm")
    assert leader.api.request("GET", "health/checks/alarms").status == 503
    assert ", down" in leveret("status", "--url", leader.management_url).stdout


def test_a_follower_that_is_cut_off_points_to_the_leader_whose_name_stays_text(make_cluster):
    cluster = make_cluster(size=0, relayed=True)
    leader, follower = cluster.add("--node-name", "<b>{x}"), cluster.add()
    leader.start()
    cluster.leader()
    cluster.cut(follower, leader)
    follower.start()
    with pytest.raises((EOFError, TimeoutError)):
        follower.dial().greet()
    page = follower.api.request("GET", "/")
    assert (
        f'is &lt;b&gt;{{x}}, at <a href="http://{RELAY_HOST}:{leader.management_port}/">'
        in page.body
    )
    for header in ("Content-Security-Policy", "X-Content-Type-Options", "Cache-Control"):
        assert page.headers[header] == leader.api.request("GET", "/").headers[header]
    assert follower.api.request("GET", "health/checks/in-sync").status == 503
    refused = leveret("status", "--url", follower.management_url)
    assert refused.returncode == 1
    assert "the leader is <b>{x}, at http" in refused.stderr


def test_silent_callers_cannot_fill_a_followers_web_port(cluster):
    follower = cluster.followers()[0]
    room = min(256, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 16)
    address = "127.0.0.1", follower.management_port
    with ExitStack() as stack:
        oldest, *_ = [
            stack.enter_context(socket.create_connection(address, TIMEOUT)) for _ in range(room + 1)
        ]
        assert oldest.recv(1) == b""
        assert follower.api.request("GET", "/").status == 200


def test_ping_passes_on_a_follower_for_as_long_as_it_runs(cluster):
    follower = cluster.followers()[0]
    env = {"LEVERET_ETCD": cluster.etcd.url, "LEVERET_CLUSTER_SECRET": SECRET}
    ping = "ping", "--port", follower.port, "--timeout"
    assert leveret(*ping, TIMEOUT, **env).stdout == f"Ping succeeded: localhost:{follower.port}\n"
    follower.stop()
    cluster.await_in_sync(*cluster.others(follower))
    cluster.crash()
    follower.start()
    assert "is waiting for a leader" in leveret(*ping, 2, **env).stdout
    follower.pause()
    assert leveret(*ping, 1, **env).returncode == 1
    follower.kill()
    assert leveret(*ping, 1, **env).returncode == 1
