"""A throwaway copy of a node's topology, to try changes on."""

from collections.abc import Generator, Iterator

from leveret.broker.auth.users import User
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.queues.host import ExclusiveOwner
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.storage.disks.disk import IdleWorker, Workers
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store


def empty_node(now_ms: int, shard: int = 0) -> Node:
    return Node(
        Store(MemoryDisk(), Workers(IdleWorker(), IdleWorker(), IdleWorker()), Sizes()),
        now_ms,
        shard,
    )


def copy_topology(node: Node) -> Generator[None, None, Node]:
    """Everything that definitions describe: no messages or clients.

    It yields wherever the caller may pause.
    """
    copy = empty_node(node.scheduler.now_ms, node.shard)
    copy.on_new_vhost = node.on_new_vhost
    copy.default_queue_type = node.default_queue_type
    copy.publish_events(node.event_vhost)
    copy.hashing_algorithm = node.hashing_algorithm
    for name, component in node.components.items():
        # Those added from outside the engine must not act on a rehearsal.
        copy.components.setdefault(name, component._replace(changed=lambda _vhost, _name: None))
    copy.users = {name: _copy_user(user) for name, user in node.users.items()}
    copy.global_parameters.values.update(node.global_parameters.values)
    copy.placements.all.update(node.placements.all)
    for vhost in list(node.vhosts.values()):
        yield from _copy_vhost(vhost, copy.add_vhost(vhost.name))
    return copy


def _copy_user(user: User) -> User:
    twin = User(user.name)
    twin.password = user.password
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
        made = Exchange(
            twin, exchange.declaration(), exchange.type_name, internal=exchange.internal
        )
        twins[exchange] = twin.exchanges[exchange.name] = made
        yield
    for queue in queues:
        owner = None if queue.owner is None else ExclusiveOwner()
        copy = Queue(twin, queue.declaration(), twin.shared.new_id(), queue.options, owner)
        twins[queue] = twin.queues[queue.name] = copy
        yield
    for resource, destination in twins.items():
        for each in vhost.bindings_to(resource):
            if each.source in twins:  # Nothing is routed here, so no router need know of it.
                source = twin.exchanges[each.source.name]
                binding = Binding(source, destination, each.key, each.arguments)
                source.bindings[binding.id()] = binding
            yield
        yield
