from support.amqp_client import texts

QUORUM = {"x-queue-type": "quorum"}


def test_quorum_queue_confirms_and_delivers_in_order(ch):
    queue = ch.queue(QUORUM, durable=True)
    assert ch.put(queue, *"abc") == [True] * 3
    ch.qos(2)
    ch.consume(queue)
    a, b = ch.deliveries(2)
    ch.assert_quiet(queue)
    ch.ack(a)
    assert texts([a, b, ch.delivery()]) == list("abc")


def test_quorum_queue_must_be_durable_shared_permanent_and_named(conn):
    for flags in [{"durable": False}, {"exclusive": True}, {"auto_delete": True}, {"name": ""}]:
        channel = conn.channel()
        with channel.fails(406):
            channel.queue(QUORUM, **{"durable": True} | flags)


def test_delivery_count_grows_until_the_delivery_limit_dead_letters(ch):
    queue, dead = ch.queue_with_dlq(QUORUM | {"x-delivery-limit": 2}, durable=True)
    ch.put(queue, "m")
    ch.consume(queue)
    seen = []
    for _ in range(3):
        message = ch.delivery()
        seen.append((message.headers.get("x-delivery-count", 0), message.redelivered))
        ch.reject(message, requeue=True)
    assert seen == [(0, False), (1, True), (2, True)]
    [death] = ch.take(dead, 1)[0].headers["x-death"]
    assert (death["queue"], death["reason"], death["count"]) == (queue, "delivery_limit", 1)
    ch.assert_quiet(queue)


def test_quorum_consumer_under_global_prefetch_is_540(conn, ch):
    queue = ch.queue(QUORUM, durable=True)
    ch.qos(5, shared=True)
    with conn.fails(540):
        ch.consume(queue)


def test_quorum_queue_ignores_the_exclusive_flag_of_a_consumer(ch):
    queue = ch.queue(QUORUM, durable=True)
    tags = {ch.consume(queue, exclusive=True), ch.consume(queue)}
    ch.put(queue, *"ab")
    assert {message.consumer_tag for message in ch.deliveries(2)} == tags


def test_reject_publish_dlx_falls_back_to_drop_head(ch):
    limits = {"x-max-length": 1, "x-overflow": "reject-publish-dlx"}
    queue, dead = ch.queue_with_dlq(QUORUM | limits, durable=True)
    assert ch.put(queue, *"abc") == [True] * 3
    assert (texts(ch.take(dead, 2)), ch.drain(queue)) == (["a", "b"], ["c"])


def test_at_least_once_keeps_a_letter_whose_only_route_is_a_cycle(ch):
    exchange = ch.exchange("fanout")
    arguments = {
        "x-dead-letter-exchange": exchange,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
        "x-max-length": 1,
        "x-message-ttl": 0,
    }
    queue = ch.bind(ch.queue(QUORUM | arguments, durable=True), exchange)
    outcomes = []
    for _ in range(5):
        outcomes += ch.put(queue, "m")
        ch.assert_count(queue, 0)
    assert (outcomes[0], outcomes[-1]) == (True, False)


def deliveries_until_the_next_message(ch, queue):
    ch.put(queue, "poison", "next")
    ch.qos(1)
    ch.consume(queue)
    for count in range(100):
        if (message := ch.delivery()).text == "next":
            return count
        ch.reject(message, requeue=True)
    return None


def test_the_default_delivery_limit_is_twenty(ch):
    queue, dead = ch.queue_with_dlq(QUORUM, durable=True)
    assert deliveries_until_the_next_message(ch, queue) == 21
    assert ch.fetch(dead).headers["x-first-death-reason"] == "delivery_limit"


def test_with_no_delivery_limit_a_requeued_message_goes_to_the_back(ch):
    queue = ch.queue(QUORUM | {"x-delivery-limit": -1}, durable=True)
    assert deliveries_until_the_next_message(ch, queue) == 1
    ch.assert_count(queue, 1)
