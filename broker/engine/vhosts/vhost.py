"""A virtual host: its exchanges, queues and bindings, and how they come and go together.

Nothing here checks permissions or a client's input; `Session` does that first.
"""

from collections.abc import Callable, Iterator
from typing import Final, cast, final

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.arguments.queue_types import CLASSIC
from leveret.broker.engine.arguments.rules import UNSET
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import (
    BINDING_BYTES,
    EXCHANGE_BYTES,
    QUEUE_BYTES,
    table_bytes,
)
from leveret.broker.engine.core.resource import Declaration, Resource, describe
from leveret.broker.engine.core.scope import NodeScope
from leveret.broker.engine.history.histories import Histories
from leveret.broker.engine.history.history import WAS_OFF, Loss
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.queues.base import LANES_PER_QUEUE, BaseQueue
from leveret.broker.engine.queues.deletion import Deletion
from leveret.broker.engine.queues.host import ExclusiveOwner, QueueHost
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.stream import Stream
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.delays import DelayQueue
from leveret.broker.engine.routing.exchange import DELAYED, RECENT_HISTORY, Exchange
from leveret.broker.engine.routing.recent_history import RecentHistory
from leveret.broker.engine.routing.routes import Routes
from leveret.broker.engine.vhosts import records
from leveret.broker.engine.vhosts.commit import Commit
from leveret.broker.engine.vhosts.firehose import TRACE_EXCHANGE
from leveret.broker.engine.vhosts.parameters import Component, Parameters
from leveret.broker.engine.vhosts.policies import Policies
from leveret.broker.engine.vhosts.topology_events import (
    audit_binding,
    binding_event,
    exchange_event,
    queue_created,
    queue_deleted,
)
from leveret.broker.engine.vhosts.void_bindings import VoidBindings
from leveret.protocol.content.errors import ChannelError, Reply

STANDARD_EXCHANGES: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
    TRACE_EXCHANGE: "topic",
    "amq.topic": "topic",
}


@final
class VirtualHost(QueueHost):
    def __init__(
        self,
        shared: NodeScope,
        name: str,
        components: dict[str, Component],
        resource_watchers: list[Callable[[Resource], None]],
        histories: Histories,
    ) -> None:
        super().__init__(shared, name)
        self.histories = histories
        self.description = ""
        self.tags: list[str] = []
        self.default_queue_type: str = CLASSIC
        self.protected_from_deletion = False
        self.max_connections: int = UNSET
        self.max_queues: int = UNSET
        self.routes = Routes(self)
        self.exchanges = self.routes.exchanges
        self.queues = self.routes.queues
        self.reply_queues = self.routes.reply_queues
        self.parameters = Parameters(self, components)
        self.policies = Policies(self)
        self.commits: dict[Commit, None] = {}
        """Those that are under way."""
        self.void_bindings = VoidBindings(self)
        self._resource_watchers = resource_watchers
        self._incoming: dict[Resource, dict[Binding, None]] = {}
        for standard, type_name in STANDARD_EXCHANGES.items():
            declaration, is_internal = Declaration(standard, {}, True), standard == TRACE_EXCHANGE
            self.exchanges[standard] = Exchange(self, declaration, type_name, internal=is_internal)

    def exchange(self, name: str) -> Exchange:
        return self.routes.exchange(name)

    def queue(self, name: str) -> Queue:
        queue = self.queues.get(name)
        if queue is None:
            raise ChannelError(Reply.NOT_FOUND, "no " + describe("queue", name, self.name))
        return queue

    def has_queue(self, name: str) -> bool:
        """Whether the default exchange leads anywhere by this key."""
        return name in self.queues or name in self.reply_queues

    def all_queues(self) -> list[BaseQueue]:
        """All that a message can be routed to, apart from reply queues."""
        kept = [each.own_queue() for each in self.exchanges.values()]
        return [*self.queues.values(), *[each for each in kept if each is not None]]

    def bindings_to(self, destination: Resource) -> list[Binding]:
        return [each for each in self._incoming.get(destination, {}) if not each.source.deleted]

    def add_exchange(
        self, declaration: Declaration, type_name: str, number: int, *, internal: bool
    ) -> Exchange:
        """`number` is the id for the messages that it holds, if it is of a type that holds any."""
        exchange = Exchange(self, declaration, type_name, internal=internal)
        if type_name == DELAYED:
            exchange.delay_queue = DelayQueue(exchange, self.routes, number)
        elif type_name == RECENT_HISTORY:
            exchange.recent_history = RecentHistory(exchange, self.routes, number)
        self.exchanges[exchange.name] = exchange
        self._count(_resource_bytes(exchange))
        records.save_exchange(exchange)
        self.policies.apply_to_exchange(exchange)
        self.routes.forget()
        exchange_event("exchange.created", exchange)
        return exchange

    def announce(self, resource: Resource) -> None:
        """It has been added or deleted, or its policy may have changed."""
        for watcher in self._resource_watchers:
            watcher(resource)

    def add_queue(
        self,
        declaration: Declaration,
        number: int,
        owner: ExclusiveOwner | None = None,
        options: QueueOptions | None = None,
    ) -> Queue:
        """`options` are what its arguments and policies come to, if the caller knows already."""
        options = options or self.policies.options(declaration.name, declaration.arguments)
        if options.type.is_log:
            queue: Queue = Stream(self, declaration, number, options)
        else:
            queue = Queue(self, declaration, number, options, owner)
        self.queues[queue.name] = queue
        self._count_queue(queue, 1)
        if owner is not None:
            owner.queues[queue] = None
        self.shared.churn.queue_created += 1
        records.save_queue(queue)
        if not self.catalog.is_restoring:
            self.follow_history(queue, is_new=True)
        self.announce(queue)
        self.routes.forget()
        queue_created(queue)
        return queue

    def add_reply_queue(self, name: str) -> Queue:
        """A hidden queue for direct reply-to, which goes with its one consumer."""
        declaration = Declaration(name, {}, auto_delete=True)
        queue = Queue(self, declaration, self.shared.new_id(), QueueOptions({}))
        self.reply_queues[name] = queue
        self._count_queue(queue, 1)
        self.routes.forget()
        return queue

    def bind(self, binding: Binding) -> None:
        source = binding.source
        if binding.id() not in source.bindings:
            source.router.add(binding)
            self._count(_binding_bytes(binding))
            source.bindings[binding.id()] = binding
            self._incoming.setdefault(binding.destination, {})[binding] = None
            records.save_binding(binding)
            source.announce_binding(binding)
            self.routes.forget()
            binding_event("binding.created", binding)
            audit_binding("binding.created", binding)

    def unbind(self, binding: Binding) -> None:
        """Remove the binding equal to this one, if there is one."""
        existing = binding.source.bindings.get(binding.id())
        if existing is not None:
            audit_binding("binding.deleted", existing)
            self.routes.forget()
            self.remove_binding(existing)
            self.void_bindings.run()

    def remove_binding(self, binding: Binding) -> None:
        """An auto-delete exchange goes with its last binding, which may leave void ones."""
        source = binding.source
        if source.bindings.pop(binding.id(), None) is None:
            return
        source.router.remove(binding)
        self._count(-_binding_bytes(binding))
        del self._incoming[binding.destination][binding]
        if not self._incoming[binding.destination]:
            del self._incoming[binding.destination]
        records.forget_binding(binding)
        source.announce_binding(binding)
        binding_event("binding.deleted", binding)
        if source.auto_delete and not source.bindings and not source.deleted:
            self._retire(source)

    def delete_queue(self, queue: Queue) -> None:
        if queue.options.dead_letter_exchange is not None:
            for commit in self.commits:
                commit.reject_now(queue)
        if self.reply_queues.pop(queue.name, None) is None:
            del self.queues[queue.name]
            self.shared.churn.queue_deleted += 1
            queue_deleted(queue)
        if queue.owner is not None:
            del queue.owner.queues[queue]
        self._count_queue(queue, -1)
        records.forget_resource(queue)
        queue.destroy()
        self.announce(queue)
        self.routes.forget()
        self.void_bindings.add(queue, self.bindings_to(queue))
        self.void_bindings.run()

    def delete_exchange(self, exchange: Exchange) -> None:
        self._retire(exchange)
        self.void_bindings.run()

    def clear(self) -> Iterator[None]:
        """A job that deletes all that it holds."""
        for commit in list(self.commits):
            commit.abandon()
        resources: list[Resource] = [*self.queues.values(), *self.exchanges.values()]
        for resource in self.scheduler.each(resources, 0):
            if resource is None:
                yield
            elif isinstance(resource, Queue) and not resource.deleted:
                self.delete_queue(resource)
            elif isinstance(resource, Exchange) and not resource.deleted:
                self.delete_exchange(resource)
        while self.void_bindings.remains:
            yield
        for deletion in list(self.deleted_queues.values()):  # Their letters have nowhere to go.
            deletion.finish()
        while self.fanouts.line:
            yield
        yield from self.histories.discard(self.histories.of(self))
        self.parameters.clear()
        self.routes.forget()
        self.routes.forget_unrouted()

    # What its queues ask of it.

    def follow_history(self, queue: Queue, *, is_new: bool = False) -> None:
        options, first_lane_id = queue.options, queue.id * LANES_PER_QUEUE
        history = self.histories.find(first_lane_id)
        if options.history_age_ms == UNSET:
            if history is not None:
                queue.history = None
                history.discard()
            return
        if history is None:
            lanes = options.max_priority + 1
            history = self.histories.add(
                self, queue.name, first_lane_id, lanes, stored=queue.stored
            )
            if not is_new:
                history.lost_events = Loss(history.began_ms, WAS_OFF)
                history.lost_bodies = Loss(history.began_ms, WAS_OFF)
        history.set_limits(options.history_age_ms, options.history_bytes)
        if queue.history is None:
            queue.history, history.bodies.when_copied = history, queue.wake
            history.take_up_bodies()

    def route(self, exchange: str, keys: list[str], properties: LazyProperties) -> list[BaseQueue]:
        first = self.exchanges.get(exchange)
        return [] if first is None else self.routes.walk(first, keys, properties)

    def save_queue(self, queue: Queue) -> None:
        records.save_queue(queue)

    def save_deletion(self, deletion: Deletion) -> None:
        records.save_deletion(deletion)

    def forget_deletion(self, deletion: Deletion) -> None:
        records.forget_deletion(deletion)

    def _count_queue(self, queue: Queue, change: int) -> None:
        self.memory.possible_lanes += change * queue.priorities()
        self._count(change * _resource_bytes(queue))

    def _count(self, size_bytes: int) -> None:
        self.memory.definition_bytes += size_bytes
        self.scheduler.budget -= costs.DEFINITION

    def _retire(self, exchange: Exchange) -> None:
        exchange.deleted = True
        del self.exchanges[exchange.name]
        if exchange.name not in STANDARD_EXCHANGES:
            self._count(-_resource_bytes(exchange))
        records.forget_resource(exchange)
        exchange_event("exchange.deleted", exchange)
        self.announce(exchange)
        if (queue := exchange.own_queue()) is not None:
            queue.destroy()
            exchange.delay_queue = exchange.recent_history = None
        self.routes.forget()
        self.void_bindings.add(exchange, [*exchange.bindings.values(), *self.bindings_to(exchange)])


def _resource_bytes(resource: Resource) -> int:
    fixed = EXCHANGE_BYTES if isinstance(resource, Exchange) else QUEUE_BYTES
    return fixed + 3 * len(resource.name) + table_bytes(resource.arguments)


def _binding_bytes(binding: Binding) -> int:
    names = len(binding.source.name) + len(binding.destination.name) + len(binding.key)
    index_bytes = binding.source.router.memory_bytes(binding)
    return BINDING_BYTES + index_bytes + 2 * names + table_bytes(binding.arguments)


def host_of(resource: Resource) -> VirtualHost:
    """Its `vhost`, which the layers below know only by the part that they need."""
    return cast("VirtualHost", resource.vhost)
