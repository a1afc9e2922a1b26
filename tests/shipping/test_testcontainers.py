"""Testcontainers' modules for RabbitMQ, given our image."""

import subprocess
import sys
from pathlib import Path

import pytest
import trustme

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]

HERE = Path(__file__).parent


def lines_of(command, env):
    return subprocess.check_output(command, env=env, text=True, timeout=300).splitlines()


def test_python(image, docker_env):
    command = [sys.executable, HERE / "with_testcontainers.py", image]
    assert lines_of(command, docker_env) == ["hello", "q\t1"] * 2


def test_java(image, docker_env, tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    (tmp_path / "rabbitmq.conf").write_text("channel_max = 77\n")
    build = ["mvn", "--batch-mode", "--quiet", "compile", "dependency:copy-dependencies"]
    subprocess.run(build, cwd=HERE / "java", check=True)
    classpath = f"{HERE}/java/target/classes:{HERE}/java/target/dependency/*"
    command = ["java", f"-Duser.home={tmp_path}", "-cp", classpath, "WithTestcontainers"]
    assert lines_of([*command, image, tmp_path], docker_env) == [
        *("channel_max 77", "hello", "q\t0"),
        *("hello", "q\tttl", '{"max-queues":5}'),
    ]
