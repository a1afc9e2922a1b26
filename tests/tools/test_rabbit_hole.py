"""The test suite of rabbit-hole, the Go client under Terraform and the Kubernetes operators.

BROKER=rabbitmq runs it on RabbitMQ. rabbit_hole.toml lists what has to fail on each.
"""

import json
import os
import re
import shutil
import subprocess
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from support.management import Management
from support.ports import free_ports
from support.rabbitmq import RabbitMQ

pytestmark = [pytest.mark.tools, pytest.mark.timeout(1500)]

BROKER = os.environ.get("BROKER", "leveret")
FAILS = tomllib.loads(Path(__file__).with_name("rabbit_hole.toml").read_text())[BROKER]
# The suite waits only a second or two for a figure.
PROMPT_FIGURES = """
collect_statistics_interval = 100
management.sample_retention_policies.global.minute = 1
management.sample_retention_policies.basic.minute = 1
management.sample_retention_policies.detailed.10 = 1
"""


@pytest.fixture
def broker(make_daemon, tmp_path):
    if BROKER == "leveret":
        yield make_daemon(management=True).start()
    else:
        with RabbitMQ(tmp_path, conf=PROMPT_FIGURES) as node:
            yield node.start()


def furnish(api):
    """As the suite's bin/ci/before_build.sh does."""
    api.add_user("policymaker", "policymaker", "%2F")
    api.put("vhosts/rabbit%2Fhole")
    api.put("cluster-name", {"name": "rabbitmq@localhost"})


def readdressed(source, broker, nowhere):
    """The suite names the default ports, and hosts that are not ours."""
    ports = {"5672": broker.port, "15672": broker.management_port}
    source = re.sub(r"\b1?5672\b", lambda match: str(ports[match[0]]), source)
    source = re.sub(r"amqp://(127\.0\.0\.1|localhost)/", rf"amqp://\1:{broker.port}/", source)
    elsewhere = r"amqp://(?!127\.0\.0\.1:|localhost:|%s|\")[\w.-]+"
    return re.sub(elsewhere, f"amqp://127.0.0.1:{nowhere}", source)


def test_upstream_suite(tools, broker, tmp_path):
    furnish(Management(broker.management_port))
    suite, report, nowhere = tmp_path / "suite", tmp_path / "report.json", free_ports()
    shutil.copytree(tools / "rabbit-hole", suite)
    for file in suite.glob("*_test.go"):
        file.write_text(readdressed(file.read_text(), broker, nowhere))
    command = ["go", "test", "-vet=off", "-timeout=20m", "."]
    options = [f"-ginkgo.json-report={report}", "-ginkgo.seed=1", "-ginkgo.no-color"]
    subprocess.run(command + options, cwd=suite, check=False)

    specs = json.loads(report.read_text())[0]["SpecReports"]
    states = [
        (" ".join([*spec["ContainerHierarchyTexts"][1:], spec["LeafNodeText"]]), spec["State"])
        for spec in specs
        if spec["LeafNodeType"] == "It"
    ]
    print(BROKER, dict(Counter(state for _, state in states)))  # noqa: T201
    failed = {name for name, state in states if state not in ("passed", "skipped", "pending")}
    assert failed == FAILS.keys()
    assert len(states) > 170
