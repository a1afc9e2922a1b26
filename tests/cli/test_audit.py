"""`leveret audit`, and the ways in that only the data folder's owner has."""

from support.management import Management


def test_entries_are_listed_and_filtered(leveret):
    assert leveret("audit") == "No entries.\n"
    for name in ("orders", "red\x1b[31m"):
        leveret("queues", "add", name)
    leveret("publish", "orders", "hello")
    leveret("queues", "purge", "orders", "--yes")
    heading, purge, creation = leveret("audit", "orders").splitlines()
    assert " ".join(heading.split()) == "TIME USER VIA ADDRESS ACTION VHOST OBJECT DETAILS"
    assert " ".join(purge.split()[2:]) == "guest http 127.0.0.1 queue.purged / orders messages=1"
    assert "queue.created" in creation
    assert "\x1b" not in leveret("audit")
    assert [each["id"] for each in leveret.json("audit", "--limit", 2)] == [3, 2]
    assert leveret.json("audit", "--by", "nobody") == []
    assert "category must be" in leveret.refusal("audit", "--category", "all")


def test_a_shortened_log_is_warned_of(shell, make_daemon):
    daemon = make_daemon("--audit-log-size", "1MiB", management=True).start()
    queues = [{"name": f"q{number}"} for number in range(700)]
    Management(daemon.management_port).post("definitions/%2F", {"queues": queues})
    code, _, warning = shell.run("audit", "--url", daemon.management_url)
    assert (code, "the log of topology goes back only to" in warning) == (0, True)


def test_the_owner_is_audited_over_the_socket_and_offline(daemon, leveret, rabbitmqctl):
    rabbitmqctl("add_vhost", "v")
    daemon.stop()
    leveret("data", "set-password", "guest", "--data-dir", daemon.data_dir, stdin=b"hunter2\n")
    daemon.start()
    entries = leveret.json("audit", "--local")
    assert [(each["action"], each["user"], each["via"]) for each in entries] == [
        ("user.password.changed", "rmq-cli", "offline"),
        ("vhost.created", "rmq-cli", "control"),
    ]
