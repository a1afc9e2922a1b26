import time

from support.amqp_client import texts, unique
from support.amqp_wire import Field


def test_rejected_message_gets_exact_death_headers(ch):
    source, dlx = ch.exchange(), ch.exchange()
    queue = ch.bind(ch.queue({"x-dead-letter-exchange": dlx}), source, "key")
    dead = ch.bound_queue(dlx, "key")
    ch.publish(source, "key", "m", headers={"own": "header"}, message_id="id")
    ch.reject(ch.get(queue), requeue=False)
    [message] = ch.take(dead, 1)
    assert (message.exchange, message.routing_key, message.redelivered) == (dlx, "key", False)
    assert message.properties["message_id"] == "id"

    headers = {k: v for k, v in message.headers.items() if not k.startswith("x-last-death-")}
    del headers["x-death"]
    assert headers == {
        "own": "header",
        "x-first-death-exchange": source,
        "x-first-death-queue": queue,
        "x-first-death-reason": "rejected",
    }
    [entry] = message.typed_headers["x-death"].value
    died = entry.value.pop("time")
    assert died.tag == "T"
    assert abs(died.value - time.time()) < 60
    assert entry.value == {
        "count": Field("l", 1),
        "exchange": Field("S", source),
        "queue": Field("S", queue),
        "reason": Field("S", "rejected"),
        "routing-keys": Field("A", [Field("S", "key")]),
    }


def test_expiration_property_moves_into_the_death_entry(ch):
    queue, dead = ch.queue_with_dlq()
    ch.put(queue, "m", expiration="10")
    [message] = ch.take(dead, 1)
    [death] = message.headers["x-death"]
    assert (death["reason"], death["original-expiration"]) == ("expired", "10")
    assert "expiration" not in message.properties


def test_drop_head_dead_letters_in_order_with_reason_maxlen(ch):
    queue, dead = ch.queue_with_dlq({"x-max-length": 1})
    ch.put(queue, *"abc")
    dropped = ch.take(dead, 2)
    assert texts(dropped) == ["a", "b"]
    assert {m.headers["x-first-death-reason"] for m in dropped} == {"maxlen"}


def test_dead_letter_routing_key_replaces_the_original(ch):
    dead = ch.queue()
    queue = ch.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    ch.put(queue, "m")
    ch.nack(ch.get(queue), requeue=False)
    [message] = ch.take(dead, 1)
    assert (message.exchange, message.routing_key) == ("", dead)
    assert message.headers["x-death"][0]["routing-keys"] == [queue]


def test_ack_purge_and_delete_do_not_dead_letter(ch):
    queue, dead = ch.queue_with_dlq()
    ch.put(queue, "acked", "purged")
    ch.ack(ch.get(queue))
    ch.call("queue.purge", queue=queue)
    ch.put(queue, "rejected", "deleted")
    ch.reject(ch.get(queue), requeue=False)
    ch.assert_count(dead, 1)
    ch.call("queue.delete", queue=queue)
    assert ch.drain(dead) == ["rejected"]


def test_missing_dead_letter_exchange_drops_silently(ch):
    queue = ch.queue({"x-dead-letter-exchange": unique()})
    ch.put(queue, "m")
    ch.reject(ch.get(queue), requeue=False)
    assert ch.get(queue) is None
    ch.assert_quiet(queue)


def test_retry_loop_counts_per_queue_and_reason_newest_first(ch):
    work, wait = unique(), unique()
    ch.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": wait}, name=work)
    back = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": work}
    ch.queue(back | {"x-message-ttl": 10}, name=wait)
    ch.consume(work)
    ch.put(work, "m")
    for _ in range(3):
        ch.reject(ch.delivery(), requeue=False)
    headers = ch.delivery().headers
    history = [(d["queue"], d["reason"], d["count"]) for d in headers["x-death"]]
    assert history == [(wait, "expired", 3), (work, "rejected", 3)]
    assert (headers["x-first-death-queue"], headers["x-first-death-reason"]) == (work, "rejected")


def test_cycle_without_a_rejection_is_dropped_for_the_repeated_queue_only(ch):
    exchange = ch.exchange("fanout")
    looping = ch.bind(ch.queue({"x-dead-letter-exchange": exchange, "x-message-ttl": 5}), exchange)
    observer = ch.bound_queue(exchange)
    ch.put(looping, "first")
    assert ch.fetch(observer).text == "first"
    ch.put(looping, "second")  # a second lap of "first" would get to the observer before this
    assert texts(ch.take(observer, 1)) == ["second"]
    assert ch.count(looping) == 0


def test_dead_letter_follows_cc_and_bcc_but_shows_only_cc(ch):
    dlx = ch.exchange()
    queue = ch.queue({"x-dead-letter-exchange": dlx})
    targets = [ch.bound_queue(dlx, "open"), ch.bound_queue(dlx, "blind")]
    ch.put(queue, "m", headers={"CC": ["open"], "BCC": ["blind"]})
    ch.reject(ch.get(queue), requeue=False)
    for target in targets:
        headers = ch.fetch(target).headers
        assert (headers["CC"], "BCC" in headers) == (["open"], False)
        assert headers["x-death"][0]["routing-keys"] == [queue, "open"]


def test_dead_letter_routing_key_replaces_cc_and_bcc_too(ch):
    dlx = ch.exchange()
    queue = ch.queue({"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "own"})
    own, copied = ch.bound_queue(dlx, "own"), ch.bound_queue(dlx, "copy")
    ch.put(queue, "m", headers={"CC": ["copy"], "BCC": ["copy"]})
    ch.reject(ch.get(queue), requeue=False)
    assert ch.fetch(own).routing_key == "own"
    assert ch.drain(copied) == []


def test_burst_of_dead_letters_does_not_fill_a_target_whose_consumer_has_room(ch):
    target = ch.queue({"x-max-length": 2, "x-overflow": "reject-publish"})
    queue = ch.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target})
    ch.consume(target, no_ack=True)
    ch.put(queue, *"abcdef")
    held = [ch.get(queue) for _ in range(6)]
    ch.nack(held[-1], requeue=False, multiple=True)
    assert texts(ch.deliveries(6)) == list("abcdef")
