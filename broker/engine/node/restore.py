"""Rebuilding a node from its catalog. No queue runs until all of it is back."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from leveret.broker.auth.users import Permissions, User
from leveret.broker.engine.core import catalog
from leveret.broker.engine.queues.deletion import resume_deletion
from leveret.broker.engine.queues.queue import LANES_PER_QUEUE, Queue
from leveret.broker.engine.queues.ttl_history import PastTtl, trim_ttls
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.vhosts.kinds import make_exchange, make_queue
from leveret.protocol.content.tables import decode_table

if TYPE_CHECKING:
    from leveret.broker.engine.node.node import Node

Entry: TypeAlias = dict[str, Any]


def _vhost(node: Node, entry: Entry) -> None:
    vhost = node.add_vhost(entry["name"])
    vhost.description = entry.get("description", vhost.description)
    vhost.tags = entry.get("tags", vhost.tags)
    vhost.default_queue_type = entry.get("default_queue_type", vhost.default_queue_type)
    vhost.protected_from_deletion = entry.get("protected_from_deletion", False)


def _parameter(node: Node, entry: Entry) -> None:
    vhost = node.add_vhost(entry["vhost"])  # A repair may have lost the virtual host's own entry.
    vhost.parameters.adopt(
        entry["component"], entry["name"], entry["value"], entry.get("author", "")
    )


def _global_parameter(node: Node, entry: Entry) -> None:
    node.global_parameters.put(entry["name"], entry["value"])


def _user(node: Node, entry: Entry) -> None:
    user = node.users[entry["name"]] = User(entry["name"])
    user.password_hash = entry["password_hash"]
    user.hashing_algorithm = entry["hashing_algorithm"]
    user.tags = entry["tags"]
    user.loopback_only = entry["loopback_only"]
    user.limits = entry.get("limits", {})
    user.permissions = {vhost: Permissions(each) for vhost, each in entry["permissions"].items()}
    user.topic_permissions = {
        vhost: {exchange: Permissions(each) for exchange, each in exchanges.items()}
        for vhost, exchanges in entry["topic_permissions"].items()
    }


def _exchange(node: Node, entry: Entry) -> None:
    vhost = node.vhosts[entry["vhost"]]
    arguments, number = decode_table(entry["arguments"]), entry.get("id", 0)
    exchange = make_exchange(vhost, entry["name"], entry["type"], arguments, number, durable=True)
    exchange.auto_delete = entry["auto_delete"]
    exchange.internal = entry["internal"]
    vhost.add_exchange(exchange)
    if exchange.delay_queue is not None:
        exchange.delay_queue.recover()
        node.last_id = max(node.last_id, number)


def _queue(node: Node, entry: Entry) -> None:
    queue = _make_queue(node, entry)
    queue.auto_delete = entry["auto_delete"]
    queue.vhost.add_queue(queue)
    queue.recover()


def _deleted_queue(node: Node, entry: Entry) -> None:
    resume_deletion(_make_queue(node, entry), entry)


def _make_queue(node: Node, entry: Entry) -> Queue:
    vhost = node.vhosts[entry["vhost"]]
    queue = make_queue(vhost, entry["name"], decode_table(entry["arguments"]), entry["id"])
    queue.durable = queue.stored = True
    queue.frees_header_keys = entry.get("frees_header_keys", False)
    queue.past_ttls = [PastTtl(each[0], each[1], each[2]) for each in entry.get("past_ttls", [])]
    node.last_id = max(node.last_id, queue.id)
    return queue


def _binding(node: Node, entry: Entry) -> None:
    vhost = node.vhosts[entry["vhost"]]
    name = entry["destination"]
    to = vhost.queues[name] if entry["destination_type"] == "queue" else vhost.exchanges[name]
    arguments = decode_table(entry["arguments"])
    vhost.bind(Binding(vhost.exchanges[entry["source"]], to, entry["routing_key"], arguments))


# Each kind comes after those that it refers to.
_RESTORERS: Final[dict[str, Callable[[Node, Entry], None]]] = {
    catalog.VHOST: _vhost,
    catalog.USER: _user,
    catalog.PARAMETER: _parameter,
    catalog.GLOBAL_PARAMETER: _global_parameter,
    catalog.EXCHANGE: _exchange,
    catalog.QUEUE: _queue,
    catalog.DELETED_QUEUE: _deleted_queue,
    catalog.BINDING: _binding,
}


def _drop_leftovers(node: Node) -> None:
    """Release 0.1 stored when each queue would expire, and could leave lanes with no queue."""
    for key in list(node.store.contents.definitions):
        if catalog.kind_of(key) == "lease":
            node.catalog.forget(key)
    known: set[int] = set()
    for vhost in node.vhosts.values():
        known.update([queue.id for queue in [*vhost.queues.values(), *vhost.deleted_queues]])
        known.update([each.delay_queue.id for each in vhost.exchanges.values() if each.delay_queue])
    for lane in list(node.store.contents.lanes.values()):
        if lane.id // LANES_PER_QUEUE not in known:
            node.store.drop(lane)


def restore(node: Node) -> None:
    entries = node.catalog.read()
    node.last_id = max(node.store.contents.lanes, default=0) // LANES_PER_QUEUE
    node.catalog.restoring = True
    for kind, restorer in _RESTORERS.items():
        for entry in entries.get(kind, []):
            restorer(node, entry)
    node.catalog.restoring = False
    _drop_leftovers(node)
    for vhost in node.vhosts.values():
        for queue in vhost.queues.values():
            trim_ttls(queue)
