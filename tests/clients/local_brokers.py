"""A pytest plugin that gives aio-pika's and py-amqp's own suites brokers of ours.

It runs in the suites' environment. py-amqp reads its broker's address from variables. aio-pika
asks its `tests.docker_client` module for containers, so this module takes that one's place.
"""

import os
import signal
import socket
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

import psutil
import pytest
import trustme

from support.amqp_client import eventually
from support.daemon import Daemon
from support.rabbitmq import RabbitMQ

BROKER = os.environ["BROKER"]
HOST = "127.0.0.1"
EXCEPTIONS = tomllib.loads(Path(__file__).with_name("suites.toml").read_text())

authority = trustme.CA()
cleanup = ExitStack()
containers = {}


class Container:
    """A running broker, with the attributes of aio-pika's `ContainerInfo`."""

    host = HOST

    def __init__(self):
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.id = home.name
        with socket.create_server((HOST, 0)) as free:
            self.tls_port = free.getsockname()[1]
        identity = home / "identity.pem"
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(identity)
        self.broker = cleanup.enter_context(self.make_broker(home, identity))
        containers[self.id] = self
        self.ports = {"5672/tcp": self.broker.start().port, "5671/tcp": self.tls_port}


class LeveretContainer(Container):
    def make_broker(self, home, identity):
        tls = ["--tls-port", self.tls_port, "--tls-cert", identity]
        return Daemon(home, *tls, program=os.environ["DAEMON_PROGRAM"])

    def kill(self):
        self.broker.kill()

    def rabbitmqctl(self, command):
        {"stop_app": self.broker.stop, "start_app": self.broker.start}[command]()


class RabbitMQContainer(Container):
    def make_broker(self, home, identity):
        tls = home / "tls.conf"
        tls.write_text(
            f"listeners.ssl.1 = {HOST}:{self.tls_port}\n"
            f"ssl_options.certfile = {identity}\n"
            f"ssl_options.keyfile = {identity}\n"
        )
        os.environ["RABBITMQ_CONFIG_FILES"] = str(tls)
        return RabbitMQ(home, plugins=[])

    def kill(self):
        pid = self.broker.pid
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not psutil.pid_exists(pid), "RabbitMQ to end")

    def rabbitmqctl(self, command):
        self.broker.ctl(command)


ContainerInfo = {"leveret": LeveretContainer, "rabbitmq": RabbitMQContainer}[BROKER]
DockerHostInfo = object
DockerNotAvailableError = RuntimeError


def check_docker_available():
    pass


class DockerClient:
    """The calls that aio-pika's tests make."""

    def __init__(self, host_info=None):
        pass

    def run(self, image, ports, environment=None):
        return ContainerInfo()

    def start(self, container_id):
        containers[container_id].broker.start()

    def kill(self, container_id):
        containers[container_id].kill()

    def remove(self, container_id):
        del containers[container_id]

    def inspect(self, container_id):
        return containers[container_id]

    def _parse_ports(self, container):
        return container.ports

    def _request(self, method, path, body=None):
        """Docker's exec takes three requests. The first does the work, and raises if it fails."""
        if path.startswith("/containers/"):
            containers[path.split("/")[2]].rabbitmqctl(body["Cmd"][1])
        return {"Id": "done", "Running": False, "ExitCode": 0}


def refuse_strangers(event, arguments):
    """An audit hook: a suite reaches only its brokers and its own proxies."""
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", HOST, "::1"):
        raise socket.gaierror(f"{arguments[0]} is not this machine")
    if event == "socket.connect" and not is_ours(*arguments[1][:2]):
        raise ConnectionRefusedError(f"{arguments[1]} does not belong to this test run")


def is_ours(host, port):
    if host not in (HOST, "::1"):
        return False
    if any(port in (each.broker.port, each.tls_port) for each in containers.values()):
        return True
    sockets = psutil.Process().net_connections()
    return any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in sockets)


def prepare_py_amqp():
    """Start its broker, and make the certificates that its source distribution lacks."""
    container = ContainerInfo()
    os.environ["RABBITMQ_HOST"] = HOST
    os.environ["RABBITMQ_5672_TCP"] = str(container.broker.port)
    os.environ["RABBITMQ_5671_TCP"] = str(container.tls_port)
    folder = Path("t/certs")
    folder.mkdir(exist_ok=True)
    authority.cert_pem.write_to_path(folder / "ca_certificate.pem")
    client = authority.issue_cert("client").private_key_and_cert_chain_pem
    for part in ("key", "certificate"):
        client.write_to_path(folder / f"client_{part}.pem")
        (folder / f"client_{part}_broken.pem").write_text("broken")


def reason_in(table, item):
    return next((why for ids, why in table.items() if fnmatchcase(item.nodeid, ids)), None)


def pytest_load_initial_conftests():
    sys.modules["tests.docker_client"] = sys.modules[__name__]
    sys.addaudithook(refuse_strangers)


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := reason_in(EXCEPTIONS["left_out"], item):
            item.add_marker(pytest.mark.skip(reason=reason))
        elif reason_in(EXCEPTIONS["racy"], item):
            item.add_marker(pytest.mark.flaky(reruns=200))  # One wins about 1 race in 15.
        elif reason := reason_in(EXCEPTIONS["fails_on"][BROKER], item):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
    if any(item.get_closest_marker("env") for item in items):  # py-amqp's mark for a real broker.
        prepare_py_amqp()


def pytest_unconfigure():
    cleanup.close()
