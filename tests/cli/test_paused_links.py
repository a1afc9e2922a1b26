"""A restored broker leaves the original's sources alone until it is told otherwise."""

import json

import pytest

from support.amqp_client import eventually
from support.embedded import Embedded
from support.management import Management

KEPT = ["federation: amq.topic -> here", "in"]


@pytest.fixture
def source():
    with Embedded(management=True) as broker:
        yield broker


@pytest.fixture
def folder(shell, source, tmp_path):
    """Restored from a broker, now gone, that had a shovel and an upstream to `source`."""
    with Embedded(management=True) as original:
        aim = "--url", original.management_url
        shell("federation", "name", "here", *aim)
        shell(
            "shovels", "set", "s", f"src-uri={source.url}", "src-queue=in", "dest-queue=out", *aim
        )
        shell("federation", "set", "up", f"uri={source.url}", *aim)
        shell("policies", "set", "p", "^(amq.topic|jobs)$", "federation-upstream=up", *aim)
        eventually(lambda: queues(source) == KEPT, "the links")
        eventually(lambda: "running" in shell("shovels", *aim), "the shovel")
        shell("backup", tmp_path / "full", *aim)
    source.connect().channel(confirm=True).put("in", "m")
    report = shell("data", "restore", tmp_path / "full", "--data-dir", tmp_path / "data")
    assert "paused: federation-upstream 'up' in vhost '/'\npaused: shovel 's'" in report
    return tmp_path / "data"


@pytest.fixture
def start(shell, folder, monkeypatch):
    def start(**settings):
        broker = Embedded(data_dir=folder, management=True, **settings)
        broker.start()
        started.append(broker)
        monkeypatch.setenv("LEVERET_URL", broker.management_url)
        return broker

    started = []
    yield start
    for broker in started:
        broker.__exit__(None, None, None)


def queues(broker):
    return [each["name"] for each in Management(broker.management_port).get("queues")]


def states(shell):
    links = shell.json("shovels") + shell.json("federation")
    return [link.get("state") or link["status"] for link in links]


def test_links_stay_paused_until_each_is_resumed(shell, source, start):
    broker = start()
    broker.connect().channel().queue(name="jobs", durable=True)
    assert states(shell) == ["paused"] * 3
    assert "is paused since a restore" in shell.refusal("shovels", "restart", "s")
    shell("shovels", "set", "new", "src-queue=a", "dest-queue=b")
    eventually(lambda: states(shell)[0] == "running", "a link that is defined afterwards")
    shell("shovels", "delete", "new")
    assert Management(source.management_port).get("connections?columns=name")[1:] == []

    broker.restart()
    assert [link["name"] for link in shell.json("links")] == ["up", "s"]
    assert "no link 'x' is paused" in shell.refusal("links", "resume", "s", "x")
    assert shell("links", "resume", "s") == "Resumed 1 link.\n"
    assert broker.wait_for("out")[0].body == b"m"

    broker.restart()
    eventually(lambda: states(shell) == ["running", "paused", "paused"], "the shovel alone")
    assert "add --yes" in shell.refusal("links", "resume")
    Management(broker.management_port).delete("paused-links")
    eventually(lambda: states(shell) == ["running"] * 3, "every link")
    broker.restart()
    assert shell("links") == "No links are paused.\n"
    entries = shell.json("audit", "--action", "link")
    assert [(each["action"], each["object"]) for each in entries] == [
        ("link.resumed", name) for name in ("up", "s")
    ]


def test_the_links_of_a_definitions_file_are_paused_too(shell, source, start, tmp_path):
    value = {"src-uri": source.url, "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}
    shovel = {"vhost": "/", "component": "shovel", "name": "newer", "value": value}
    (tmp_path / "definitions.json").write_text(json.dumps({"parameters": [shovel]}))
    start(definitions=tmp_path / "definitions.json")
    assert states(shell) == ["paused"] * 3


@pytest.mark.parametrize("edit", ["uri", "policy", "definitions file"])
def test_a_link_that_is_pointed_elsewhere_leaves_the_originals_queue(
    shell, source, start, tmp_path, edit
):
    source.connect().channel(confirm=True).put(KEPT[0], "m")
    here = {"uri": "amqp://", "exchange": "amq.fanout"}
    name = "up" if edit == "uri" else "other"
    upstream = {"vhost": "/", "component": "federation-upstream", "name": name, "value": here}
    policy = {"vhost": "/", "name": "p", "pattern": "^amq.topic$"}
    policy["definition"] = {"federation-upstream": name}
    at_the_start = {"parameters": [upstream], "policies": [policy] * (edit == "definitions file")}
    (tmp_path / "definitions.json").write_text(json.dumps(at_the_start))
    broker = start(definitions=tmp_path / "definitions.json")
    Management(broker.management_port).put("policies/%2F/p", policy)
    shell("links", "resume", name)
    eventually(lambda: states(shell) == ["paused", "running"], "the link")
    assert queues(source) == KEPT
    assert source.connect().channel().count(KEPT[0]) == 1


def test_a_resumed_link_takes_what_has_waited_in_its_queue(shell, source, start):
    source.connect().channel(confirm=True).put(KEPT[0], "m")
    start()
    shell("links", "resume", "up")
    source.connect().channel().assert_count(KEPT[0], 0)
    assert queues(source) == KEPT


@pytest.mark.parametrize("ending", ["deleted", "replaced"])
def test_a_paused_link_that_ends_leaves_the_originals_queue(shell, source, start, ending):
    broker = start()
    source.connect().channel(confirm=True).publish("amq.topic", "", "m")
    if ending == "replaced":
        shell("federation", "set", "other", "uri=amqp://", "exchange=amq.fanout")
        shell("policies", "set", "p", "^amq.topic$", "federation-upstream=other")
        eventually(lambda: states(shell) == ["paused", "running"], "the other link")
    assert shell("federation", "delete", "up") == "Deleted upstream 'up'.\n"
    broker.restart()  # It waits for whatever the links were doing.
    assert queues(source) == KEPT
    assert [link["name"] for link in shell.json("links")] == ["s"]
