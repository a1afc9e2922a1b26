"""The catalog's entries for a virtual host and what it holds. Each writer stands by its reader.

Names and fields here are part of the storage format. A reader must take an entry from any release.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.arguments.queue_types import queue_type
from leveret.broker.engine.core import catalog
from leveret.broker.engine.core.catalog import Entry, make_key
from leveret.broker.engine.core.resource import Declaration, Resource
from leveret.broker.engine.queues.deletion import Deletion
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.ttl_history import PastTtl
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.protocol.content.strings import short_string
from leveret.protocol.content.tables import Table, decode_table, encode_table

if TYPE_CHECKING:
    from leveret.broker.engine.vhosts.vhost import VirtualHost

_MAX_KNOWN: Final = 1024


@final
class KnownArguments:
    """Queues that are restored with the same arguments share them, and the options they come to."""

    def __init__(self) -> None:
        self._tables: dict[bytes, Table] = {}
        self._options: dict[tuple[bytes, object], QueueOptions] = {}

    def table(self, encoded: bytes) -> Table:
        table = self._tables.get(encoded)
        if table is None:
            if len(self._options) > _MAX_KNOWN:
                self._tables, self._options = {}, {}
            table = self._tables[encoded] = decode_table(encoded)
        return table

    def options(self, vhost: VirtualHost, declaration: Declaration, encoded: bytes) -> QueueOptions:
        name, arguments = declaration.name, declaration.arguments
        key = encoded, vhost.policies.matching(name, queue_type(arguments))
        options = self._options.get(key)
        if options is None:
            options = self._options[key] = vhost.policies.options(name, arguments)
        return options


def vhost_metadata(vhost: VirtualHost) -> Table:
    return {
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type,
        "protected_from_deletion": vhost.protected_from_deletion,
    }


def save_vhost(vhost: VirtualHost) -> None:
    entry: Table = {"name": vhost.name}
    vhost.catalog.save(make_key(catalog.VHOST, vhost.name), entry | vhost_metadata(vhost))


def restore_vhost(vhost: VirtualHost, entry: Entry) -> None:
    vhost.description = entry.get("description", vhost.description)
    vhost.tags = entry.get("tags", vhost.tags)
    vhost.default_queue_type = entry.get("default_queue_type", vhost.default_queue_type)
    vhost.protected_from_deletion = entry.get("protected_from_deletion", False)


def save_exchange(exchange: Exchange) -> None:
    _save_resource(exchange, _exchange_particulars(exchange))


def restore_exchange(vhost: VirtualHost, entry: Entry) -> None:
    number, internal = entry.get("id", 0), entry["internal"]
    declaration = _declaration(entry, decode_table(entry["arguments"]))
    exchange = vhost.add_exchange(declaration, entry["type"], number, internal=internal)
    vhost.shared.note_id(number)
    if (queue := exchange.own_queue()) is not None:
        queue.recover()


def save_queue(queue: Queue) -> None:
    if not queue.vhost.catalog.is_restoring:
        _save_resource(queue, _queue_particulars(queue))


def restore_queue(vhost: VirtualHost, entry: Entry, known: KnownArguments) -> None:
    declaration = _declaration(entry, known.table(entry["arguments"]))
    options = known.options(vhost, declaration, entry["arguments"])
    queue = vhost.add_queue(declaration, entry["id"], options=options)
    _restore_particulars(queue, entry, deleted=False)


def forget_resource(resource: Resource) -> None:
    if resource.stored:
        resource.vhost.catalog.forget(_resource_key(resource))


def save_deletion(deletion: Deletion) -> None:
    """The queue is known by its id, as another may take its name. No policy applies any more."""
    queue, letters = deletion.queue, deletion.queue.dead_letters
    if not queue.stored:
        return
    entry = _queue_particulars(queue)
    entry["vhost"], entry["name"] = queue.vhost.name, queue.name
    entry["arguments"] = encode_table(queue.options.arguments)
    entry["deleted_ms"] = deletion.deleted_ms
    entry["letters"] = deletion.encode_letters()
    entry["letter_arguments"] = encode_table(letters.options.arguments if letters else {})
    queue.vhost.catalog.save(_deletion_key(deletion), entry)


def restore_deletion(vhost: VirtualHost, entry: Entry) -> None:
    declaration = _declaration(entry, decode_table(entry["arguments"]))
    queue = Queue(vhost, declaration, entry["id"], QueueOptions(declaration.arguments))
    _restore_particulars(queue, entry, deleted=True)
    options = QueueOptions(decode_table(entry["letter_arguments"]))
    Deletion(queue, entry["deleted_ms"]).resume(entry["letters"], options)


def forget_deletion(deletion: Deletion) -> None:
    deletion.queue.vhost.catalog.forget(_deletion_key(deletion))


def save_binding(binding: Binding) -> None:
    if binding.is_stored() and not binding.source.vhost.catalog.is_restoring:
        binding.source.vhost.catalog.save(_binding_key(binding), _binding_entry(binding))


def restore_binding(vhost: VirtualHost, entry: Entry) -> None:
    name = entry["destination"]
    to = vhost.queues[name] if entry["destination_type"] == "queue" else vhost.exchanges[name]
    arguments = decode_table(entry["arguments"])
    vhost.bind(Binding(vhost.exchanges[entry["source"]], to, entry["routing_key"], arguments))


def forget_binding(binding: Binding) -> None:
    if binding.is_stored():
        binding.source.vhost.catalog.forget(_binding_key(binding))


def save_void_mark(deleted: Resource) -> None:
    """It says that the stored bindings which name this queue or exchange are void."""
    if deleted.stored:
        entry: Table = {"vhost": deleted.vhost.name, "kind": deleted.kind, "name": deleted.name}
        deleted.vhost.catalog.save(_void_key(deleted.vhost.name, deleted.kind, deleted.name), entry)


def is_void(binding: Entry, definitions: dict[bytes, bytes]) -> bool:
    vhost, kind = binding["vhost"], binding["destination_type"]
    if _void_key(vhost, catalog.EXCHANGE, binding["source"]) in definitions:
        return True
    return _void_key(vhost, kind, binding["destination"]) in definitions


def forget_void_mark(deleted: Resource) -> None:
    if deleted.stored:
        deleted.vhost.catalog.forget(_void_key(deleted.vhost.name, deleted.kind, deleted.name))


def transient_entries(vhost: VirtualHost) -> dict[bytes, bytes]:
    """What the catalog lacks of a virtual host that is to move, less its exclusive queues."""
    queues = [each for each in vhost.queues.values() if each.owner is None]
    exchanges = list(vhost.exchanges.values())
    resources: list[tuple[Resource, Table]] = [
        *[(each, _queue_particulars(each)) for each in queues if not each.stored],
        *[(each, _exchange_particulars(each)) for each in exchanges if not each.stored],
    ]
    entries = {
        _resource_key(each): _resource_entry(each) | particulars | {"durable": False}
        for each, particulars in resources
    }
    destinations: list[Resource] = [*queues, *exchanges]
    for binding in [each for to in destinations for each in vhost.bindings_to(to)]:
        if not binding.is_stored():
            entries[_binding_key(binding)] = _binding_entry(binding)
    return {key: encode_table(entry) for key, entry in entries.items()}


def _save_resource(resource: Resource, particulars: Table) -> None:
    if resource.stored:
        entry = _resource_entry(resource) | particulars
        resource.vhost.catalog.save(_resource_key(resource), entry)


def _resource_entry(resource: Resource) -> Table:
    """Arguments go in encoded, or the deepest allowed would be one level too deep here."""
    return {
        "vhost": resource.vhost.name,
        "name": resource.name,
        "auto_delete": resource.auto_delete,
        "arguments": encode_table(resource.arguments),
    }


def _binding_entry(binding: Binding) -> Table:
    return {
        "vhost": binding.source.vhost.name,
        "source": binding.source.name,
        "destination_type": binding.destination.kind,
        "destination": binding.destination.name,
        "routing_key": binding.key,
        "arguments": encode_table(binding.arguments),
    }


def _declaration(entry: Entry, arguments: Table) -> Declaration:
    durable, auto_delete = entry.get("durable", True), entry.get("auto_delete", False)
    return Declaration(entry["name"], arguments, durable, auto_delete)


def _exchange_particulars(exchange: Exchange) -> Table:
    particulars: Table = {"type": exchange.type_name, "internal": exchange.internal}
    if (queue := exchange.own_queue()) is not None:
        particulars["id"] = queue.id
    return particulars


def _queue_particulars(queue: Queue) -> Table:
    particulars: Table = {"id": queue.id}
    if queue.frees_header_keys:
        particulars["frees_header_keys"] = True
    if queue.ttl_history is not None and queue.ttl_history.past:
        particulars["past_ttls"] = [list(each) for each in queue.ttl_history.past]
    return particulars


def _restore_particulars(queue: Queue, entry: Entry, *, deleted: bool) -> None:
    past = [PastTtl(each[0], each[1], each[2]) for each in entry.get("past_ttls", [])]
    queue.restore(past, frees_header_keys=entry.get("frees_header_keys", False), deleted=deleted)
    queue.vhost.shared.note_id(queue.id)


def _resource_key(resource: Resource) -> bytes:
    return make_key(resource.kind, resource.vhost.name, resource.name)


def _deletion_key(deletion: Deletion) -> bytes:
    return make_key(catalog.DELETED_QUEUE, str(deletion.queue.id))


def _void_key(vhost: str, kind: str, name: str) -> bytes:
    return make_key(catalog.VOID_BINDINGS, vhost, kind, name)


def _binding_key(binding: Binding) -> bytes:
    source, destination = binding.source, binding.destination
    names = source.vhost.name, source.name, destination.kind, destination.name
    return make_key(catalog.BINDING, *names) + short_string(binding.key) + binding.sorted_arguments
