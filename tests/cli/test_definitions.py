import json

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
