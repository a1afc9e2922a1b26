import pytest

from support.amqp_client import unique

NAMES = {
    "chinese": lambda: unique("订单队列"),
    "spaces": lambda: f" {unique('with spaces')} ",
    "punctuation": lambda: unique("a/b\\c%2F?&'\"<>{}"),
    "255-bytes": lambda: unique().ljust(255, "n"),
}


@pytest.mark.parametrize("make_name", NAMES.values(), ids=NAMES)
def test_name_works_for_queue_exchange_routing_key_and_consumer_tag(ch, make_name):
    queue, exchange, key, tag = (make_name() for _ in range(4))
    assert ch.queue(name=queue) == queue
    ch.bind(queue, ch.exchange("topic", name=exchange), key)
    ch.consume(queue, consumer_tag=tag, no_ack=True)
    ch.publish(exchange, key)
    ch.put(queue, "")
    seen = [(m.consumer_tag, m.exchange, m.routing_key) for m in ch.deliveries(2)]
    assert seen == [(tag, exchange, key), (tag, "", queue)]


def test_error_about_a_255_byte_name_still_fits_in_the_reply_text(ch):
    with ch.fails(404, "no queue"):
        ch.get(unique().ljust(255, "n"))


def test_line_breaks_are_stripped_to_declare_bind_and_delete_but_not_to_consume(conn, ch):
    queue, exchange = unique(), unique()
    broken_queue, broken_exchange = f"\r{queue}\n", f"{exchange}\r\n"
    assert ch.queue(name=broken_queue) == queue
    ch.exchange(name=broken_exchange)
    assert conn.exists("queue", broken_queue)
    assert conn.exists("exchange", broken_exchange)
    ch.bind(broken_queue, broken_exchange, "key")
    ch.publish(exchange, "key", "bound")
    ch.unbind(broken_queue, broken_exchange, "key")
    ch.publish(exchange, "key", "unbound")
    assert ch.drain(queue) == ["bound"]
    other = conn.channel()
    with other.fails(404):
        other.consume(broken_queue)
    ch.call("queue.delete", queue=broken_queue)
    ch.call("exchange.delete", exchange=broken_exchange)
    assert not conn.exists("queue", queue)
    assert not conn.exists("exchange", exchange)


def test_a_line_break_does_not_hide_a_reserved_prefix(ch):
    with ch.fails(403):
        ch.queue(name=f"\namq.{unique()}")
