import time

import pytest

from support.amqp_client import texts

MINUTE_MS = 60_000
YEAR_MS = 365 * 86_400_000


def delayed_exchange(ch):
    return ch.exchange("x-delayed-message", {"x-delayed-type": "fanout"}, durable=True)


def delayed_queue(ch, arguments=None):
    exchange = delayed_exchange(ch)
    return exchange, ch.bind(ch.queue(arguments, durable=True), exchange)


def delay(ch, exchange, body, delay_ms, key="", **properties):
    return ch.publish(exchange, key, body, headers={"x-delay": delay_ms}, **properties)


def test_a_message_waits_for_its_delay_and_then_carries_it_negated(embedded, ch):
    exchange, queue = delayed_queue(ch)
    assert delay(ch, exchange, "later", MINUTE_MS, mandatory=True)
    embedded.advance(50)
    ch.assert_quiet(queue)
    assert ch.count(queue) == 0
    embedded.advance(10)
    message = ch.get(queue)
    assert (message.exchange, message.headers) == (exchange, {"x-delay": -MINUTE_MS})


def test_advancing_by_exactly_the_delay_releases_it(embedded):
    ch = embedded.connect().channel()
    exchange, queue = delayed_queue(ch)
    for count in range(1, 100):
        delay(ch, exchange, "", MINUTE_MS)
        embedded.advance(60)
        assert len(embedded.messages(queue)) == count


def test_a_bad_delay_is_406(ch):
    exchange, _ = delayed_queue(ch)
    with ch.fails(406, "invalid header 'x-delay'"):
        delay(ch, exchange, "", "soon")


def test_one_that_is_due_and_unroutable_is_in_the_report(embedded, ch):
    delay(ch, delayed_exchange(ch), "", MINUTE_MS, "nowhere")
    embedded.advance(60)
    assert "routing key 'nowhere'" in embedded.report()


@pytest.mark.parametrize("spilled", [False, True])
def test_delays_outlast_a_kill_and_are_not_cut_short(daemon, spill, spilled):
    ch = daemon.connect().channel(confirm=True)
    exchange, queue = delayed_queue(ch, {"x-queue-type": "quorum"})
    started = time.monotonic()
    for delay_ms in (YEAR_MS // 100, 2500, 100, 1300):
        delay(ch, exchange, str(delay_ms), delay_ms)
    if spilled:
        spill(daemon)
    daemon.kill()
    ch = daemon.start().connect().channel(confirm=True)
    assert texts(ch.take(queue, 3)) == ["100", "1300", "2500"]
    assert time.monotonic() - started >= 2.5
