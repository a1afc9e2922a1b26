"""Bindings, and the two kinds of thing that they join."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias, final

from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.core.scheduler import Task
from leveret.protocol.content.tables import Table, encode_table

if TYPE_CHECKING:
    from leveret.broker.engine.routing.exchange import Exchange
    from leveret.broker.engine.vhosts.vhost import VirtualHost


def describe(kind: str, name: str, vhost: str) -> str:
    """Name a queue or an exchange as RabbitMQ's errors do."""
    return f"{kind} '{name}' in vhost '{vhost}'"


class Resource(Task):
    """A queue or an exchange."""

    def __init__(self, vhost: VirtualHost, kind: str, name: str, arguments: Table) -> None:
        super().__init__(vhost.scheduler)
        self.vhost: VirtualHost = vhost
        self.kind = kind
        self.name = name
        self.arguments = arguments
        self.durable = False
        self.auto_delete = False
        self.stored = False
        """Whether it outlasts a restart, which an exclusive queue does not, even if durable."""
        self.deleted = False
        self.incoming: dict[Binding, None] = {}
        self.traffic = Traffic()
        self.since_ms = vhost.scheduler.now_ms
        """When it was declared, or restored."""

    def describe(self) -> str:
        return describe(self.kind, self.name, self.vhost.name)


BindingId: TypeAlias = tuple[Resource, str, bytes]


@final
class Binding:
    def __init__(self, source: Exchange, destination: Resource, key: str, arguments: Table) -> None:
        self.source = source
        self.destination = destination
        self.key = key
        self.arguments = arguments
        self.sorted_arguments = encode_table(dict(sorted(arguments.items()))) if arguments else b""

    def id(self) -> BindingId:
        """What tells it apart from the other bindings of its source."""
        return self.destination, self.key, self.sorted_arguments

    def is_stored(self) -> bool:
        return self.source.stored and self.destination.stored
