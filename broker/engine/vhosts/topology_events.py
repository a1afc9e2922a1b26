"""The events of what a virtual host holds. Nothing is described unless somebody listens.

Clients make and delete temporary things all the time, so those are audited only if an operator did
it, or if messages went that their owner may have wanted.
"""

from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.protocol.content.tables import Table


def queue_event(name: str, queue: Queue, details: Table | None = None) -> None:
    events = queue.vhost.shared.events
    if events.listener is not None:
        fields = _resource_fields(queue)
        fields["type"] = f"rabbit_{queue.type.name}_queue"
        fields["exclusive"] = queue.owner is not None
        events.emit(name, fields | (details or {}))


def queue_created(queue: Queue) -> None:
    queue_event("queue.created", queue)
    if _is_audited(queue):
        fields = _declared_fields(queue, queue.type.name)
        queue.vhost.shared.events.audit("queue.created", fields)


def queue_deleted(queue: Queue) -> None:
    """Call it before the queue is destroyed."""
    queue_event("queue.deleted", queue)
    if _is_audited(queue) or (_is_shared(queue) and queue.held_count() > 0):
        counts: Table = {"messages": queue.held_count(), "consumers": len(queue.consumers.all)}
        fields = _declared_fields(queue, queue.type.name) | counts
        queue.vhost.shared.events.audit("queue.deleted", fields)


def queue_purged(queue: Queue, count: int) -> None:
    events = queue.vhost.shared.events
    if events.actor.is_operator or (count > 0 and queue.owner is None):
        fields: Table = {"vhost": queue.vhost.name, "name": queue.name, "messages": count}
        events.audit("queue.purged", fields)


def exchange_event(name: str, exchange: Exchange) -> None:
    events = exchange.vhost.shared.events
    if events.listener is not None:
        fields = _resource_fields(exchange)
        fields["type"], fields["internal"] = exchange.type_name, exchange.internal
        events.emit(name, fields)
    held = exchange.own_queue()
    count = 0 if held is None else held.ready_count()
    if _is_audited(exchange) or (count > 0 and not exchange.vhost.is_being_deleted):
        fields = _declared_fields(exchange, exchange.type_name)
        if exchange.deleted:
            fields["bindings"], fields["messages"] = len(exchange.bindings), count
        events.audit(name, fields)


def binding_event(name: str, binding: Binding) -> None:
    events = binding.source.vhost.shared.events
    if events.listener is not None:
        fields: Table = {
            "vhost": binding.source.vhost.name,
            "source_name": binding.source.name,
            "source_kind": binding.source.kind,
            "destination_name": binding.destination.name,
            "destination_kind": binding.destination.kind,
            "routing_key": binding.key,
            "arguments": binding.arguments,
        }
        events.emit(name, fields)


def audit_binding(action: str, binding: Binding) -> None:
    """Not for one that only goes with its queue or its exchange."""
    if _is_audited(binding.destination) and _is_audited(binding.source):
        fields: Table = {
            "vhost": binding.source.vhost.name,
            "name": binding.destination.name,
            "kind": binding.destination.kind,
            "source": binding.source.name,
            "routing_key": binding.key,
        }
        if binding.arguments:
            fields["arguments"] = binding.arguments
        binding.source.vhost.shared.events.audit(action, fields)


def _is_audited(resource: Resource) -> bool:
    events = resource.vhost.shared.events
    if events.auditor is None or resource.vhost.is_being_deleted:
        return False
    return events.actor.is_operator or (resource.stored and not resource.auto_delete)


def _is_shared(queue: Queue) -> bool:
    """Whether its messages were meant to outlast its consumers."""
    return queue.owner is None and not queue.auto_delete and not queue.vhost.is_being_deleted


def _declared_fields(resource: Resource, type_name: str) -> Table:
    fields: Table = {"vhost": resource.vhost.name, "name": resource.name, "type": type_name}
    fields["durable"] = resource.durable
    if resource.arguments:
        fields["arguments"] = resource.arguments
    return fields


def _resource_fields(resource: Resource) -> Table:
    return {
        "vhost": resource.vhost.name,
        "name": resource.name,
        "durable": resource.durable,
        "auto_delete": resource.auto_delete,
        "arguments": resource.arguments,
    }
