"""What queues and exchanges have in common."""

from typing import NamedTuple

from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.core.scope import Scope
from leveret.protocol.content.tables import Table


def describe(kind: str, name: str, vhost: str) -> str:
    """Name a queue or an exchange as RabbitMQ's errors do."""
    return f"{kind} '{name}' in vhost '{vhost}'"


class Declaration(NamedTuple):
    """What a client asked for, which never changes."""

    name: str
    arguments: Table
    durable: bool = False
    auto_delete: bool = False


class Resource(Task):
    def __init__(self, vhost: Scope, kind: str, declaration: Declaration, *, stored: bool) -> None:
        super().__init__(vhost.scheduler)
        self.vhost = vhost
        self.kind = kind
        self.name = declaration.name
        self.arguments = declaration.arguments
        self.durable = declaration.durable
        self.auto_delete = declaration.auto_delete
        self.stored = stored
        """Whether it outlasts a restart, which an exclusive queue does not, even if durable."""
        self.deleted = False
        self.traffic = Traffic()
        self.since_ms = vhost.scheduler.now_ms
        """When it was declared, or restored."""
        self.last_walk = 0
        """For routing, the number of the last search that reached it."""

    def declaration(self) -> Declaration:
        return Declaration(self.name, self.arguments, self.durable, self.auto_delete)

    def describe(self) -> str:
        return describe(self.kind, self.name, self.vhost.name)
