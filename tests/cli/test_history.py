import subprocess

from support.daemon import LEVERET
from support.embedded import Embedded
from support.management import Management

KEEP = {"x-history-age": "1h"}


def test_history_and_rewind(embedded, leveret):
    assert "history is off" in leveret("history")
    channel = embedded.connect().channel(confirm=True)
    channel.queue(KEEP, name="q", durable=True)
    for number in range(3):
        channel.put("q", str(number), message_id=f"m{number}\x1b", headers={"odd": number % 2})
    channel.call("queue.purge", queue="q")

    heading, *rows = leveret("history", "--message-id", "m1\x1b").splitlines()
    assert heading.split() == ["TIME", "QUEUE", "EVENT", "MESSAGE", "USER", "CONNECTION"]
    assert [row.split()[2:6] for row in rows] == [
        ["q", event, r"m1\x1b", "guest"] for event in ("enqueued", "purged")
    ]
    first = leveret.json("history", "-q", "q", "--since", "1h", "-n", 4)
    rest = leveret.json("history", "--cursor", first["cursor"])
    assert [len(each["events"]) for each in (first, rest)] == [4, 2]
    assert "must not be empty" in leveret.refusal("rewind", "q", "--since", "1h", "--contains", "")
    done = leveret("rewind", "q", "--since", "1h", "--header", "odd=0")
    assert done == "Copied 2 messages from the history of 'q' to 'q'.\n"
    assert channel.drain("q") == ["0", "2"]


def test_a_backup_has_the_history(embedded, leveret, tmp_path):
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(KEEP, name="q", durable=True), "a", "b", delivery_mode=2)
    channel.call("queue.purge", queue="q")
    leveret("backup", tmp_path / "file")
    leveret("data", "restore", tmp_path / "file", "--data-dir", tmp_path / "data")
    with Embedded(data_dir=tmp_path / "data") as restored:
        assert (len(restored.history("q")), restored.rewind("q")) == (4, 2)
        assert [each.body for each in restored.messages("q")] == [b"a", b"b"]


def test_a_gap_is_a_warning(embedded, leveret):
    embedded.connect().channel().queue(name="q")
    assert "Warning: Events of queue 'q' before " in leveret.run("history", "-q", "q").err


def test_rabbitmqctl_turns_the_firehose_on_and_off(daemon, rabbitmqctl):
    api = Management(daemon.management_port)
    assert rabbitmqctl("trace_on") == (
        'Starting tracing for vhost "/" ...\nTrace enabled for vhost /\n'
    )
    assert api.get("vhosts/%2F")["tracing"]
    assert rabbitmqctl("trace_off", "-p", "/") == (
        'Stopping tracing for vhost "/" ...\nTrace disabled for vhost /\n'
    )
    assert not api.get("vhosts/%2F")["tracing"]


def test_a_repair_keeps_what_it_can_of_a_history_and_shows_a_gap(daemon, spill, leveret):
    def data(command):
        words = [LEVERET, "data", command, "--data-dir", daemon.data_dir]
        return subprocess.run(words, capture_output=True, text=True, check=False).stdout

    channel = daemon.connect().channel(confirm=True)
    for queue in ("kept", "victim"):
        channel.queue(KEEP, name=queue, durable=True)
        channel.put(queue, f"body of {queue}", message_id=queue, delivery_mode=2)
        channel.call("queue.purge", queue=queue)
    spill(daemon)
    assert daemon.stop() == 0
    assert "The folder holds 0 messages." in data("check")
    for pack in daemon.data_dir.glob("*.pack"):
        pack.write_bytes(pack.read_bytes().replace(b"body of victim", b"BODY OF VICTIM"))
    report = data("repair")
    assert "lost: part of the history of queue 'victim'" in report
    assert "recovered" not in report

    daemon.start()
    found = leveret.run("history", "--message-id", "victim")
    assert ("purged" in found.out, "the data folder was repaired" in found.err) == (True, True)
    assert leveret("rewind", "kept", "--since", "1h").startswith("Copied 1 message")
    lost = leveret.run("rewind", "victim", "--since", "1h")
    assert (lost.code, "its body is no longer kept" in lost.out) == (1, True)
