"""Our compose files, run by Docker Compose.

So that no registry is needed, one Debian image stands in for those of Python, etcd and HAProxy.
"""

import json
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support.amqp_client import Connection
from support.cluster import patiently
from support.containers import ENGINE, ROOT, base_image, engine
from support.ports import free_ports

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]

COMPOSE = Path.home() / ".cache/docker-compose/bin/docker-compose"
STAND_IN = "localhost/leveret-stand-in"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("stand-in")
    (scratch / "Dockerfile").write_text(
        f"FROM {base_image(scratch)}\n"
        "RUN apt-get update && apt-get install --yes --no-install-recommends etcd-server haproxy\n"
        "RUN python3 -m venv /usr/local\n"
    )
    engine("build", "--network", "host", "--tag", STAND_IN, scratch)
    return {"image": STAND_IN, "pull_policy": "never"}


class Project:
    """A compose file, with `changes` to its services."""

    def __init__(self, file, changes, env, home):
        self.name, self._env = f"leveret-{uuid.uuid4().hex[:8]}", env
        # JSON is YAML, and the tag has a list replace the file's own.
        text = json.dumps({"services": changes}).replace('"ports": ', '"ports": !override ')
        (home / "override.yaml").write_text(text)
        self._options = ["-p", self.name, "-f", ROOT / file, "-f", home / "override.yaml"]
        self._ended = threading.Event()
        self._checker = threading.Thread(target=self._check_health)

    def __enter__(self):
        self._checker.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._checker.join()
        try:
            print(self("logs"))  # noqa: T201
        finally:
            self("down", "--volumes", "--remove-orphans", "--timeout", "1")

    def __call__(self, *words):
        command = [COMPOSE, *self._options, *words]
        options = {"env": self._env, "stdin": subprocess.DEVNULL, "text": True, "timeout": 300}
        return subprocess.check_output(command, **options)

    def _check_health(self):
        """podman leaves that to systemd, which a test machine may not have."""
        while "podman" in ENGINE[0] and not self._ended.wait(2):
            for container in engine(
                "ps", "-q", "--filter", f"name={self.name}.broker"
            ).stdout.split():
                engine("healthcheck", "run", container, check=False)


@pytest.fixture
def compose(docker_env, tmp_path):
    with ExitStack() as projects:
        yield lambda file, changes, **variables: projects.enter_context(
            Project(file, changes, docker_env | variables, tmp_path)
        )


def test_an_applications_tests_wait_for_the_broker(compose, image, stand_in, tmp_path):
    wheels = tmp_path / "wheels"
    subprocess.run([sys.executable, "-m", "pip", "download", "-qd", wheels, "pika"], check=True)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels"}
    tests = stand_in | {"environment": offline, "volumes": [f"{wheels}:/wheels:ro"]}
    broker = {"image": image, "pull_policy": "never"}
    project = compose("docker/compose.yaml", {"broker": broker, "tests": tests})
    assert "left: committed" in project("run", "--rm", "tests")


def test_the_cluster_fails_over_behind_haproxy(compose, image, stand_in):
    port = free_ports()
    haproxy = {
        "command": ["haproxy", "-f", "/usr/local/etc/haproxy/haproxy.cfg"],
        "ports": [f"127.0.0.1:{port}:5672"],
    }
    changes = {f"node-{name}": {"image": image} for name in "abc"}
    changes |= {"etcd": stand_in, "haproxy": stand_in | haproxy}
    secrets = {"LEVERET_CLUSTER_SECRET": "shared", "LEVERET_DEFAULT_PASS": "secret"}
    project = compose("docker/cluster/compose.yaml", changes, **secrets)
    project("up", "--detach", "--no-build")

    def rabbitmqctl(node, *words):
        return project("exec", f"node-{node}", "rabbitmqctl", *words)

    def connect():
        with suppress(OSError, EOFError):
            return Connection(f"amqp://ann:pw@127.0.0.1:{port}/%2F").handshake()

    for node in "abc":
        rabbitmqctl(node, "await_startup", "--timeout", "60")
    rabbitmqctl("a", "await_online_nodes", "3", "--timeout", "60")
    rabbitmqctl("b", "add_user", "ann", "pw")
    rabbitmqctl("c", "set_permissions", "ann", ".*", ".*", ".*")
    connection = patiently(connect, "HAProxy to find the leader")
    channel = connection.channel(confirm=True)
    assert channel.put(channel.queue(name="q", durable=True), "hi", delivery_mode=2) == [True]
    connection.drop()

    leader = rabbitmqctl("a", "-s", "list_queues", "leader").strip()
    project("stop", f"node-{leader}")
    assert rabbitmqctl("abc".replace(leader, "")[0], "-s", "list_queues") == "q\t1\n"
    connection = patiently(connect, "HAProxy to find the new leader")
    assert connection.channel().drain("q") == ["hi"]
    connection.drop()
