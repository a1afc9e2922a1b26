"""Queue rules that span a real kill. tests/engine has them across clean stops and crashes."""

import time

import pytest

from support.amqp_client import eventually, texts

QUORUM = {"x-queue-type": "quorum"}
AT_LEAST_ONCE = QUORUM | {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
PERSISTENT = {"delivery_mode": 2}


def channel(daemon):
    return daemon.connect().channel(confirm=True)


def dead_letters_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def restart(daemon, stop="kill", not_before=0.0):
    getattr(daemon, stop)()
    eventually(lambda: time.time() > not_before, "the deadlines to pass")
    return channel(daemon.start())


def test_messages_expire_after_a_kill_and_their_queue_does_not(daemon):
    ch = channel(daemon)
    dead = ch.queue(durable=True)
    idle = ch.queue(dead_letters_to(dead) | {"x-expires": 2000}, durable=True)
    ch.put(idle, "expires", expiration="800", **PERSISTENT)
    ch.put(idle, "stays", **PERSISTENT)
    ch = restart(daemon, not_before=time.time() + 2.3)
    assert (ch.drain(idle), ch.drain(dead)) == (["stays"], ["expires"])


@pytest.mark.parametrize("multiple", [False, True])
def test_rejected_messages_outlast_their_queue_and_a_kill(make_daemon, multiple):
    daemon, count = make_daemon("--memory-limit", "16MiB").start(), 200
    ch = channel(daemon)
    dead = ch.queue(durable=True)
    queue = ch.queue(dead_letters_to(dead), durable=True)
    ch.put(queue, *[bytes(65536)] * count, **PERSISTENT)
    held = [ch.get(queue) for _ in range(count)]
    for message in held[-1:] if multiple else held:
        ch.nack(message, requeue=False, multiple=multiple)
    ch.call("queue.delete", queue=queue)
    restart(daemon).assert_count(dead, count)


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_delivery_count_and_priorities_survive_a_restart(daemon, stop):
    ch = channel(daemon)
    dead = ch.queue(durable=True)
    queue = ch.queue(QUORUM | dead_letters_to(dead) | {"x-delivery-limit": 2}, durable=True)
    ch.put(queue, "poison", priority=31)
    for _ in range(2):
        ch.reject(ch.get(queue), requeue=True)
    for priority in (0, 3, 5, 200):
        ch.put(queue, str(priority), priority=priority)
    ch.put(queue, "none")
    assert ch.get(queue).text == "poison"  # A delivery that the stop cuts short is not counted.
    ch = restart(daemon, stop)
    poison = ch.get(queue)
    assert (poison.text, poison.headers["x-delivery-count"]) == ("poison", 2)
    ch.reject(poison, requeue=True)
    assert ch.fetch(dead).headers["x-last-death-reason"] == "delivery_limit"
    assert ch.drain(queue) == ["200", "5", "none", "3", "0"]


def test_at_least_once_waits_for_a_missing_and_then_a_full_target(daemon):
    ch = channel(daemon)
    queue = ch.queue(AT_LEAST_ONCE | dead_letters_to("late") | {"x-message-ttl": 0}, durable=True)
    ch.put(queue, *"ab")
    ch.assert_count(queue, 0)
    ch = restart(daemon)
    ch.queue({"x-max-length": 1, "x-overflow": "reject-publish"}, name="late")
    letters = ch.take("late", 1) + ch.take("late", 1)
    assert texts(letters) == ["a", "b"]
    assert [letter.headers["x-death"][0]["count"] for letter in letters] == [1, 1]


def test_spilled_messages_keep_their_priority_deadline_and_blind_keys(make_daemon):
    daemon = make_daemon("--memory-limit", "16MiB").start()
    ch = channel(daemon)
    dlx = ch.exchange(durable=True)
    dead = ch.bind(ch.queue(durable=True), dlx, "blind")
    arguments = {"x-dead-letter-exchange": dlx, "x-max-priority": 1, "x-max-length": 200}
    queue = ch.queue(arguments, durable=True)
    options = {"headers": {"BCC": ["blind"]}, **PERSISTENT}
    for number in range(200):
        fields = {"priority": 1} if number % 2 else {"expiration": "1500"}
        ch.put(queue, bytes(100_000), message_id=str(number), **fields, **options)
    assert any(daemon.data_dir.rglob("*.pack"))
    ch = restart(daemon)

    def take(source, count):
        return [int(m.properties["message_id"]) for m in ch.take(source, count)]

    assert take(dead, 100) == list(range(0, 200, 2))
    ch.put(queue, *["filler"] * 110)
    assert take(dead, 10) == list(range(1, 20, 2))
    ch.nack([ch.get(queue) for _ in range(90)][-1], requeue=False, multiple=True)
    assert take(dead, 90) == list(range(21, 200, 2))
