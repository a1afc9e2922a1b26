import pytest

ONCE = {"x-message-deduplication": True}


def send(ch, queue, *keys, **properties):
    return [ch.publish("", queue, key, message_id=key, **properties) for key in keys]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_repeat_is_confirmed_and_dropped_also_after_the_first_has_gone(ch, kind):
    queue = ch.queue(ONCE | {"x-queue-type": kind}, durable=True)
    assert all(send(ch, queue, *"aba", mandatory=True))
    assert ch.drain(queue) == ["a", "b"]
    ch.call("queue.purge", queue=queue)
    assert all(send(ch, queue, *"bc"))
    assert ch.drain(queue) == ["c"]
    ch.assert_quiet()


def test_the_header_comes_before_the_message_id(ch):
    queue = ch.queue(ONCE)
    for body, header, message_id in [("a", "x", "1"), ("b", "x", "2"), ("c", 7, "1")]:
        ch.put(queue, body, headers={"x-deduplication-header": header}, message_id=message_id)
    assert ch.drain(queue) == ["a", "c"]


@pytest.mark.parametrize("properties", [{}, {"message_id": ""}])
def test_messages_without_a_key_pass(ch, properties):
    queue = ch.queue(ONCE)
    ch.put(queue, *"aa", **properties)
    assert ch.drain(queue) == ["a", "a"]


def test_each_queue_has_its_own_window(ch):
    exchange = ch.exchange("fanout")
    queues = [ch.bind(ch.queue(arguments), exchange) for arguments in (ONCE, ONCE, {})]
    send(ch, queues[0], "a")
    for _ in range(2):
        ch.publish(exchange, "", "b", message_id="a")
    assert [ch.drain(queue) for queue in queues] == [["a"], ["b"], ["b", "b"]]


@pytest.mark.parametrize(("arguments", "window_s"), [({}, 3600), ({"x-cache-ttl": 60_000}, 60)])
def test_the_window_counts_from_the_first(broker, ch, arguments, window_s):
    queue = ch.queue(ONCE | arguments)
    for wait_s, count in [(0, 1), (window_s - 10, 1), (10, 2)]:
        broker.advance(wait_s)
        send(ch, queue, "a")
        assert ch.count(queue) == count


def test_a_full_window_forgets_the_oldest(ch):
    queue = ch.queue(ONCE | {"x-cache-size": 2})
    send(ch, queue, *"abcbca")
    assert ch.drain(queue) == list("abca")


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_a_refused_message_does_not_use_up_its_key(ch, overflow):
    queue = ch.queue(ONCE | {"x-max-length": 1, "x-overflow": overflow})
    assert send(ch, queue, *"aba") == [True, False, True]
    assert ch.drain(queue) == ["a"]
    assert send(ch, queue, "b") == [True]
    assert ch.drain(queue) == ["b"]


def test_only_a_commit_uses_up_a_key(ch, tx):
    queue = ch.queue(ONCE)
    send(tx, queue, "a")
    tx.call("tx.rollback")
    send(tx, queue, *"abb")
    tx.call("tx.commit")
    assert ch.drain(queue) == ["a", "b"]


def test_retries_and_dead_letters_are_no_repeats(broker, ch):
    dead = ch.queue(ONCE)
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    queue = ch.queue(ONCE | route | {"x-retry-delay": 1000})
    send(ch, dead, "a")
    send(ch, queue, "a")
    ch.reject(ch.get(queue), requeue=True)
    broker.advance(1)
    ch.reject(ch.get(queue), requeue=False)
    ch.assert_count(dead, 2)


def test_repeats_through_a_delayed_exchange_are_dropped_when_due(broker, ch):
    exchange = ch.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    queue = ch.bind(ch.queue(ONCE), exchange)
    for body in "ab":
        ch.publish(exchange, "", body, message_id="1", headers={"x-delay": 1000})
    broker.advance(1)
    assert ch.drain(queue) == ["a"]


def test_a_persistent_message_is_no_repeat_of_one_that_a_crash_would_lose(ch):
    queue = ch.queue(ONCE, durable=True)
    for mode in (1, 2, 2, 1):
        ch.put(queue, str(mode), message_id="a", delivery_mode=mode)
    assert ch.drain(queue) == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x-message-deduplication", 1),
        ("x-cache-ttl", 0),
        ("x-cache-ttl", "1h"),
        ("x-cache-size", 0),
        ("x-cache-size", 1.5),
    ],
)
def test_a_bad_argument_is_406(ch, name, value):
    with ch.fails(406, f"invalid arg '{name}'"):
        ch.queue(ONCE | {name: value})


@pytest.mark.parametrize("spilled", [False, True])
def test_the_window_outlasts_a_restart_unless_its_messages_do_not(daemon, restart, spill, spilled):
    ch = daemon.connect().channel(confirm=True)
    queue = ch.queue(ONCE | {"x-cache-size": 4}, durable=True)
    send(ch, queue, *"abc", delivery_mode=2)
    ch.drain(queue)
    send(ch, queue, "t")
    if spilled:
        spill(daemon)
    send(ch, queue, "d", delivery_mode=2)
    ch = restart()
    send(ch, queue, *"bcdta", delivery_mode=2)
    assert ch.drain(queue) == list("dta")


def test_resending_all_that_is_unconfirmed_enqueues_each_message_once(daemon):
    queue = daemon.connect().channel().queue(ONCE, durable=True)
    count, window, confirmed, repeats = 6000, 500, 0, 0
    for kill_at in (1, 900, 2500, 4000, count):
        ch = daemon.connect().channel()
        repeats += ch.count(queue) - confirmed
        ch.call("confirm.select")
        first = sent = confirmed
        while confirmed < kill_at:
            end = min(count, confirmed + window)
            send(ch, queue, *map(str, range(sent, end)), delivery_mode=2)
            sent, confirmed = end, first + ch.expect("basic.ack").delivery_tag
        # Some are stored, but the kill takes their confirms with it.
        end = min(count, sent + window)
        send(ch, queue, *map(str, range(sent, end)), delivery_mode=2)
        ch.queue(durable=True)
        daemon.kill()
        daemon.start()

    ch = daemon.connect().channel()
    assert repeats > 0
    assert ch.count(queue) == count
    ch.consume(queue, no_ack=True)
    assert [int(each.body) for each in ch.deliveries(count)] == list(range(count))
