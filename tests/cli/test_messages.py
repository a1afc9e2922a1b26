"""Searching, and the commands for single messages, files of them, and dead letters."""

import pytest

from leveret.broker.cli import searching, transfers
from leveret.broker.cli.api import Api


@pytest.fixture
def channel(embedded, leveret, monkeypatch):
    monkeypatch.setattr(searching, "_SLICE_MS", 0)  # Each request scans one page.
    channel = embedded.connect().channel(confirm=True)
    for name in "qr":
        channel.queue(name=name, durable=True)
    return channel


def found(leveret, *options):
    return leveret.json("browse", "q", *options)["messages"]


def test_a_search_goes_on_to_the_end_or_to_its_limit(leveret, channel):
    channel.put("q", *map(str, range(700)), headers={"kind": "a=b"})
    channel.fetch("q")
    ending = leveret("browse", "q", "--contains", "699", "--header", "kind=a=b").splitlines()[-1]
    assert ending == "Found 1 in 700 messages."
    first = leveret.json("browse", "q", "--contains", "00", "-n", 4)
    rest = found(leveret, "--contains", "00", "--cursor", first["cursor"])
    assert [each["payload"] for each in first["messages"] + rest] == [f"{n}00" for n in range(1, 7)]
    assert "held by basic.get of user 'guest'" in leveret("browse", "q", "--state", "unacked")
    assert [each["messages"] for each in leveret.json("messages", "holders", "q")] == [1]


def test_an_interrupted_search_shows_what_it_found_and_how_to_go_on(leveret, channel, monkeypatch):
    channel.put("q", *map(str, range(700)))
    get = Api.get

    def interrupt(api, *path, **query):
        if "cursor" in query:
            raise KeyboardInterrupt
        return get(api, *path, **query)

    monkeypatch.setattr(Api, "get", interrupt)
    code, out, _ = leveret.run("browse", "q", "--contains", "00")
    assert code == 130
    assert out.splitlines()[-1].startswith(
        "Found 2 in 256 messages. To search the rest, add --cursor"
    )


def test_one_message_is_saved_moved_or_deleted(leveret, channel, tmp_path):
    channel.put("q", b"\xff" * 300_000, "moved", "deleted", "also moved", "kept")
    ids = [each["id"] for each in found(leveret)]
    leveret("messages", "body", "q", ids[0], tmp_path / "body")
    assert (tmp_path / "body").read_bytes() == b"\xff" * 300_000
    assert "add --yes" in leveret.refusal("messages", "delete", "q", ids[2])
    leveret("messages", "delete", "q", ids[0], ids[2], "--yes")
    assert "no message" in leveret.refusal("messages", "body", "q", ids[0], tmp_path / "body")
    assert [each.stat().st_size for each in tmp_path.glob("*body*")] == [300_000]
    assert "must not be empty" in leveret.refusal("move", "q", "r", "--contains", "")
    leveret("move", "q", "r", "--id", ids[3])
    leveret("move", "q", "r", "--contains", "moved")
    assert (channel.drain("q"), channel.drain("r")) == (["kept"], ["also moved", "moved"])


def test_an_import_that_stops_says_how_to_go_on(leveret, channel, tmp_path, monkeypatch):
    monkeypatch.setattr(transfers, "_PART_BYTES", 1000)
    bodies, file = [f"body {number}" for number in range(20)], tmp_path / "q.jsonl"
    channel.put("q", *bodies, "other")
    channel.queue({"x-max-length": 13}, name="small")
    said = leveret("messages", "export", "q", file, "--contains", "body")
    assert said.startswith("Exported 20 messages")
    refusal = leveret.refusal("messages", "import", "small", file)
    assert refusal.endswith("is full; imported 13; to go on, add --from-line 14\n")
    first = channel.drain("small")
    leveret("messages", "import", "small", "-", "--from-line", 14, stdin=file.read_bytes())
    assert first + channel.drain("small") == bodies


def test_a_row_of_the_dead_letter_summary_is_replayed(leveret, channel):
    to_q = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
    channel.put(channel.queue(to_q | {"x-max-length": 0}, name="full"), *map(str, range(300)))
    channel.put(channel.queue(to_q, name="work"), "again")
    channel.reject(channel.fetch("work"), requeue=False)
    channel.assert_count("q", 301)
    _, *rows = map(str.split, leveret("dead-letters", "q", "--period", "1000Y").splitlines())
    assert [(*row[:2], row[4]) for row in rows] == [
        ("full", "maxlen", "300"),
        ("work", "rejected", "1"),
    ]
    flags = ("--died-in", "--reason", "--since", "--until")
    leveret("replay", "q", *[word for pair in zip(flags, rows[1], strict=False) for word in pair])
    assert (channel.drain("work"), channel.count("q")) == (["again"], 300)
