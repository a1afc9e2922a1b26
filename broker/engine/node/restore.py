"""Rebuilding a node from its catalog. No queue runs until all of it is back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Final

from leveret.broker.engine.core import catalog
from leveret.broker.engine.core.catalog import Entry
from leveret.broker.engine.history.history import HISTORY_LANES
from leveret.broker.engine.mqtt.replays import replay_key
from leveret.broker.engine.mqtt.sessions import MqttSession
from leveret.broker.engine.node.audit_log import AUDIT_ID
from leveret.broker.engine.node.placements import read_placement
from leveret.broker.engine.node.user_records import read_user
from leveret.broker.engine.queues.base import LANES_PER_QUEUE, BaseQueue
from leveret.broker.engine.queues.delivery import read_listed
from leveret.broker.engine.vhosts import records
from leveret.broker.engine.vhosts.commit import Commit
from leveret.protocol.content.tables import decode_table

if TYPE_CHECKING:
    from leveret.broker.engine.node.node import Node

_KINDS: Final = (
    catalog.PLACEMENT,
    catalog.VHOST,
    catalog.USER,
    catalog.GLOBAL_PARAMETER,
    catalog.PARAMETER,
    catalog.EXCHANGE,
    catalog.QUEUE,
    catalog.DELETED_QUEUE,
    catalog.BINDING,
)
"""Each comes after those that it refers to."""
_LEASE: Final = "lease"
"""A kind of entry that release 0.1 stored, and that is needless."""


def restore(node: Node) -> Iterator[None]:
    """It yields after each small step. No turn may be run until it is done."""
    contents = node.store.contents
    for lane_id in contents.lanes:
        node.note_id(lane_id // LANES_PER_QUEUE)
    yield from restore_entries(node, contents.definitions)
    yield from _drop_unowned_lanes(node)


def restore_entries(node: Node, definitions: dict[bytes, bytes]) -> Iterator[None]:
    """Those of a whole node, or of a virtual host that it gains. Their lanes are in the store."""
    stored: dict[str, list[bytes]] = defaultdict(list)  # Entries by kind, oldest first.
    needless: list[bytes] = []
    is_whole = definitions is node.store.contents.definitions
    for key, value in definitions.items():
        kind = catalog.kind_of(key)
        stored[kind].append(value)
        if kind in (_LEASE, catalog.VOID_BINDINGS):
            needless.append(key)
        yield
    if stored[catalog.VOID_BINDINGS]:
        stored[catalog.BINDING] = []
        yield from _sift_bindings(definitions, stored[catalog.BINDING], needless)
    named = [decode_table(value)["name"] for value in stored[catalog.VHOST] if not is_whole]
    commits: list[Entry] = [decode_table(value) for value in stored[catalog.COMMIT]]
    for value in stored[catalog.IDS]:
        reservation: Entry = decode_table(value)
        node.note_id(reservation["reserved"])
    for entry in commits:
        node.note_id(entry["id"])
        _forget_waits(node, entry)
    node.catalog.is_restoring = True
    yield from _restore_definitions(node, stored)
    node.catalog.is_restoring = False
    yield from _restore_histories(node, stored, is_whole=is_whole)
    for vhost in [each for name, each in node.vhosts.items() if is_whole or name in named]:
        for queue in list(vhost.queues.values()):
            vhost.follow_history(queue)  # A crash amid a change of policy may have left it behind.
            if queue.retries is not None:
                yield from queue.retries.load()
            if queue.deduplicator is not None:
                yield from queue.deduplicator.load()
            if queue.ttl_history is not None:
                queue.ttl_history.trim()
            yield
    yield from _restore_mqtt(node, definitions, stored, needless)
    yield from _restore_fanouts(node, [decode_table(value) for value in stored[catalog.FANOUT]])
    for entry in commits:
        vhost = node.add_vhost(entry["vhost"])
        commit = Commit(vhost)
        commit.restore(entry, {queue.id: queue for queue in vhost.all_queues()})
        commit.save()  # Without what is gone.
        yield
    for key in needless:
        node.catalog.forget(key)
        yield


def _sift_bindings(
    definitions: dict[bytes, bytes], kept: list[bytes], void_keys: list[bytes]
) -> Iterator[None]:
    for key, value in definitions.items():
        if catalog.kind_of(key) == catalog.BINDING:
            if records.is_void(decode_table(value), definitions):
                void_keys.append(key)
            else:
                kept.append(value)
        yield


def _restore_definitions(node: Node, stored: dict[str, list[bytes]]) -> Iterator[None]:
    known = records.KnownArguments()
    for kind in _KINDS:
        for value in stored[kind]:
            _restore_entry(node, kind, decode_table(value), known)
            yield


def _restore_entry(node: Node, kind: str, entry: Entry, known: records.KnownArguments) -> None:
    if kind == catalog.PLACEMENT:
        node.placements.put(entry["vhost"], read_placement(entry))
    elif kind == catalog.VHOST:
        records.restore_vhost(node.add_vhost(entry["name"]), entry)
    elif kind == catalog.USER:
        node.save_user(read_user(entry))
    elif kind == catalog.GLOBAL_PARAMETER:
        node.global_parameters.put(entry["name"], entry["value"])
    else:
        vhost = node.add_vhost(entry["vhost"])  # A repair may have lost its own entry.
        if kind == catalog.PARAMETER:
            vhost.parameters.restore(entry)
        elif kind == catalog.EXCHANGE:
            records.restore_exchange(vhost, entry)
        elif kind == catalog.QUEUE:
            records.restore_queue(vhost, entry, known)
        elif kind == catalog.DELETED_QUEUE:
            records.restore_deletion(vhost, entry)
        else:
            records.restore_binding(vhost, entry)


def _restore_histories(
    node: Node, stored: dict[str, list[bytes]], *, is_whole: bool
) -> Iterator[None]:
    for entry in [decode_table(value) for value in stored[catalog.HISTORY]]:
        _restore_history(node, entry)
        yield
    gaps = [decode_table(value) for value in stored[catalog.HISTORY_GAPS]]
    if is_whole:
        node.histories.note_start(gaps[0] if gaps else {})
    elif stored[catalog.HISTORY]:
        node.histories.note_arrival(gaps[0])


def _restore_history(node: Node, entry: Entry) -> None:
    node.note_id(entry["lane"] // LANES_PER_QUEUE)
    node.histories.restore(node.add_vhost(entry["vhost"]), entry)


def _restore_mqtt(
    node: Node, definitions: dict[bytes, bytes], stored: dict[str, list[bytes]], void: list[bytes]
) -> Iterator[None]:
    """A crash may have left some packet identifiers of a session that has ended."""
    sessions: dict[int, MqttSession] = {}
    for value in stored[catalog.MQTT_SESSION]:
        entry: Entry = decode_table(value)
        sessions[entry["id"]] = node.mqtt.restore_session(node.add_vhost(entry["vhost"]), entry)
        yield
    if stored[catalog.PACKET_ID]:
        queues = {each.id: each for vhost in node.mqtt.all for each in vhost.queues.values()}
        for key, value in definitions.items():
            if catalog.kind_of(key) == catalog.PACKET_ID:
                entry = decode_table(value)
                if entry["session"] in sessions:
                    sessions[entry["session"]].open_packet_ids().restore(entry, queues)
                else:
                    void.append(key)
            yield
    for value in stored[catalog.RETAINED]:
        kept: Entry = decode_table(value)
        yield from node.mqtt.restore_retained(node.add_vhost(kept["vhost"]), kept)
    for value in stored[catalog.RETAINED_REPLAY]:
        owed: Entry = decode_table(value)
        session, topic_filter = sessions.get(owed["session"]), owed["filter"]
        if session is not None and (replays := session.open_replays()) is not None:
            replays.resume(topic_filter)
        else:
            void.append(replay_key(owed["session"], topic_filter))
        yield


def _restore_fanouts(node: Node, entries: list[Entry]) -> Iterator[None]:
    queues: dict[int, BaseQueue] = {}
    for name in {entry["vhost"] for entry in entries}:
        queues |= {queue.id: queue for queue in node.add_vhost(name).all_queues()}
    for entry in sorted(entries, key=itemgetter("id")):
        node.vhosts[entry["vhost"]].fanouts.restore(entry, queues)
        yield


def _forget_waits(node: Node, commit: Entry) -> None:
    """The log may still have a retry's wait for a message that has been delivered since."""
    lanes = node.store.contents.lanes
    for lane_id, seq, _, _ in read_listed(commit["outcomes"]):
        if lane_id in lanes:
            lanes[lane_id].deferred.pop(seq, None)


def _drop_unowned_lanes(node: Node) -> Iterator[None]:
    """Such as the spools of transactions that were still open."""
    owners = {AUDIT_ID, *[each.retained.id for each in node.mqtt.all.values() if each.retained]}
    for vhost in node.vhosts.values():
        owners.update([queue.id for queue in [*vhost.all_queues(), *vhost.deleted_queues]])
        owners.update([each.spool.id // LANES_PER_QUEUE for each in vhost.commits if each.spool])
        owners.update([each.number() for each in vhost.fanouts.line])
        yield
    for lane in list(node.store.contents.lanes.values()):
        number = lane.id % LANES_PER_QUEUE
        if number in HISTORY_LANES:
            is_owned = node.histories.find(lane.id - number) is not None
        else:
            is_owned = lane.id // LANES_PER_QUEUE in owners
        if not is_owned:
            node.store.drop(lane)
            yield
