"""The entries of a definitions file, in every form that RabbitMQ has written or accepts."""

import re
from typing import Any, Literal

from msgspec import Struct, field

from leveret.broker.auth.passwords import Given

Tags = str | list[str]
Object = dict[str, Any] | list[Any] | None
"""Erlang may write an object as a list, of pairs or of nothing."""

UNDEFINED = "undefined"
"""What some versions of RabbitMQ export for a queue type that was never set."""


def type_name(written: str | None) -> str | None:
    """A queue type, which RabbitMQ may also call by its Erlang module."""
    if written in (None, UNDEFINED):
        return None
    return re.sub(r"^rabbit_(\w+)_queue$", r"\1", str(written))


class BaseEntry(Struct, kw_only=True):
    pass


class ScopedEntry(BaseEntry, kw_only=True):
    vhost: str | None = None
    """Absent from the export of a single virtual host."""


class UserEntry(BaseEntry, kw_only=True):
    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: Tags = ""
    administrator: bool = False
    limits: Object = None

    def given(self) -> Given:
        return Given(self.password, self.password_hash, self.hashing_algorithm)

    def __repr__(self) -> str:
        return f"User({self.name!r})"


class Metadata(BaseEntry, kw_only=True):
    description: str | None = None
    tags: Tags | None = None
    default_queue_type: str | None = None
    protected_from_deletion: bool | None = None


class VhostEntry(Metadata, kw_only=True):
    name: str
    metadata: Metadata | None = None
    limits: Object = None


class PermissionEntry(BaseEntry, kw_only=True):
    user: str
    vhost: str
    configure: str
    write: str
    read: str


class TopicPermissionEntry(BaseEntry, kw_only=True):
    user: str
    vhost: str
    exchange: str
    write: str
    read: str


class GlobalParameterEntry(BaseEntry, kw_only=True):
    name: str
    value: Any


class ParameterEntry(ScopedEntry, kw_only=True):
    component: str
    name: str
    value: Any
    defined_by: str | None = None
    """Leveret's own: the user with whose rights a link runs, or "" for a definitions file's."""


class PolicyEntry(ScopedEntry, kw_only=True):
    name: str
    pattern: str
    definition: Object
    priority: int = 0
    apply_to: str = field(default="all", name="apply-to")


class ResourceEntry(ScopedEntry, kw_only=True):
    name: str
    durable: bool = True
    auto_delete: bool = False
    arguments: Object = None


class QueueEntry(ResourceEntry, kw_only=True):
    type: str | None = None


class ExchangeEntry(ResourceEntry, kw_only=True):
    type: str
    internal: bool = False


class BindingEntry(ScopedEntry, kw_only=True):
    source: str
    destination: str
    destination_type: Literal["queue", "exchange"]
    routing_key: str = ""
    arguments: Object = None


# Each section comes after those that it refers to.
SECTIONS: dict[str, type[BaseEntry]] = {
    "users": UserEntry,
    "vhosts": VhostEntry,
    "permissions": PermissionEntry,
    "topic_permissions": TopicPermissionEntry,
    "global_parameters": GlobalParameterEntry,
    "parameters": ParameterEntry,
    "policies": PolicyEntry,
    "exchanges": ExchangeEntry,
    "queues": QueueEntry,
    "bindings": BindingEntry,
}
