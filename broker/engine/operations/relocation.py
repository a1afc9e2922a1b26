"""Carrying a virtual host from one shard to another.

The source closes it, and takes an image of one instant. The target puts the image's lanes in its
store, where a restart would drop them as nobody's. It then stores all the definitions in one step,
and restores the virtual host as a start would. Ids are kept, as no two shards give out the same.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

from leveret.broker.engine.core import catalog, costs
from leveret.broker.engine.core.catalog import Entry, make_key
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.history.history import HISTORY_LANES
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.node.restore import restore_entries
from leveret.broker.engine.operations.admin import remove_vhost
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.vhosts.records import transient_entries
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.tables import decode_table, encode_table
from leveret.storage.lanes.lane import Lane

_BY_NAME: Final = (
    *(catalog.VHOST, catalog.PARAMETER, catalog.EXCHANGE, catalog.QUEUE, catalog.BINDING),
    *(catalog.MQTT_SESSION, catalog.RETAINED, catalog.LINKS, catalog.PAUSED_LINK),
)
"""The kinds of entry whose keys name their virtual host first."""
_BY_SESSION: Final = (catalog.PACKET_ID, catalog.RETAINED_REPLAY)


class Definitions(NamedTuple):
    stored: dict[bytes, bytes]
    transient: dict[bytes, bytes]


def close(node: Node, vhost: VirtualHost) -> None:
    vhost.is_closed = True
    node.clients.evict(vhost, f"vhost '{vhost.name}' is moving to another shard")


def reopen(node: Node, vhost: VirtualHost) -> None:
    vhost.is_closed = False
    for queue in vhost.queues.values():
        queue.note_use()  # Its consumers left without starting its lease.
    if vhost in node.mqtt.all:
        for session in node.mqtt.all[vhost].sessions.values():
            session.wake()


def is_at_rest(vhost: VirtualHost) -> bool:
    """Whether all that is under way in it would be taken up again from an image."""
    is_changing = bool(vhost.requests or vhost.void_bindings.remains) or vhost.parameters.is_held()
    return not (is_changing or vhost.commits or vhost.fanouts.line or vhost.rejections)


def contents_of(node: Node, vhost: VirtualHost) -> tuple[Definitions, list[Lane]]:
    """Of one that is closed and at rest."""
    node.store.contents.journal.complete()
    histories = [each for each in node.histories.of(vhost) if each.stored]
    for history in histories:
        history.save()
    queues = [each.id for each in vhost.queues.values() if each.owner is None]
    kept = [each.own_queue() for each in vhost.exchanges.values()]
    owners = {*queues, *[each.id for each in kept if each is not None]}
    owners.update([each.id for each in vhost.deleted_queues if each.stored])
    if vhost in node.mqtt.all and (retained := node.mqtt.all[vhost].retained) is not None:
        owners.add(retained.id)
    remembered = {each.first_lane_id // LANES_PER_QUEUE for each in histories}
    lanes = [
        lane
        for lane in node.store.contents.lanes.values()
        if lane.id // LANES_PER_QUEUE
        in (remembered if lane.id % LANES_PER_QUEUE in HISTORY_LANES else owners)
    ]
    transient = transient_entries(vhost)
    if histories:
        transient[make_key(catalog.HISTORY_GAPS)] = encode_table(node.histories.gaps_entry())
    return Definitions(_entries_of(node, vhost), transient), lanes


def take_in(node: Node, name: str, definitions: Definitions) -> Iterator[None]:
    """A job, for when its lanes are in the store."""
    event_vhost, node.event_vhost = node.event_vhost, None  # Its exchange is yet to be restored.
    node.add_vhost(name)
    node.event_vhost = event_vhost
    for key, value in definitions.stored.items():
        node.store.define(key, value)
    yield from _apart(node, restore_entries(node, definitions.stored | definitions.transient))
    if name == event_vhost:
        node.publish_events(name)


def let_go(node: Node, vhost: VirtualHost) -> Iterator[None]:
    """A job, for a copy that lives on elsewhere. The copy is closed, so it sets nothing off."""
    vhost.is_being_deleted = True
    for key in [*_entries_of(node, vhost)]:
        if catalog.kind_of(key) in (catalog.LINKS, catalog.PAUSED_LINK):
            node.catalog.forget(key)
    steps = remove_vhost(node, vhost)
    while not _step_silently(node, steps):
        yield


def _entries_of(node: Node, vhost: VirtualHost) -> dict[bytes, bytes]:
    named = tuple([make_key(kind, vhost.name) for kind in _BY_NAME])
    numbered = make_key(catalog.HISTORY), make_key(catalog.DELETED_QUEUE)
    of_sessions = tuple([make_key(kind) for kind in _BY_SESSION])
    host = node.mqtt.all.get(vhost)
    sessions = set() if host is None else {each.id for each in host.sessions.values()}
    entries: dict[bytes, bytes] = {}
    for key, value in node.store.contents.definitions.items():
        if key.startswith(named):
            entries[key] = value
        elif key.startswith(numbered) or key.startswith(of_sessions):
            entry: Entry = decode_table(value)
            if entry.get("vhost") == vhost.name or entry.get("session") in sessions:
                entries[key] = value
    return entries


def _apart(node: Node, steps: Iterator[None]) -> Iterator[None]:
    """Take the steps of a restore between turns, in which nothing that they have made may run."""
    scheduler, is_restoring, is_done = node.scheduler, False, False
    held: list[Task] = []
    while not is_done:
        if scheduler.budget <= 0:
            yield
        scheduler.budget -= costs.TASK
        others, scheduler.woken = scheduler.woken, held
        node.catalog.is_restoring = is_restoring
        is_done = _step_silently(node, steps)
        is_restoring, node.catalog.is_restoring = node.catalog.is_restoring, False
        held, scheduler.woken = scheduler.woken, others
    scheduler.woken += held


def _step_silently(node: Node, steps: Iterator[None]) -> bool:
    """Says whether there was none left."""
    with node.events.muted():
        for _ in steps:
            return False
    return True
