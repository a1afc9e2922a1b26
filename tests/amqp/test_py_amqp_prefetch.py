"""Only for py-amqp does a `basic.qos` without `global` reach consumers that are running."""

import pytest

from support.amqp_client import CAPABILITIES


@pytest.mark.parametrize(("product", "more"), [("py-amqp", 2), ("Pika Python Client Library", 0)])
def test_raising_the_prefetch_of_a_running_consumer(broker, product, more):
    connection = broker.dial()
    connection.greet()
    connection.control.send(
        "connection.start-ok",
        client_properties={"product": product, "capabilities": CAPABILITIES},
        mechanism="PLAIN",
        response="\0guest\0guest",
        locale="en_US",
    )
    connection.control.expect("connection.tune")
    connection.open()
    channel = connection.channel()
    queue = channel.queue()
    channel.put(queue, *"abcdef")
    channel.qos(1)
    channel.consume(queue)
    channel.delivery()

    channel.qos(3)
    channel.deliveries(more)
    channel.assert_quiet(queue)
    channel.assert_count(queue, 5 - more)
