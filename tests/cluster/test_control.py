"""rabbitmqctl works on any node, and through a failover."""

import json
import subprocess

import pytest

from support.daemon import LEVERET

pytestmark = pytest.mark.cluster


def start_rabbitmqctl(node, *words):
    env = {"LEVERET_DATA_DIR": node.data_dir}
    command = [LEVERET, "rabbitmqctl", "-s", *words]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def output_of(process):
    out, _ = process.communicate()
    assert process.returncode == 0
    return out


def rabbitmqctl(node, *words):
    return output_of(start_rabbitmqctl(node, *words))


def test_a_follower_passes_commands_of_any_size_to_the_leader(cluster, tmp_path):
    follower, other = cluster.followers()
    parameter = {"name": "large", "value": "x" * 900_000}
    (tmp_path / "in.json").write_text(json.dumps({"global_parameters": [parameter]}))
    rabbitmqctl(follower, "import_definitions", tmp_path / "in.json")
    for node in (other, cluster.leader()):
        exported = json.loads(rabbitmqctl(node, "export_definitions", "-"))
        assert parameter in exported["global_parameters"]
    leader = cluster.leader()
    rabbitmqctl(follower, "stop")
    assert (follower.process.poll(), leader.is_leader) == (0, True)


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_command_waits_out_a_failover(cluster, fault):
    leader, survivors = cluster.leader(), cluster.followers()
    rabbitmqctl(survivors[0], "add_vhost", "before")
    getattr(leader, fault)()
    for process in [start_rabbitmqctl(node, "add_vhost", node.name) for node in survivors]:
        output_of(process)
    leader.resume() if leader.is_paused else leader.start()
    cluster.await_in_sync(*cluster.nodes)
    names = {"/", "before", *(node.name for node in survivors)}
    assert set(rabbitmqctl(leader, "list_vhosts").split()) == names
