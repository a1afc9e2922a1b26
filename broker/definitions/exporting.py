"""A node's definitions, as plain values ready to be written as JSON."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.auth.users import User
from leveret.broker.definitions.masks import masked, passwords_in
from leveret.broker.engine.arguments.queue_types import CLASSIC, queue_type
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.node.event_exchange import EVENT_EXCHANGE
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.vhosts.parameters import Parameters
from leveret.broker.engine.vhosts.policies import POLICY
from leveret.broker.engine.vhosts.vhost import STANDARD_EXCHANGES, VirtualHost, host_of
from leveret.protocol.content.strings import to_bytes
from leveret.protocol.content.tables import Timestamp

Json = dict[str, Any]
Sections = dict[str, Iterable[Json]]
"""Which entries there are is settled at once, but each may be described only when it is reached."""

HEADING = {
    "rabbit_version": RABBITMQ_VERSION,
    "rabbitmq_version": RABBITMQ_VERSION,
    "product_name": "Leveret",
    "product_version": __version__,
}

LOADED_DIGEST = "loaded_definitions_hash"
"""The global parameter that has a hash of the definitions file, and so of any passwords in it."""
_PASSWORD_FIELDS = ("password_hash", "hashing_algorithm")


def node_sections(node: Node) -> Sections:
    """Of several shards, each gives its own virtual hosts, and shard 0 also gives the rest."""
    users = list(node.users.values()) if node.shard == 0 else []
    parameters = node.global_parameters.values if node.shard == 0 else {}
    vhosts = [vhost for name, vhost in node.vhosts.items() if node.owns(name)]
    sections: Sections = {
        "users": [user_entry(user) for user in users],
        "vhosts": [_vhost_entry(vhost) for vhost in vhosts],
        "permissions": [entry for user in users for entry in permission_entries(user)],
        "topic_permissions": [entry for user in users for entry in topic_permission_entries(user)],
        "global_parameters": [{"name": name, "value": value} for name, value in parameters.items()],
    }
    contents = {vhost.name: vhost_sections(vhost) for vhost in vhosts}
    for section in next(iter(contents.values()), ()):
        sections[section] = _of_each_vhost(contents, section)
    return sections


def _of_each_vhost(contents: dict[str, Sections], section: str) -> Iterator[Json]:
    for name, sections in contents.items():
        for entry in sections[section]:
            yield {"vhost": name} | entry


def holds_secrets(users: Iterable[User], vhosts: Iterable[VirtualHost]) -> bool:
    groups = (values for vhost in vhosts for values in vhost.parameters.values.values())
    in_links = (passwords_in(value) for values in groups for value in values.values())
    return any(user.password.hash for user in users) or any(in_links)


def without_secrets(sections: Sections) -> Sections:
    """Users have no password hashes, and links have masks."""
    safe: Sections = {
        "users": (
            {key: value for key, value in user.items() if key not in _PASSWORD_FIELDS}
            for user in sections.get("users", ())
        ),
        "global_parameters": (
            each for each in sections.get("global_parameters", ()) if each["name"] != LOADED_DIGEST
        ),
        "parameters": (
            each | {"value": masked(each["value"])} for each in sections.get("parameters", ())
        ),
    }
    return {name: safe.get(name, entries) for name, entries in sections.items()}


def to_json(value: object) -> Any:
    """The nearest that JSON has to a value from a field table."""
    match value:
        case dict():
            return {to_json(key): to_json(item) for key, item in value.items()}
        case list():
            return [to_json(item) for item in value]
        case str():
            return to_json(to_bytes(value))
        case bytes():
            return value.decode("utf-8", "replace")
        case Decimal():
            return float(value)
        case Timestamp():
            return value.value
    return value


def user_entry(user: User) -> Json:
    return {
        "name": user.name,
        "password_hash": user.password.hash,
        "hashing_algorithm": user.password.algorithm,
        "tags": user.tags,
        "limits": user.limits,
    }


def permission_entries(user: User) -> list[Json]:
    return [
        {"user": user.name, "vhost": vhost, **permissions.patterns}
        for vhost, permissions in user.permissions.items()
    ]


def topic_permission_entries(user: User) -> list[Json]:
    return [
        {"user": user.name, "vhost": vhost, "exchange": exchange, **permissions.patterns}
        for vhost, exchanges in user.topic_permissions.items()
        for exchange, permissions in exchanges.items()
    ]


def vhost_metadata(vhost: VirtualHost) -> Json:
    return {
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type,
        "protected_from_deletion": vhost.protected_from_deletion,
    }


def _vhost_entry(vhost: VirtualHost) -> Json:
    metadata: Json = {"description": vhost.description, "tags": vhost.tags}
    if vhost.default_queue_type != CLASSIC:
        metadata["default_queue_type"] = vhost.default_queue_type
    protection = {"protected_from_deletion": True} if vhost.protected_from_deletion else {}
    return {"name": vhost.name, **metadata, "metadata": metadata | protection}


def _parameter(parameters: Parameters, component: str, name: str) -> Json:
    entry = {"component": component, "name": name, "value": parameters.of(component)[name]}
    if parameters.acts_as_author(component):
        entry["defined_by"] = parameters.author(component, name)
    return entry


def vhost_sections(vhost: VirtualHost) -> Sections:
    """They name no virtual host, so that they can be imported into any."""
    exchanges = list(vhost.exchanges.values())
    bindings = [binding for exchange in exchanges for binding in exchange.live_bindings()]
    policies: Json = vhost.parameters.of(POLICY)
    return {
        "parameters": [
            _parameter(vhost.parameters, component, name)
            for component, values in vhost.parameters.values.items()
            for name in values
            if component != POLICY
        ],
        "policies": [
            {"apply-to": "all", "priority": 0, **value, "name": name}
            for name, value in policies.items()
        ],
        "queues": (_queue(queue) for queue in list(vhost.queues.values()) if _is_portable(queue)),
        "exchanges": (
            resource_entry(exchange) | {"type": exchange.type_name, "internal": exchange.internal}
            for exchange in exchanges
            if exchange.name not in (*STANDARD_EXCHANGES, EVENT_EXCHANGE)
        ),
        "bindings": (binding_entry(each) for each in bindings if _is_portable(each.destination)),
    }


def binding_entry(binding: Binding) -> Json:
    return {
        "source": binding.source.name,
        "destination": binding.destination.name,
        "destination_type": binding.destination.kind,
        "routing_key": binding.key,
        "arguments": binding.arguments,
    }


def _is_portable(resource: Resource) -> bool:
    """An exclusive or server-named queue means something only to the client that declared it."""
    if not isinstance(resource, Queue):
        return True
    return resource.owner is None and not resource.name.startswith("amq.")


def resource_entry(resource: Resource) -> Json:
    return {
        "name": resource.name,
        "durable": resource.durable,
        "auto_delete": resource.auto_delete,
        "arguments": resource.arguments,
    }


def _queue(queue: Queue) -> Json:
    kind = queue_type(queue.arguments)
    entry = resource_entry(queue) | {"type": kind}
    if kind != host_of(queue).default_queue_type:
        entry["arguments"] = queue.arguments | {"x-queue-type": kind}
    return entry
