"""Spring Boot's AMQP 1.0 starter and Qpid JMS, which share one run of the program in java/."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.java, pytest.mark.timeout(600)]  # Maven's first run downloads Spring.

PROJECT = Path(__file__).with_name("java")


@pytest.fixture(scope="module")
def printed_by(amqp_url):
    """Gives the lines of one client."""
    subprocess.run(["mvn", "--batch-mode", "--quiet", "package"], cwd=PROJECT, check=True)
    options = ["-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]
    output = subprocess.run(
        ["java", *options, "-jar", PROJECT / "target/clients.jar"],
        env=os.environ | {"AMQP_URL": amqp_url},
        stdout=subprocess.PIPE,
        encoding="utf-8",
        timeout=120,
        check=True,
    ).stdout
    lines = [line.partition(", ") for line in output.splitlines()]
    return lambda client: [rest for who, _, rest in lines if who == client]


def test_spring_declares_sends_listens_rejects_and_replies(printed_by):
    assert printed_by("spring") == [
        "accepted: true",
        "heard: teapot",
        "dead letter: piano",
        "reply: tea costs 3",
    ]


def test_jms_has_its_messages_recovery_and_replies_but_no_transactions(printed_by):
    assert printed_by("jms") == [
        "text: 两杯茶",
        "properties: 2, true",
        "headers: order, table-7, 7",
        "same id: true",
        "bytes: 3, intact, 1.5",
        "large: 5242880, intact, 1.5",
        "map: teapot, 1099511627776, north",
        "redelivered at first: false",
        "recovered: again, true",
        "reply: pong",
        "left: null",
        "transaction: refused [condition = amqp:not-implemented]",
    ]
