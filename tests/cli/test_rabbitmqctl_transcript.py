"""One session of rabbitmqctl, which must read the same on Leveret and on RabbitMQ."""

import json
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pika
import pytest

from support.rabbitmq import RabbitMQ

TRANSCRIPT = Path(__file__).with_name("rabbitmqctl.txt")
NODE_NAME = re.compile(r"(leveret|ref\d+)@[\w.-]+")


def steps():
    """Each is a command, the lines that it prints, and its exit status."""
    text = re.sub(r"(?m)^# .*\n", "", TRANSCRIPT.read_text("utf-8"))
    for step in re.split(r"(?m)^\$ ", text)[1:]:
        command, *lines = step.replace("→", "\t").rstrip("\n").split("\n")
        code = int(lines.pop()[6:-1]) if lines and lines[-1].startswith("[exit ") else 0
        yield command, lines, code


def normal(lines):
    """RabbitMQ's rows come in no set order, and so do the keys of its JSON."""

    def parsed(line):
        with suppress(ValueError):
            return json.dumps(json.loads(line.removeprefix(",")), sort_keys=True)
        return line

    return sorted(parsed(NODE_NAME.sub("NODE", line)) for line in lines)


def use(url):
    """A client with something for every list."""
    connection = pika.BlockingConnection(pika.URLParameters(f"{url}?heartbeat=0"))
    channel = connection.channel()
    channel.confirm_delivery()
    arguments = {"x-max-length": 10, "x-dead-letter-exchange": "é x"}
    channel.queue_declare("q1", durable=True, arguments=arguments)
    channel.queue_declare("q2", durable=True)
    channel.queue_declare("mine", exclusive=True)
    channel.exchange_declare("h", "headers", arguments={"alternate-exchange": "ae"})
    match = {"x-match": "all", "n": 1, "b": True, "t": {"a": None}, "s": 'a"b\\c\n'}
    channel.queue_bind("q1", "h", "k", match)
    for queue in ("q1", "q2") * 3:
        channel.basic_publish("", queue, "hello")
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("q1", print, consumer_tag="tag", arguments={"x-priority": 2})
    return connection


def differences(run, url):
    found, client = [], use(url)
    for command, lines, code in steps():
        actual_code, out = run(*shlex.split(command))
        if (actual_code, normal(out.splitlines())) != (code, normal(lines)):
            found.append(f"$ {command}\n{out}[exit {actual_code}]")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="bye"):
        client.channel()
    return "\n".join(found)


def test_on_leveret(rabbitmqctl, daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(list(steps())) > 100
    assert differences(lambda *words: rabbitmqctl.run(*words)[:2], daemon.url) == ""


@pytest.mark.rabbitmq
@pytest.mark.timeout(1200)
def test_on_rabbitmq(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # With this each run takes half the time.
    monkeypatch.setenv("RABBITMQ_CTL_ERL_ARGS", "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none")

    def run(*words):
        try:
            return 0, node.ctl(*words)
        except subprocess.CalledProcessError as error:
            return error.returncode, error.output

    with RabbitMQ(tmp_path, ["rabbitmq_management", "rabbitmq_federation"]).start() as node:
        assert differences(run, node.url) == ""
