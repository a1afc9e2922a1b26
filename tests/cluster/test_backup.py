"""Backing up a cluster, through a failover too, and founding another from that."""

import json
import subprocess
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import pytest

from support.cluster import fill, patiently, read
from support.daemon import LEVERET

pytestmark = pytest.mark.cluster

LOGIN = {"Authorization": f"Basic {b64encode(b'guest:guest').decode()}"}


def leveret(node, *words):
    env = {"LEVERET_DATA_DIR": node.data_dir}
    return subprocess.run([LEVERET, *words], env=env, capture_output=True, text=True, check=False)


def succeed(node, *words):
    result = leveret(node, *words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def ask_for_backup(node):
    connection = HTTPConnection("127.0.0.1", node.management_port, timeout=30)
    connection.request("GET", "/api/backup", headers=LOGIN)
    return connection


def test_a_chain_that_spans_a_failover_founds_a_new_cluster(cluster, make_cluster, tmp_path):
    leader, follower = cluster.leader(), cluster.followers()[0]
    shovel = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
    leader.api.put("parameters/shovel/%2F/s", {"value": shovel})
    fill(leader, "first")
    chain = tmp_path / "full", tmp_path / "later"
    succeed(follower, "backup", "--local", chain[0])
    succeed(follower, "backup", tmp_path / "forwarded", "--url", follower.management_url)

    channel = leader.connect().channel(confirm=True)
    channel.put(channel.queue(name="large", durable=True), *[bytes(1 << 20)] * 16, delivery_mode=2)
    with closing(ask_for_backup(leader)) as connection:
        unread = connection.getresponse()
        assert leader.stop() == 0
        with pytest.raises((HTTPException, ConnectionError)):
            unread.read()
    fill(cluster.leader(), "second")
    succeed(follower, "backup", "--local", chain[1], "--since", chain[0])
    cluster.crash()

    anew = make_cluster(size=2)
    founder, joiner = anew.nodes
    assert json.loads(succeed(founder, "data", "restore", *chain, "--json"))["messages"] == 18
    founder.start()
    anew.leader()
    anew.start()
    assert founder.stop() == 0
    founder.wipe()
    founder.start()
    assert anew.leader() is joiner
    assert read(joiner) == ["first", "second"]
    assert [each["state"] for each in joiner.api.get("shovels")] == ["paused"]


def test_a_leader_that_was_replaced_gives_no_backup(cluster):
    old = cluster.leader()
    old.api.get("backups")
    old.pause()
    fill(cluster.leader(besides=old), "missed")
    with closing(ask_for_backup(old)) as connection:
        old.resume()
        try:
            status = connection.getresponse().status
        except (HTTPException, ConnectionError):
            status = None
    assert status in (503, None)


def test_a_leader_that_has_lost_its_followers_still_gives_one(make_cluster, tmp_path):
    cluster = make_cluster(size=2).start()
    leader, [follower] = cluster.leader(), cluster.followers()
    fill(leader, "m")
    follower.wipe()
    patiently(lambda: leader.api.get("overview")["alarms"], "the alarm")
    succeed(leader, "backup", "--local", tmp_path / "full")
    assert "1 message in 1 queue" in succeed(follower, "data", "restore", tmp_path / "full")
