"""An operator's commands, on messages of AMQP 1.0."""

import json

import pytest

from support.amqp10 import DELICATE, DURABLE, bare, dial
from support.embedded import Embedded


@pytest.fixture
def client(embedded, leveret):
    with dial(embedded.port) as client:
        client.declare("r")
        client.put(client.declare("q", history_age="1h"), DURABLE + DELICATE)
        yield client


def held(client, queue):
    return [each.bare for each in client.take_all(f"/queues/{queue}")]


def test_a_search_finds_and_describes_them(leveret, client):
    client.put("/queues/q", bare("a téxt", subject="news"))
    [first], [second] = (
        leveret.json("browse", "q", *wanted)["messages"]
        for wanted in (["--message-id", "7", "--header", "n=1"], ["--contains", "téxt"])
    )
    assert (first["payload"], first["amqp10"]["properties"]["group-sequence"]) == ("onetwo", "3")
    assert second["amqp10"] == {"properties": {"subject": "news"}, "text": "a téxt"}


def test_a_move_and_a_rewind_leave_the_bare_message_as_it_is(leveret, client):
    leveret("move", "q", "r")
    leveret("rewind", "q", "--since", "1h")
    assert held(client, "q") == held(client, "r") == [DELICATE]


def test_so_does_a_backup(leveret, client, tmp_path):
    leveret("backup", tmp_path / "backup")
    leveret("data", "restore", tmp_path / "backup", "--data-dir", tmp_path / "data")
    with Embedded(data_dir=tmp_path / "data") as restored, dial(restored.port) as reader:
        assert held(reader, "q") == [DELICATE]


def test_so_does_an_export_whose_edits_are_not_ignored(leveret, client, tmp_path):
    leveret("messages", "export", "q", file := tmp_path / "q.jsonl")
    leveret("messages", "import", "r", file)
    assert held(client, "r") == [DELICATE]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"payload": "edited!"}))
    assert "remove that" in leveret.refusal("messages", "import", "r", file)
