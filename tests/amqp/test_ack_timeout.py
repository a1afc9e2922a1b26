"""A consumer that sits on a delivery for too long."""

import pytest

from support.sockless import SocklessBroker, publish_frames

QUORUM = {"x-queue-type": "quorum"}


@pytest.mark.parametrize("where", ["queue", "consumer"])
def test_its_channel_is_closed_on_time_and_the_delivery_counts_as_failed(where):
    broker = SocklessBroker()
    stuck, timeout = broker.connect(), {where: {"x-consumer-timeout": 5000}}
    arguments = QUORUM | timeout.get("queue", {})
    stuck.send(1, "queue.declare", queue="q", durable=True, arguments=arguments)
    stuck.write(publish_frames(1, "q"))
    stuck.send(1, "basic.consume", queue="q", arguments=timeout.get("consumer"))
    broker.wait(4900)
    assert stuck.names()[-1] == "basic.deliver"
    broker.wait(100)
    [close] = stuck.methods()
    assert (close.reply_code, "timed out" in close.reply_text) == (406, True)
    other = broker.connect()
    other.send(1, "basic.get", queue="q")
    assert other.methods()[0].properties["headers"] == {"x-delivery-count": 1}


def test_on_the_real_clock(ch):
    queue = ch.queue({"x-consumer-timeout": 1})
    ch.put(queue, "m")
    ch.consume(queue)
    assert ch.expect("channel.close").reply_code == 406
