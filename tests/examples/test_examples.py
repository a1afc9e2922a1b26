"""The programs in docs/examples print the same through every client library."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
JAVA = [pytest.mark.java, pytest.mark.timeout(600)]  # Maven's first run downloads its plugins.


def output_of(command, url):
    env = {**os.environ, "AMQP_URL": url, "PYTHONUTF8": "1"}
    finished = subprocess.run(
        command, env=env, stdout=subprocess.PIPE, encoding="utf-8", timeout=60, check=True
    )
    return finished.stdout.splitlines()


@pytest.fixture(scope="session")
def python():
    return lambda program: [sys.executable, EXAMPLES / "python" / f"{program}.py"]


@pytest.fixture(scope="session")
def java():
    project = EXAMPLES / "java"
    build = ["mvn", "--batch-mode", "--quiet", "compile", "dependency:copy-dependencies"]
    subprocess.run(build, cwd=project, check=True)
    classpath = os.pathsep.join(f"{project}/target/{part}" for part in ("classes", "dependency/*"))
    utf8 = ["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]
    return lambda program: ["java", *utf8, "-cp", classpath, program.title().replace("_", "")]


@pytest.fixture(params=["python", pytest.param("java", marks=JAVA)])
def command(request):
    """Gives the command line that runs a program, in each language."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def leyou_url(make_daemon):
    if url := os.environ.get("AMQP_URL"):
        return url
    daemon = make_daemon(
        "--default-user", "leyou", "--default-pass", "leyou", "--default-vhost", "/leyou"
    )
    return daemon.start().url_for("leyou", "leyou", "/leyou")


def test_news(command, leyou_url):
    assert output_of(command("news"), leyou_url) == [
        "news.sport: [体育] 女排夺冠",
        "news.business: [财经] 股市收涨",
        "news.business: [科技] 新卫星升空",
        "returned 312 NO_ROUTE: [天气] 明天有雨",
    ]


def test_teams(command, amqp_url):
    assert output_of(command("teams"), amqp_url) == [
        "前端: 页面改版, 接口联调, 下班",
        "后端: 接口联调, 下班",
        "产品: 下班",
    ]


def test_reliable(command, amqp_url):
    assert output_of(command("reliable"), amqp_url) == [
        "confirmed: single 1",
        "confirmed: single 2",
        "confirmed as a batch: batch 1, batch 2",
        "confirmed as a batch: batch 3, batch 4",
        "confirmed by listener: listener 1, listener 2, listener 3",
        "ack: single 1, with 9 held back",
        "reject and requeue: single 2",
        "reject and discard: single 2 (redelivered)",
        "nack and requeue up to: batch 3",
        "left: batch 1 (redelivered)",
        "left: batch 2 (redelivered)",
        "left: batch 3 (redelivered)",
        "left: batch 4",
        "left: listener 1",
        "left: listener 2",
        "left: listener 3",
        "left: committed",
    ]


def test_orders_by_amqp10(command, amqp_url):
    assert output_of(command("orders_by_amqp10"), amqp_url) == [
        "accepted: teapot",
        "accepted: cups",
        "received: teapot",
        "received: cups",
        "left: 0",
    ]


def test_rpc_with_aio_pika(python, amqp_url):
    assert output_of(python("rpc"), amqp_url) == [
        "2 squared is 4",
        "3 squared is 9",
        "12 squared is 144",
    ]
