"""Durable definitions, as entries in the store.

A key is the kind of thing and the names that identify it, as short strings. A value is a field
table that says everything about it, names included.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final, final

from leveret.broker.auth.users import User
from leveret.protocol.content.strings import short_string, to_text
from leveret.protocol.content.tables import Table, decode_table, encode_table
from leveret.storage.store import Store

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue
    from leveret.broker.engine.routing.binding import Binding, Resource
    from leveret.broker.engine.routing.exchange import Exchange
    from leveret.broker.engine.vhosts.vhost import VirtualHost

NODE: Final = "node"
VHOST: Final = "vhost"
USER: Final = "user"
PARAMETER: Final = "parameter"
GLOBAL_PARAMETER: Final = "global_parameter"
EXCHANGE: Final = "exchange"
QUEUE: Final = "queue"
DELETED_QUEUE: Final = "deleted_queue"
BINDING: Final = "binding"


def make_key(*names: str) -> bytes:
    return b"".join([short_string(name) for name in names])


def kind_of(key: bytes) -> str:
    return to_text(key[1 : 1 + key[0]])


def user_entry(user: User) -> Table:
    topics = {
        vhost: {exchange: permissions.patterns for exchange, permissions in exchanges.items()}
        for vhost, exchanges in user.topic_permissions.items()
    }
    return {
        "name": user.name,
        "password_hash": user.password_hash,
        "hashing_algorithm": user.hashing_algorithm,
        "tags": user.tags,
        "loopback_only": user.loopback_only,
        "permissions": {vhost: each.patterns for vhost, each in user.permissions.items()},
        "topic_permissions": topics,
        "limits": user.limits,
    }


@final
class Catalog:
    def __init__(self, store: Store) -> None:
        self.position = 0
        """The log position after the last change."""
        self.restoring = False
        """While set, what is saved is what was just read, and so is not written again."""
        self._store = store

    def read(self) -> dict[str, list[dict[str, Any]]]:
        """All entries by kind, oldest first."""
        entries: dict[str, list[dict[str, Any]]] = {}
        for key, value in self._store.contents.definitions.items():
            entries.setdefault(kind_of(key), []).append(decode_table(value))
        return entries

    def save(self, key: bytes, entry: Table) -> None:
        if not self.restoring:
            value = encode_table(entry)
            if self._store.contents.definitions.get(key) != value:
                self._store.define(key, value)
                self.position = self._store.barrier()

    def forget(self, key: bytes) -> None:
        if key in self._store.contents.definitions:
            self._store.undefine(key)
            self.position = self._store.barrier()

    def save_user(self, user: User) -> None:
        self.save(make_key(USER, user.name), user_entry(user))

    def save_vhost(self, vhost: VirtualHost) -> None:
        entry: Table = {
            "name": vhost.name,
            "description": vhost.description,
            "tags": vhost.tags,
            "default_queue_type": vhost.default_queue_type,
            "protected_from_deletion": vhost.protected_from_deletion,
        }
        self.save(make_key(VHOST, vhost.name), entry)

    def save_exchange(self, exchange: Exchange) -> None:
        particulars: Table = {"type": exchange.type_name, "internal": exchange.internal}
        if exchange.delay_queue is not None:
            particulars["id"] = exchange.delay_queue.id
        self._save_resource(exchange, particulars)

    def forget_exchange(self, exchange: Exchange) -> None:
        self._forget_resource(EXCHANGE, exchange)

    def save_queue(self, queue: Queue) -> None:
        self._save_resource(queue, _queue_particulars(queue))

    def forget_queue(self, queue: Queue) -> None:
        self._forget_resource(QUEUE, queue)

    def save_deleted_queue(self, queue: Queue, particulars: Table) -> None:
        """It is known by its id, as another queue may take its name."""
        if queue.stored:
            names: Table = {"vhost": queue.vhost.name, "name": queue.name}
            entry = names | _queue_particulars(queue) | particulars
            self.save(make_key(DELETED_QUEUE, str(queue.id)), entry)

    def forget_deleted_queue(self, queue: Queue) -> None:
        self.forget(make_key(DELETED_QUEUE, str(queue.id)))

    def save_binding(self, binding: Binding) -> None:
        if binding.is_stored():
            entry: Table = {
                "vhost": binding.source.vhost.name,
                "source": binding.source.name,
                "destination_type": binding.destination.kind,
                "destination": binding.destination.name,
                "routing_key": binding.key,
                "arguments": encode_table(binding.arguments),
            }
            self.save(_binding_key(binding), entry)

    def forget_binding(self, binding: Binding) -> None:
        if binding.is_stored():
            self.forget(_binding_key(binding))

    def _save_resource(self, resource: Resource, particulars: Table) -> None:
        if resource.stored:
            # Arguments go in encoded, or the deepest allowed would be one level too deep here.
            entry: Table = {
                "vhost": resource.vhost.name,
                "name": resource.name,
                "auto_delete": resource.auto_delete,
                "arguments": encode_table(resource.arguments),
            }
            key = make_key(resource.kind, resource.vhost.name, resource.name)
            self.save(key, entry | particulars)

    def _forget_resource(self, kind: str, resource: Resource) -> None:
        if resource.stored:
            self.forget(make_key(kind, resource.vhost.name, resource.name))


def _queue_particulars(queue: Queue) -> Table:
    particulars: Table = {"id": queue.id}
    if queue.frees_header_keys:
        particulars["frees_header_keys"] = True
    if queue.past_ttls:
        particulars["past_ttls"] = [[p.lane_id, p.end_seq, p.ttl_ms] for p in queue.past_ttls]
    return particulars


def _binding_key(binding: Binding) -> bytes:
    source, destination = binding.source, binding.destination
    names = make_key(BINDING, source.vhost.name, source.name, destination.kind, destination.name)
    return names + short_string(binding.key) + binding.sorted_arguments
