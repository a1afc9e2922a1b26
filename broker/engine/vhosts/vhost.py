"""A virtual host: its exchanges, queues and bindings, and how they come and go together.

Nothing here checks permissions or a client's input; `Session` does that first.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.arguments.rules import CLASSIC, UNSET
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.core.incidents import KEPT, Unrouted
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding, describe
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.routing.routes import Routes
from leveret.broker.engine.vhosts.parameters import Parameters
from leveret.broker.engine.vhosts.policies import Policies
from leveret.protocol.content.errors import ChannelError, Reply

if TYPE_CHECKING:
    from leveret.broker.engine.node.node import Node

STANDARD_EXCHANGES: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
    "amq.rabbitmq.trace": "topic",
    "amq.topic": "topic",
}


@final
class VirtualHost:
    def __init__(self, node: Node, name: str) -> None:
        self.node = node
        self.name = name
        self.description = ""
        self.tags: list[str] = []
        self.default_queue_type: str = CLASSIC
        self.protected_from_deletion = False
        self.max_connections: int = UNSET
        self.max_queues: int = UNSET
        self.store = node.store
        self.scheduler = node.scheduler
        self.catalog = node.catalog
        self.traffic = Traffic()
        self.exchanges: dict[str, Exchange] = {}
        self.queues: dict[str, Queue] = {}
        self.reply_queues: dict[str, Queue] = {}
        """The hidden queues behind direct reply-to."""
        self.deleted_queues: dict[Queue, None] = {}
        """Those that still have dead letters to send."""
        self.unrouted: deque[Unrouted] = deque(maxlen=KEPT)
        self.routes = Routes(self)
        self.parameters = Parameters(self)
        self.policies = Policies(self)
        for exchange_name, type_name in STANDARD_EXCHANGES.items():
            exchange = self.exchanges[exchange_name] = Exchange(self, exchange_name, type_name, {})
            exchange.durable = exchange.stored = True
        self.exchanges["amq.rabbitmq.trace"].internal = True

    def exchange(self, name: str) -> Exchange:
        exchange = self.exchanges.get(name)
        if exchange is None:
            raise ChannelError(Reply.NOT_FOUND, "no " + describe("exchange", name, self.name))
        return exchange

    def queue(self, name: str) -> Queue:
        queue = self.queues.get(name)
        if queue is None:
            raise ChannelError(Reply.NOT_FOUND, "no " + describe("queue", name, self.name))
        return queue

    def add_exchange(self, exchange: Exchange) -> None:
        self.exchanges[exchange.name] = exchange
        self.catalog.save_exchange(exchange)
        self.policies.apply_to_exchange(exchange)
        self.routes.forget()

    def add_queue(self, queue: Queue) -> None:
        self.queues[queue.name] = queue
        self.node.churn.queue_created += 1
        self.catalog.save_queue(queue)
        self.policies.apply_to_queue(queue)
        self.routes.forget()

    def add_reply_queue(self, queue: Queue) -> None:
        self.reply_queues[queue.name] = queue
        self.routes.forget()

    def bind(self, binding: Binding) -> None:
        source = binding.source
        if binding.id() not in source.bindings:
            source.router.add(binding)
            source.bindings[binding.id()] = binding
            binding.destination.incoming[binding] = None
            self.catalog.save_binding(binding)
            source.announce_binding(binding)
            self.routes.forget()

    def unbind(self, binding: Binding) -> None:
        """Remove the binding equal to this one, if there is one."""
        existing = binding.source.bindings.get(binding.id())
        if existing is not None:
            self._remove_bindings([existing])

    def delete_queue(self, queue: Queue) -> None:
        if self.reply_queues.pop(queue.name, None) is None:
            del self.queues[queue.name]
            self.node.churn.queue_deleted += 1
        if queue.owner is not None:
            del queue.owner.exclusive_queues[queue]
        self.catalog.forget_queue(queue)
        queue.destroy()
        self._remove_bindings(list(queue.incoming))

    def delete_exchange(self, exchange: Exchange) -> None:
        self._remove_bindings(self._retire(exchange))

    def _retire(self, exchange: Exchange) -> list[Binding]:
        """Remove an exchange, and return the bindings that must follow it."""
        exchange.deleted = True
        del self.exchanges[exchange.name]
        self.catalog.forget_exchange(exchange)
        exchange.announce()
        if exchange.delay_queue is not None:
            exchange.delay_queue.destroy()
        return [*exchange.bindings.values(), *exchange.incoming]

    def _remove_bindings(self, bindings: list[Binding]) -> None:
        """An auto-delete exchange goes with its last binding, and takes its incoming ones along."""
        self.routes.forget()
        while bindings:
            binding = bindings.pop()
            source = binding.source
            if source.bindings.pop(binding.id(), None) is None:
                continue
            source.router.remove(binding)
            del binding.destination.incoming[binding]
            self.catalog.forget_binding(binding)
            source.announce_binding(binding)
            if source.auto_delete and not source.bindings and not source.deleted:
                bindings += self._retire(source)
