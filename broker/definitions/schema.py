"""The entries of a definitions file, in every form that RabbitMQ has written or accepts."""

from typing import Any, Literal

from msgspec import Struct, field

Tags = str | list[str]
Object = dict[str, Any] | list[Any] | None
"""Erlang may write an object as a list, of pairs or of nothing."""


class Entry(Struct, kw_only=True):
    pass


class Scoped(Entry, kw_only=True):
    vhost: str | None = None
    """Absent from the export of a single virtual host."""


class User(Entry, kw_only=True):
    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: Tags = ""
    administrator: bool = False
    limits: Object = None

    def __repr__(self) -> str:
        return f"User({self.name!r})"


class Metadata(Entry, kw_only=True):
    description: str | None = None
    tags: Tags | None = None
    default_queue_type: str | None = None
    protected_from_deletion: bool | None = None


class Vhost(Metadata, kw_only=True):
    name: str
    metadata: Metadata | None = None
    limits: Object = None


class Permission(Entry, kw_only=True):
    user: str
    vhost: str
    configure: str
    write: str
    read: str


class TopicPermission(Entry, kw_only=True):
    user: str
    vhost: str
    exchange: str
    write: str
    read: str


class GlobalParameter(Entry, kw_only=True):
    name: str
    value: Any


class Parameter(Scoped, kw_only=True):
    component: str
    name: str
    value: Any
    defined_by: str | None = None
    """Leveret's own: the user with whose rights a link runs, or "" for a definitions file's."""


class Policy(Scoped, kw_only=True):
    name: str
    pattern: str
    definition: Object
    priority: int = 0
    apply_to: str = field(default="all", name="apply-to")


class Resource(Scoped, kw_only=True):
    name: str
    durable: bool = True
    auto_delete: bool = False
    arguments: Object = None


class Queue(Resource, kw_only=True):
    type: str | None = None


class Exchange(Resource, kw_only=True):
    type: str
    internal: bool = False


class Binding(Scoped, kw_only=True):
    source: str
    destination: str
    destination_type: Literal["queue", "exchange"]
    routing_key: str = ""
    arguments: Object = None


# Each section comes after those that it refers to.
SECTIONS: dict[str, type[Entry]] = {
    "users": User,
    "vhosts": Vhost,
    "permissions": Permission,
    "topic_permissions": TopicPermission,
    "global_parameters": GlobalParameter,
    "parameters": Parameter,
    "policies": Policy,
    "exchanges": Exchange,
    "queues": Queue,
    "bindings": Binding,
}
