"""Rebuilding a node from its catalog. No queue runs until all of it is back."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from leveret.broker.engine.core import catalog
from leveret.broker.engine.core.catalog import Entry
from leveret.broker.engine.node.user_records import read_user
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.queues.delivery import read_listed
from leveret.broker.engine.vhosts import records
from leveret.broker.engine.vhosts.commit import Commit
from leveret.broker.engine.vhosts.vhost import VirtualHost

if TYPE_CHECKING:
    from leveret.broker.engine.node.node import Node


def _restore_parameter(vhost: VirtualHost, entry: Entry) -> None:
    vhost.parameters.restore(entry)


# What a virtual host holds. Each kind comes after those that it refers to.
_RESTORERS: Final[dict[str, Callable[[VirtualHost, Entry], None]]] = {
    catalog.PARAMETER: _restore_parameter,
    catalog.EXCHANGE: records.restore_exchange,
    catalog.QUEUE: records.restore_queue,
    catalog.DELETED_QUEUE: records.restore_deletion,
    catalog.BINDING: records.restore_binding,
}


def restore(node: Node) -> None:
    entries = node.catalog.read()
    node.note_id(max(node.store.contents.lanes, default=0) // LANES_PER_QUEUE)
    for entry in entries.get(catalog.COMMIT, []):
        node.note_id(entry["id"])
        _forget_waits(node, entry)
    with node.catalog.restoring():
        for entry in entries.get(catalog.VHOST, []):
            records.restore_vhost(node.add_vhost(entry["name"]), entry)
        for entry in entries.get(catalog.USER, []):
            node.save_user(read_user(entry))
        for entry in entries.get(catalog.GLOBAL_PARAMETER, []):
            node.global_parameters.put(entry["name"], entry["value"])
        for kind, restorer in _RESTORERS.items():
            for entry in entries.get(kind, []):
                # A repair may have lost the virtual host's own entry.
                restorer(node.add_vhost(entry["vhost"]), entry)
    for entry in entries.get(catalog.COMMIT, []):
        vhost = node.add_vhost(entry["vhost"])
        commit = Commit(vhost)
        commit.restore(entry, {queue.id: queue for queue in vhost.queues.values()})
        commit.save()  # Without what is gone, whose ids may be used again.
    _drop_leftovers(node)
    for vhost in node.vhosts.values():
        for queue in vhost.queues.values():
            if queue.ttl_history is not None:
                queue.ttl_history.trim()


def _forget_waits(node: Node, commit: Entry) -> None:
    """The log may still have a retry's wait for a message that has been delivered since."""
    lanes = node.store.contents.lanes
    for lane_id, seq, _, _ in read_listed(commit["outcomes"]):
        if lane_id in lanes:
            lanes[lane_id].deferred.pop(seq, None)


def _drop_leftovers(node: Node) -> None:
    """The spools of open transactions go. So does what release 0.1 stored and is needless."""
    for key in list(node.store.contents.definitions):
        if catalog.kind_of(key) == "lease":
            node.catalog.forget(key)
    known: set[int] = set()
    for vhost in node.vhosts.values():
        known.update([queue.id for queue in [*vhost.queues.values(), *vhost.deleted_queues]])
        known.update([each.delay_queue.id for each in vhost.exchanges.values() if each.delay_queue])
        known.update([each.spool.id // LANES_PER_QUEUE for each in vhost.commits if each.spool])
    for lane in list(node.store.contents.lanes.values()):
        if lane.id // LANES_PER_QUEUE not in known:
            node.store.drop(lane)
