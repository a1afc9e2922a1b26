"""A throwaway copy of a node's topology, to try changes on."""

from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

from leveret.broker.auth.users import User
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding, Resource
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.storage.disks.disk import Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store

T = TypeVar("T")


class _Idle:
    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        """The copy is gone before anything need be written."""


def copy_topology(node: Node) -> Generator[None, None, Node]:
    """Everything that definitions describe: no messages or clients.

    It yields wherever the caller may pause.
    """
    store = Store(MemoryDisk(), Workers(_Idle(), _Idle(), _Idle()), Sizes())
    copy = Node(store, node.scheduler.now_ms)
    copy.default_queue_type = node.default_queue_type
    for name, component in node.components.items():
        # Those added from outside the engine must not act on a rehearsal.
        copy.components.setdefault(name, component._replace(changed=lambda _vhost, _name: None))
    copy.users = {name: _copy_user(user) for name, user in node.users.items()}
    copy.global_parameters.values.update(node.global_parameters.values)
    for vhost in list(node.vhosts.values()):
        yield from _copy_vhost(vhost, copy.add_vhost(vhost.name))
    return copy


def _copy_user(user: User) -> User:
    twin = User(user.name)
    twin.password_hash, twin.hashing_algorithm = user.password_hash, user.hashing_algorithm
    twin.tags, twin.limits = user.tags, user.limits
    twin.permissions = dict(user.permissions)
    twin.topic_permissions = {vhost: dict(each) for vhost, each in user.topic_permissions.items()}
    return twin


def _copy_vhost(vhost: VirtualHost, twin: VirtualHost) -> Iterator[None]:
    twin.description, twin.tags = vhost.description, vhost.tags
    twin.default_queue_type = vhost.default_queue_type
    twin.protected_from_deletion = vhost.protected_from_deletion
    for component, values in vhost.parameters.values.items():
        for name, value in values.items():
            twin.parameters.adopt(component, name, value, vhost.parameters.author(component, name))

    exchanges, queues = list(vhost.exchanges.values()), list(vhost.queues.values())
    twins: dict[Resource, Resource] = {}
    for exchange in exchanges:
        made = Exchange(twin, exchange.name, exchange.type_name, exchange.arguments)
        made.internal = exchange.internal
        twins[exchange] = twin.exchanges[exchange.name] = made
        yield
    stranger = Session(twin, User(""))
    for queue in queues:
        twins[queue] = twin.queues[queue.name] = Queue(
            twin, queue.name, queue.arguments, twin.node.new_id()
        )
        twin.queues[queue.name].owner = None if queue.owner is None else stranger
        yield
    for resource, copy in twins.items():
        copy.durable, copy.auto_delete = resource.durable, resource.auto_delete
        for each in list(resource.incoming):
            if each.source in twins:  # Nothing is routed here, so no router need know of it.
                binding = Binding(twin.exchanges[each.source.name], copy, each.key, each.arguments)
                binding.source.bindings[binding.id()] = binding
            yield
        yield
