"""A binding, from an exchange to a queue or another exchange."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias, final

from leveret.broker.engine.core.resource import Resource
from leveret.protocol.content.tables import Table, encode_table

if TYPE_CHECKING:
    from leveret.broker.engine.routing.exchange import Exchange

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

    def is_bound(self) -> bool:
        """Whether it, or one that is equal, is in effect."""
        return self.id() in self.source.bindings

    def is_stored(self) -> bool:
        return self.source.stored and self.destination.stored
