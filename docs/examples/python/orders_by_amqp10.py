"""Orders: a quorum queue over AMQP 1.0, with an outcome for each message in both directions."""

import os
from contextlib import suppress
from urllib.parse import unquote

from rabbitmq_amqp_python_client import (
    AMQPMessagingHandler,
    Environment,
    ExchangeSpecification,
    ExchangeToQueueBindingSpecification,
    Message,
    OutcomeState,
    QuorumQueueSpecification,
)

# This client takes a virtual host as it is written, without decoding it.
SERVER, _, VHOST = os.environ.get("AMQP_URL", "amqp://guest:guest@localhost/").rpartition("/")
URL = f"{SERVER}/{unquote(VHOST)}"
ORDERS = ["teapot", "cups"]


class Done(Exception):
    """Ends a consumer's `run`."""


class Clerk(AMQPMessagingHandler):
    def on_amqp_message(self, event):
        order = bytes(event.message.body).decode()
        print("received:", order)
        self.delivery_context.accept(event)
        if order == ORDERS[-1]:
            raise Done


with Environment(URL) as environment:
    connection = environment.connection()
    connection.dial()
    management = connection.management()
    management.declare_exchange(ExchangeSpecification("shop"))
    management.declare_queue(QuorumQueueSpecification("shop.orders"))
    management.bind(ExchangeToQueueBindingSpecification("shop", "shop.orders", "order"))

    publisher = connection.publisher("/exchanges/shop/order")
    for order in ORDERS:
        if publisher.publish(Message(body=order.encode())).remote_state == OutcomeState.ACCEPTED:
            print("accepted:", order)

    consumer = connection.consumer("/queues/shop.orders", Clerk())
    with suppress(Done):
        consumer.run()
    consumer.close()

    print("left:", int(management.queue_info("shop.orders").message_count))
    management.delete_queue("shop.orders")
    management.delete_exchange("shop")
