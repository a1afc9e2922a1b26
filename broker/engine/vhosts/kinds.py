"""Making a queue or an exchange of the kind that its checked arguments call for."""

from leveret.broker.engine.arguments.rules import STREAM, queue_type
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.stream import Stream
from leveret.broker.engine.routing.delays import DelayQueue
from leveret.broker.engine.routing.exchange import DELAYED, Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.tables import Table


def make_queue(vhost: VirtualHost, name: str, arguments: Table, number: int) -> Queue:
    if queue_type(arguments) == STREAM:
        return Stream(vhost, name, arguments, number)
    return Queue(vhost, name, arguments, number)


def make_exchange(
    vhost: VirtualHost, name: str, type_name: str, arguments: Table, number: int, *, durable: bool
) -> Exchange:
    """`number` is the id for the messages that it holds, if it is of a type that holds any."""
    exchange = Exchange(vhost, name, type_name, arguments)
    exchange.durable = exchange.stored = durable
    if type_name == DELAYED:
        exchange.delay_queue = DelayQueue(exchange, number)
        exchange.delay_queue.durable = exchange.delay_queue.stored = durable
    return exchange
