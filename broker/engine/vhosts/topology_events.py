"""The events of what a virtual host holds. Nothing is described unless somebody listens."""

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


def exchange_event(name: str, exchange: Exchange) -> None:
    events = exchange.vhost.shared.events
    if events.listener is not None:
        fields = _resource_fields(exchange)
        fields["type"], fields["internal"] = exchange.type_name, exchange.internal
        events.emit(name, fields)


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


def _resource_fields(resource: Resource) -> Table:
    return {
        "vhost": resource.vhost.name,
        "name": resource.name,
        "durable": resource.durable,
        "auto_delete": resource.auto_delete,
        "arguments": resource.arguments,
    }
