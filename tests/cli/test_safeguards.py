"""The commands say what they destroy, warn of risks, and replace nothing unasked."""

import re

from support.backlog import delaying_exchange, mixed_queue


def test_what_is_destroyed_is_counted_before_and_after(leveret, embedded):
    channel = embedded.connect().channel(confirm=True)
    mixed_queue(channel)
    assert re.search(r"UNACKED +RETRYING +DEAD LETTERS.*\n.* 1 +2 +3 +4 ", leveret("queues"))
    assert "which destroys 10 messages" in leveret.refusal("queues", "delete", "q")
    assert leveret("queues", "purge", "q", "--yes") == (
        "Purged queue 'q'. Destroyed 8 messages "
        "(1 ready, 3 waiting for a retry, 4 waiting to be dead-lettered).\n"
    )
    assert leveret.json("queues", "delete", "q", "--yes")["counts"] == {"unacknowledged": 2}
    for name in ("x", "y"):
        delaying_exchange(channel, name, 5)
    assert "Destroyed 5 messages (5 delayed)." in leveret("exchanges", "delete", "x", "--yes")
    assert "5 messages (5 delayed), 1 exchange" in leveret("vhosts", "delete", "/", "--yes")


def test_a_script_is_warned_and_carries_on(leveret, embedded):
    def warning(*words):
        code, _, err = leveret.run(*words)
        assert code == 0
        assert err.startswith("Warning: ")
        return err

    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="a"), "m")
    channel.queue({"x-message-ttl": 60_000}, name="\x1b[2Jb")
    assert r"'\x1b[2Jb' discards each message" in warning("move", "a", "\x1b[2Jb")
    assert channel.count("a") == 0

    assert "'x' does not exist" in warning("policies", "set", "p", "^a$", "dead-letter-exchange=x")
    assert "'x' does not" in warning("queues", "add", "c", "--arg", "x-dead-letter-exchange=x")
    assert "'x' does not" in warning("exchanges", "add", "e", "--arg", "alternate-exchange=x")
    channel.exchange(name="x", auto_delete=True)
    for name in ("dead", "also"):
        channel.bind(channel.queue(name=name), "x")
    assert "from queues 'a' and 'c'" in warning("queues", "delete", "dead", "--yes")
    assert "auto-delete exchange 'x'" in warning("bindings", "delete", "x", "also")
    assert not channel.connection.exists("exchange", "x")
    assert "takes the dead-letter exchange from queue 'a'" in warning("policies", "delete", "p")


def test_a_publish_says_who_took_it(leveret):
    leveret("queues", "add", "once", "--arg", "x-message-deduplication=true")
    leveret(
        "queues", "add", "full", "--arg", "x-max-length=0", "--arg", "x-overflow=reject-publish"
    )
    publish = ("publish", "once", "m", "--property", "message_id=1")
    assert leveret(*publish) == "Published to queue 'once'.\n"
    assert leveret(*publish) == "Dropped as a repeat by queue 'once'.\n"
    for name in ("once", "full"):
        leveret("bindings", "add", "amq.fanout", name)
    code, out, _ = leveret.run("publish", "-e", "amq.fanout", "", "m")
    assert (code, out) == (1, "Published to queue 'once'. Refused by full queue 'full'.\n")
    assert "Unable to publish message. Refused" in leveret.refusal("publish", "full", "m")


def test_adding_replaces_nothing_and_setting_says_when_it_does(leveret):
    leveret("vhosts", "add", "v", "--description", "first")
    assert "exists already" in leveret("vhosts", "add", "v", "--description", "first")
    assert "exists" in leveret.refusal("vhosts", "add", "v", "--description", "second")
    leveret("vhosts", "change", "v", "--default-queue-type", "quorum")
    vhost = leveret.json("vhosts")[1]
    assert (vhost["description"], vhost["default_queue_type"]) == ("first", "quorum")
    assert "does not exist" in leveret.refusal("vhosts", "change", "typo")
    assert "does not exist" in leveret.refusal("users", "passwd", "typo", stdin=b"secret")
    assert "does not exist" in leveret.refusal("users", "tag", "typo", "management")

    leveret("users", "add", "app", stdin=b"secret")
    for words in [
        ("policies", "set", "p", "a", "expires=9"),
        ("permissions", "set", "app", *"abc"),
    ]:
        assert [leveret(*words).split()[0] for _ in range(2)] == ["Added", "Replaced"]


def test_protected_things_and_the_last_administrator_stay(leveret):
    assert "no administrator" in leveret.refusal("users", "tag", "guest")
    assert "no administrator" in leveret.refusal("users", "delete", "guest", "--yes")
    leveret("users", "add", "app", "--tag", "protected", stdin=b"secret")
    assert "Protected users" in leveret.refusal("users", "delete", "app", "--yes")


def test_a_virtual_host_is_protected_and_unprotected(leveret):
    leveret("vhosts", "protect", "/")
    assert re.search(r"PROTECTED.*\n/ .* yes", leveret("vhosts"))
    assert "protected from deletion" in leveret.refusal("vhosts", "delete", "/", "--yes")
    leveret("vhosts", "unprotect", "/")
    leveret("vhosts", "delete", "/", "--yes")
    assert leveret.json("vhosts") == []
