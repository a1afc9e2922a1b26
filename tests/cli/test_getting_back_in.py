"""`leveret data add-admin` and `set-password`."""

import os
import signal
import subprocess

import pytest

from support.amqp_client import TIMEOUT, eventually
from support.cluster import Cluster
from support.daemon import LEVERET
from support.etcd import Etcd
from support.management import Management


def data(folder, *words, password="新 secret\n"):
    command = [LEVERET, "data", *words, "--data-dir", folder]
    return subprocess.run(
        command, input=password, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )


def tags_of(daemon, name):
    return Management(daemon.management_port, f"{name}:新 secret").get("whoami")["tags"]


@pytest.fixture
def daemon(make_daemon):
    daemon = make_daemon(management=True).start()
    Management(daemon.management_port).add_user("app", "monitoring", "%2F")
    return daemon


@pytest.mark.parametrize(
    ("command", "name", "tags"),
    [
        ("add-admin", "rescue", ["administrator"]),
        ("add-admin", "app", ["monitoring", "administrator"]),
        ("set-password", "app", ["monitoring"]),
    ],
)
def test_the_owner_gets_in_and_nothing_is_lost(daemon, command, name, tags):
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "kept", delivery_mode=2)
    daemon.kill()
    assert data(daemon.data_dir, command, name).returncode == 0
    assert tags_of(daemon.start(), name) == tags
    password = "新 secret" if name == "app" else "app"
    assert daemon.connect(user="app", password=password).channel().drain("q") == ["kept"]


def test_refusals(daemon, tmp_path):
    assert "is locked" in data(daemon.data_dir, "add-admin", "rescue").stderr
    assert daemon.stop() == 0
    for result, cause in [
        (data(daemon.data_dir, "set-password", "nobody"), "no user 'nobody'"),
        (data(daemon.data_dir, "add-admin", ""), "needs a name"),
        (data(daemon.data_dir, "add-admin", "rescue", password="\n"), "standard input"),
        (data(tmp_path, "add-admin", "rescue"), "holds no broker's data"),
        (data(tmp_path / "absent", "add-admin", "rescue"), "No such file"),
    ]:
        assert result.returncode > 0
        (line,) = result.stderr.splitlines()
        assert cause in line
    users = Management(daemon.start().management_port).get("users")
    assert [user["name"] for user in users] == ["app", "guest"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")
def test_root_leaves_every_file_to_the_folders_owner(daemon):
    assert daemon.stop() == 0
    os.chown(daemon.data_dir, 999, 999)
    assert data(daemon.data_dir, "add-admin", "rescue").returncode == 0
    assert {path.stat().st_uid for path in daemon.data_dir.iterdir()} == {999}


@pytest.mark.cluster
def test_a_cluster_takes_the_administrator_through_its_leader(tmp_path, tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd, Cluster(tmp_path, etcd.start()) as cluster:
        for node in cluster.start().nodes:
            node.process.send_signal(signal.SIGHUP)
            eventually(lambda node=node: "after SIGHUP" in node.log, "the node to carry on")
        for node in [*cluster.followers(), cluster.leader()]:
            assert node.stop() == 0
            assert "--as-definitions" in data(node.data_dir, "add-admin", "rescue").stderr
            printed = data(node.data_dir, "add-admin", "rescue", "--as-definitions").stdout
            assert "secret" not in printed
            (node.home / "rescue.json").write_text(printed)
            node.options += ["--definitions", "rescue.json"]
            cluster.start()
        assert tags_of(cluster.leader(), "rescue") == ["administrator"]
