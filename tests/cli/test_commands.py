"""Each command, against the real daemon."""

import json
import re
import stat
from base64 import b64decode

import pika
import pytest
from wcwidth import wcswidth

from support.amqp_client import eventually


def names(items):
    return [item["name"] for item in items]


def bodies(leveret, queue):
    return [each["payload"] for each in leveret.json("browse", queue)["messages"]]


def fill(leveret, queue, *bodies):
    for body in bodies:
        leveret("publish", queue, body)


def test_status_shows_real_totals(leveret):
    leveret("queues", "add", "q")
    fill(leveret, "q", "1", "2")
    eventually(
        lambda: re.search(r"^Ready +2 messages$", leveret("status"), re.MULTILINE), "the totals"
    )
    text = leveret("status")
    for row in ("Alarms +none", "Queues +1", "Memory +[0-9,]+ MiB"):
        assert re.search(f"^{row}", text, re.MULTILINE)
    assert leveret.json("status")["overview"]["object_totals"]["queues"] == 1


def test_queues_are_added_purged_and_deleted(leveret):
    assert leveret("queues").startswith("No queues.")
    leveret("queues", "add", "a/b %", "--type", "quorum", "--arg", "x-max-length=5")
    [queue] = leveret.json("queues")
    assert (queue["name"], queue["type"], queue["durable"]) == ("a/b %", "quorum", True)
    assert queue["arguments"]["x-max-length"] == 5

    fill(leveret, "a/b %", "1")
    assert "add --yes" in leveret.refusal("queues", "purge", "a/b %")
    assert "add --yes" in leveret.refusal("queues", "delete", "a/b %")
    assert bodies(leveret, "a/b %") == ["1"]
    leveret("queues", "purge", "a/b %", "--yes")
    assert bodies(leveret, "a/b %") == []
    leveret("queues", "delete", "a/b %", "--yes")
    assert leveret.json("queues") == []


def test_tables_line_up_and_show_names_as_text(leveret, tmp_path):
    odd = ("前端任务", "plain", "e\u0301🐇", "\x1b[2J\n\x9b")  # Only an import keeps a line break.
    file = tmp_path / "queues.json"
    file.write_text(json.dumps({"queues": [{"vhost": "/", "name": name} for name in odd]}))
    leveret("definitions", "import", str(file))
    heading, *rows = leveret("queues").splitlines()
    assert len(rows) == 4
    assert {wcswidth(row[: row.index("classic")]) for row in rows} == {heading.index("TYPE")}
    assert any(r"\x1b[2J\n\x9b" in row for row in rows)
    assert "\x1b[2J\n\x9b" in names(leveret.json("queues"))


def test_a_route_is_built_explained_and_taken_down(leveret):
    leveret("exchanges", "add", "rest", "--type", "fanout")
    leveret("exchanges", "add", "news", "--type", "topic", "--arg", "alternate-exchange=rest")
    leveret("queues", "add", "sport")
    leveret("bindings", "add", "news", "sport", "sport.#")
    assert leveret("explain", "-e", "news", "sport.golf").splitlines() == [
        "news (topic)",
        "  match  'sport.#'  -> queue 'sport'",
        "Reaches 1 queue: sport",
    ]
    assert leveret("explain", "-e", "news", "art").splitlines() == [
        "news (topic)",
        "  no match  'sport.#'  -> queue 'sport'",
        "rest (fanout), as an alternate exchange",
        "  no bindings",
        "Reaches no queue.",
    ]
    assert "leveret explain" in leveret.refusal("publish", "-e", "news", "art", "body")
    assert re.search(r"/ +news +art", leveret("unroutable"))

    assert re.search(r"news +queue +sport +sport\.#", leveret("bindings"))
    assert "no such binding" in leveret.refusal("bindings", "delete", "news", "sport", "other")
    leveret("bindings", "delete", "news", "sport", "sport.#")
    assert leveret("bindings").startswith("No bindings.")
    leveret("exchanges", "delete", "news", "--yes")
    assert "news" not in leveret("exchanges")


def test_what_is_published_is_browsed_by_pages(leveret):
    leveret("queues", "add", "q")
    leveret("publish", "q", "--header", "n=5", "--property", "message_id=7", stdin=b"\xff\x00")
    fill(leveret, "q", "one\n\x1b]0;two", "last")
    first = leveret.json("browse", "q")["messages"][0]
    assert b64decode(first["payload"]) == b"\xff\x00"
    assert first["properties"] == {"delivery_mode": 2, "message_id": "7", "headers": {"n": 5}}
    lines = leveret("browse", "q", "--offset", 1, "--limit", 1).splitlines()
    assert lines[-4:-2] == ["  | one", r"  | \x1b]0;two"]
    assert lines[-1] == "1 of 3 messages. For more, add --offset 2."


def test_move_says_what_had_to_stay(leveret):
    leveret("queues", "add", "a")
    leveret("queues", "add", "b", "--arg", "x-max-length=2")
    fill(leveret, "a", "1", "2", "3")
    warning = (
        "Warning: Queue 'b' discards its oldest messages when it holds more than 2 messages.\n"
    )
    moved = "Moved 1 message from 'a' to 'b'.\n"
    assert leveret.run("move", "a", "b", "-n", 1) == (0, moved, warning)
    code, out, _ = leveret.run("move", "a", "b")
    assert (code, out.splitlines()[1]) == (1, "Left 1 message: the target is full.")
    assert (bodies(leveret, "a"), bodies(leveret, "b")) == (["3"], ["1", "2"])
    assert len(leveret("jobs").splitlines()) == 3

    leveret("queues", "add", "fleeting", "--transient")
    assert "a restart would lose" in leveret.refusal("move", "a", "fleeting")
    assert leveret.json("move", "a", "fleeting", "--allow-transient")["moved"] == 1
    assert "no queue 'nowhere'" in leveret.refusal("move", "b", "nowhere")


def test_dead_letters_are_read_and_replayed(leveret, daemon):
    leveret("queues", "add", "work")
    leveret("queues", "add", "dead")
    leveret(
        "policies", "set", "p", "^work$", "dead-letter-exchange=", "dead-letter-routing-key=dead"
    )
    fill(leveret, "work", "job")
    with pika.BlockingConnection(pika.URLParameters(daemon.url)) as connection:
        channel = connection.channel()
        channel.basic_reject(channel.basic_get("work")[0].delivery_tag, requeue=False)
    assert "died in 'work': rejected, count 1" in leveret("browse", "dead")
    assert leveret("replay", "dead") == "Replayed 1 message from 'dead'.\n"
    daemon.kill()
    daemon.start()
    assert [leveret.json("browse", name)["total"] for name in ("work", "dead")] == [1, 0]


def test_policies_are_set_and_deleted(leveret):
    leveret("policies", "set", "ttl", "^logs", "message-ttl=60000", "--apply-to", "queues")
    assert re.search(r"ttl +\^logs +queues +0 +message-ttl=60000", leveret("policies"))
    leveret("policies", "delete", "ttl")
    assert leveret.json("policies") == []


def test_a_team_gets_a_user_and_a_virtual_host(leveret):
    leveret("vhosts", "add", "团队", "--description", "theirs")
    leveret("users", "add", "app", stdin=b"first\n")
    assert "exists" in leveret.refusal("users", "add", "app", stdin=b"other\n")
    leveret("users", "passwd", "app", stdin="密码:2\n".encode())
    leveret("users", "tag", "app", "management")
    leveret("permissions", "set", "app", "^q", ".*", ".*", "--vhost", "团队")
    assert re.search(r"团队 +app +\^q", leveret("permissions"))
    assert re.search(r"app +management +yes", leveret("users"))
    assert re.search(r"团队 .* theirs", leveret("vhosts"))

    login = ("--user", "app", "--password", "密码:2", "--vhost", "团队")
    leveret("queues", *login, "add", "q")
    assert [queue["vhost"] for queue in leveret.json("queues", *login)] == ["团队"]
    assert "Memory" not in leveret("status", *login)
    assert "refused" in leveret.refusal("queues", "add", "other", *login)

    leveret("permissions", "delete", "app", "--vhost", "团队")
    leveret("users", "delete", "app", "--yes")
    leveret("vhosts", "delete", "团队", "--yes")
    assert (names(leveret.json("users")), names(leveret.json("vhosts"))) == (["guest"], ["/"])


def test_a_connection_is_listed_and_closed(leveret, daemon):
    parameters = pika.URLParameters(daemon.url)
    parameters.client_properties = {"connection_name": "worker-1"}
    connection = pika.BlockingConnection(parameters)
    assert re.search(r"guest .* worker-1", leveret("connections"))
    leveret("connections", "close", *names(leveret.json("connections")))
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        connection.sleep(10)


def test_definitions_go_out_and_come_back(leveret, tmp_path):
    file = tmp_path / "definitions.json"
    leveret("queues", "add", "前端")
    leveret("definitions", "export", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert json.loads(leveret("definitions", "export")) == json.loads(file.read_text())
    leveret("queues", "delete", "前端", "--yes")
    leveret("definitions", "import", file)
    assert names(leveret.json("queues")) == ["前端"]
    assert "is not JSON" in leveret.refusal("definitions", "import", "-", stdin=b"{")
