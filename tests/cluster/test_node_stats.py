"""A follower's memory, disk and descriptors, on its leader and on its own metrics port."""

import json
import re
import subprocess

import pytest

from support.cluster import fill, patiently
from support.daemon import LEVERET
from support.management import Management

pytestmark = pytest.mark.cluster

MIB = 1 << 20
USED_BY_ALERT_RULES = {
    "build_info",
    "identity_info",
    "alarms_memory_used_watermark",
    "alarms_free_disk_space_watermark",
    "alarms_file_descriptor_limit",
    "process_open_fds",
    "process_max_fds",
    "disk_space_available_bytes",
    "disk_space_available_limit_bytes",
}


def scrape(node, path="/metrics"):
    """The labels and the value of each series."""
    text = Management(node.metrics_port, None).get(path)
    found = re.findall(r"^rabbitmq_(\w+)(\S*|{.*}) (\S+)$", text, re.MULTILINE)
    return {name: (labels, float(value)) for name, labels, value in found}


@pytest.fixture
def pair(make_cluster):
    """The follower has limits of its own, and less free disk than it wants."""
    cluster = make_cluster("--metrics-port", 0, size=1)
    cluster.nodes[0].start()
    patiently(lambda: cluster.in_sync() == ["a"], "the cluster to be founded")
    cluster.add("--memory-limit=77MiB", "--disk-free-limit=1000000GiB")
    return cluster.start().nodes


def test_the_leader_shows_what_a_follower_measures(pair):
    leader, follower = pair
    api = leader.api
    own, node = api.get("nodes")
    assert (node["os_pid"], node["mem_limit"]) == (str(follower.pid), 77 * MIB)
    assert 0 < node["fd_used"] < node["fd_total"]
    assert 0 < node["disk_free"] < node["disk_free_limit"] == 1_000_000 * 1024 * MIB
    assert (own["disk_free_alarm"], node["disk_free_alarm"]) == (False, True)

    alarms = api.request("GET", "health/checks/alarms").body["alarms"]
    assert alarms == [{"node": "b", "resource": "disk"}]
    assert api.get("health/checks/local-alarms") == {"status": "ok"}
    status = subprocess.check_output([LEVERET, "status", "--url", leader.management_url], text=True)
    assert re.search(r"b, in sync, .* up .*\nMemory .* is 77 MiB\nFree disk .* is set", status)
    ctl = LEVERET, "rabbitmqctl", "cluster_status", "--formatter", "json"
    env = {"LEVERET_DATA_DIR": leader.data_dir}
    listed = json.loads(subprocess.check_output(ctl, env=env))["alarms"]
    assert listed == [{"type": "resource_limit", "node": "b", "resource": "disk"}]

    fill(leader, *["x" * MIB] * 3)
    patiently(lambda: api.get("nodes/b/memory")["memory"]["binary"] > 3 * MIB, "a later report")
    memory = api.get("nodes/b/memory")["memory"]
    assert memory.keys() == api.get("nodes/a/memory")["memory"].keys()
    assert memory["total"]["rss"] > memory["total"]["allocated"] == memory["binary"]
    assert 0 < api.get("nodes/b/memory/relative")["memory"]["binary"] < 100

    def past():
        details = api.get("nodes/b?node_stats_age=60&node_stats_incr=1")["mem_used_details"]
        return [each["sample"] for each in details.get("samples", [])]

    patiently(lambda: max(past(), default=0) > 3 * MIB, "its past")


def test_a_follower_serves_the_series_that_alert_rules_use(pair):
    leader, follower = pair
    leader.api.put("cluster-name", {"name": "shop"})
    series = scrape(follower)
    assert series.keys() >= USED_BY_ALERT_RULES
    assert series.keys() <= scrape(leader).keys()
    identity = '{rabbitmq_node="b",rabbitmq_cluster="shop",rabbitmq_endpoint="aggregated"}'
    assert series["identity_info"] == (identity, 1)
    assert series["resident_memory_limit_bytes"] == ("", 77 * MIB)
    assert series["alarms_free_disk_space_watermark"] == ("", 1)
    assert series["unreachable_cluster_peers_count"] == ("", 0)
    assert scrape(follower, "/metrics/detailed").keys() == {"identity_info"}

    leader.kill()
    patiently(lambda: scrape(follower)["unreachable_cluster_peers_count"][1], "it to be alone")
    assert scrape(follower).keys() == series.keys()


def test_uptime_runs_on_through_a_takeover(cluster):
    leader = cluster.leader()
    before = {each["name"]: each["uptime"] for each in leader.api.get("nodes")}
    assert leader.stop() == 0
    heir = cluster.leader(besides=leader)
    assert heir.api.get(f"nodes/{heir.name}")["uptime"] > before[heir.name]
