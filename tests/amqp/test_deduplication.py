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


@pytest.mark.parametrize("spilled", [False, True])
def test_the_window_outlasts_a_kill_unless_its_messages_do_not(daemon, spill, spilled):
    ch = daemon.connect().channel(confirm=True)
    queue = ch.queue(ONCE | {"x-cache-size": 4}, durable=True)
    send(ch, queue, *"abc", delivery_mode=2)
    ch.drain(queue)
    send(ch, queue, "t")
    if spilled:
        spill(daemon)
    send(ch, queue, "d", delivery_mode=2)
    daemon.kill()
    ch = daemon.start().connect().channel(confirm=True)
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
