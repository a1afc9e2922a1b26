"""`leveret ping`, and the image's stand-ins for RabbitMQ's commands, which call it."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
import trustme

from support.amqp_client import TIMEOUT, eventually
from support.daemon import LEVERET

STAND_INS = Path(__file__).parents[2] / "docker/bin"


def run(command, port=0, **variables):
    path = os.pathsep.join([str(LEVERET.parent), str(STAND_INS), os.environ["PATH"]])
    env = {"PATH": path, "LEVERET_PORT": str(port), "LEVERET_IN_MEMORY": "true", **variables}
    # In the image these two are links to `leveret`.
    command = re.sub("^(rabbitmqctl|rabbitmq-diagnostics)", "leveret rabbitmqctl", command)
    return subprocess.run(
        command.split(), env=env, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )


@pytest.mark.parametrize(
    "command",
    [
        "rabbitmq-diagnostics -q ping",
        "rabbitmq-diagnostics -n rabbit@host check_port_connectivity",
        "rabbitmq-diagnostics check_local_alarms",
        "rabbitmqctl status",
        "rabbitmqctl wait /no/such.pid -t 1",
        "rabbitmqctl await_startup --timeout 1",
    ],
)
def test_checks_pass_only_while_the_broker_runs(daemon, command):
    assert run(command, daemon.port).returncode == 0
    daemon.stop()
    assert "WARNING" not in daemon.log
    failed = run(command, daemon.port)
    assert failed.returncode == 69
    assert f"no broker answers on localhost:{daemon.port}" in failed.stderr


def test_an_open_port_is_not_enough():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "timed out" in run("leveret ping --timeout 0.2", mute.getsockname()[1]).stderr


def test_an_alarm_fails_only_the_alarm_check(make_daemon):
    daemon = make_daemon("--disk-free-limit", "900000TB").start()
    eventually(lambda: "Disk alarm set" in daemon.log, "the alarm")
    assert run("rabbitmq-diagnostics ping", daemon.port).returncode == 0
    failed = run("rabbitmq-diagnostics check_local_alarms", daemon.port)
    assert failed.returncode == 69
    assert "low on disk" in failed.stderr


def test_ping_finds_a_broker_that_speaks_only_tls(make_daemon, tmp_path):
    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    daemon = make_daemon("--tls-cert", pem, "--tls-port", 0).start()
    port = daemon.log.partition("TLS (SSL) listener on 127.0.0.1:")[2].split()[0]
    tls = {"LEVERET_PLAIN": "false", "LEVERET_TLS_CERT": str(pem), "LEVERET_TLS_PORT": port}
    assert run("leveret ping --alarms", **tls).returncode == 0


@pytest.mark.parametrize(
    "command",
    [
        "rabbitmqctl join_cluster ping",
        "rabbitmq-plugins enable rabbitmq_management rabbitmq_stream",
        "rabbitmq-plugins disable rabbitmq_management",
    ],
)
def test_what_is_unsupported_says_so(command):
    refused = run(command)
    assert refused.returncode == 64
    assert "this is Leveret, which" in refused.stderr
