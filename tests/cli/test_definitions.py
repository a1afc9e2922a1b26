import json

from leveret.broker.cli.api import Api

SHOVEL = {"src-uri": "amqp://", "src-queue": "new", "dest-uri": "amqp://", "dest-queue": "kept"}
DOCUMENT = {
    "queues": [{"vhost": "/", "name": name, "auto_delete": True} for name in ("kept", "new")],
    "parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": SHOVEL}],
}
FILE = json.dumps(DOCUMENT).encode()


def test_a_dry_run_says_what_the_import_then_does(leveret):
    leveret("queues", "add", "kept")
    *foretold, summary = leveret("definitions", "import", "--dry-run", "-", stdin=FILE).splitlines()
    assert [line.split()[:4] for line in foretold[1:]] == [
        ["add", "queue", "/", "new"],
        ["add", "shovel", "/", "s"],
        ["skip", "queue", "/", "kept"],
        ["start", "shovel", "/", "s"],
    ]
    assert "with the rights of user 'guest'" in foretold[-1]
    assert summary.startswith("Dry run, so nothing was imported.")
    assert ([each["name"] for each in leveret.json("queues")], leveret.json("shovels")) == (
        ["kept"],
        [],
    )
    *done, summary = leveret("definitions", "import", "-", stdin=FILE).splitlines()
    assert (done, summary) == (foretold, "2 added, 0 changed, 1 skipped, 0 unchanged.")


def test_a_whole_brokers_file_is_refused_for_one_virtual_host(leveret):
    export = leveret("definitions", "export").encode()
    refusal = leveret.refusal("definitions", "import", "--vhost", "/", "-", stdin=export)
    assert "a whole broker's file" in refusal


def test_an_export_says_that_it_holds_secrets_or_leaves_them_out(leveret, tmp_path):
    file = tmp_path / "definitions.json"
    leveret("federation", "set", "up", "uri=amqp://u:s3cr3t@/")
    assert "It holds secrets" in leveret("definitions", "export", file)
    assert "s3cr3t" in file.read_text()
    assert "It holds secrets" not in leveret("definitions", "export", "--no-secrets", file)
    assert not any(word in file.read_text() for word in ("s3cr3t", "password_hash"))


def test_nothing_is_written_if_the_broker_cannot_leave_secrets_out(leveret, monkeypatch, tmp_path):
    monkeypatch.setattr(Api, "listing", lambda *_, **__: {"rabbit_version": "4.2.5", "users": []})
    refusal = leveret.refusal("definitions", "export", "--no-secrets", tmp_path / "file")
    assert "cannot leave secrets out" in refusal
    assert not (tmp_path / "file").exists()
