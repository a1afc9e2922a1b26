"""HiveMQ's Java client, which refuses whatever the specification does not allow."""

import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.java, pytest.mark.timeout(600)]  # Maven's first run downloads it.

PROJECT = Path(__file__).with_name("hivemq")
EXPECTED = """\
present: false
present: true
orders/1 AT_LEAST_ONCE text/plain replies [(a, 1), (a, 2)]
orders/1 EXACTLY_ONCE text/plain replies [(a, 1), (a, 2)]
will: gone
3.1.1 retained: gone true
"""


def test_a_session_properties_a_will_and_both_versions(mqtt_address):
    command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies"]
    subprocess.run(command, cwd=PROJECT, check=True)
    command = ["java", "-cp", "target/dependency/*", "Tour.java", str(mqtt_address[1])]
    assert subprocess.check_output(command, cwd=PROJECT, text=True, timeout=120) == EXPECTED
