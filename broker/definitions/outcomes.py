"""What an import does with each entry, found by looking at the node before and after."""

from enum import Enum
from typing import Any, NamedTuple

from leveret.broker.auth.users import Permissions
from leveret.broker.definitions import schema
from leveret.broker.definitions.exporting import Json, user_entry, vhost_metadata
from leveret.broker.definitions.reading import Definition
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.vhosts.policies import POLICY
from leveret.broker.engine.vhosts.quotas import LIMITS, VHOST_LIMITS
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.strings import printable

_KINDS = {kind: section.replace("_", " ")[:-1] for section, kind in schema.SECTIONS.items()}
_KINDS[schema.PolicyEntry] = "policy"


class Action(Enum):
    ADD = "added"
    CHANGE = "changed"
    SKIP = "skipped"
    KEEP = "unchanged"


class Outcome(NamedTuple):
    definition: Definition
    action: Action
    fields: tuple[str, ...] = ()
    """The names of those that change. Their values may be secret."""
    reason: str = ""

    def warning(self) -> str:
        return printable(f"{self.definition.place} is skipped: {self.reason}")

    def describe(self) -> Json:
        entry = self.definition.entry
        kind = entry.component if isinstance(entry, schema.ParameterEntry) else _KINDS[type(entry)]
        described: Json = {
            "kind": kind,
            "vhost": getattr(entry, "vhost", None),
            "name": _name(entry),
        }
        if self.fields:
            described["fields"] = self.fields
        if self.reason:
            described["reason"] = self.reason
        return described


def _name(entry: Any) -> str:
    match entry:
        case schema.BindingEntry():
            return f"{entry.source} ({entry.routing_key}) -> {entry.destination}"
        case schema.TopicPermissionEntry():
            return f"{entry.user} on {entry.exchange}"
        case schema.PermissionEntry():
            return entry.user
    return str(entry.name)


def compare(definition: Definition, before: Json | None, after: Json | None) -> Outcome:
    if before == after:
        return Outcome(definition, Action.KEEP)
    if before is None or after is None or isinstance(definition.entry, schema.BindingEntry):
        return Outcome(definition, Action.ADD)
    fields = tuple(name for name in before | after if before.get(name) != after.get(name))
    return Outcome(definition, Action.CHANGE, fields)


def state_of(node: Node, entry: schema.BaseEntry) -> Json | None:
    """Whatever an import of this entry can change, or None if what it names does not exist."""
    match entry:
        case schema.UserEntry() if entry.name in node.users:
            return user_entry(node.users[entry.name])
        case schema.VhostEntry() if entry.name in node.vhosts:
            vhost = node.vhosts[entry.name]
            return vhost_metadata(vhost) | {"limits": vhost.parameters.of(VHOST_LIMITS).get(LIMITS)}
        case schema.PermissionEntry() if entry.user in node.users:
            return _patterns(node.users[entry.user].permissions.get(entry.vhost))
        case schema.TopicPermissionEntry() if entry.user in node.users:
            exchanges = node.users[entry.user].topic_permissions.get(entry.vhost, {})
            return _patterns(exchanges.get(entry.exchange))
        case schema.GlobalParameterEntry() if entry.name in node.global_parameters.values:
            return {"value": node.global_parameters.values[entry.name]}
        case schema.ScopedEntry() if entry.vhost in node.vhosts:
            return _state_in(node.vhosts[entry.vhost], entry)
    return None


def _state_in(vhost: VirtualHost, entry: schema.ScopedEntry) -> Json | None:
    match entry:
        case schema.ParameterEntry():
            return _parameter(vhost, entry.component, entry.name)
        case schema.PolicyEntry():
            return _parameter(vhost, POLICY, entry.name)
        case schema.QueueEntry() if entry.name in vhost.queues:
            return {}
        case schema.ExchangeEntry() if entry.name in vhost.exchanges:
            return {}
        case schema.BindingEntry() if entry.source in vhost.exchanges:
            return {"bindings": len(vhost.exchanges[entry.source].bindings)}
    return None


def _patterns(permissions: Permissions | None) -> Json | None:
    return None if permissions is None else dict(permissions.patterns)


def _parameter(vhost: VirtualHost, component: str, name: str) -> Json | None:
    parameters = vhost.parameters
    if name not in parameters.of(component):
        return None
    value = parameters.of(component)[name]
    state = dict(value) if isinstance(value, dict) else {"value": value}
    if parameters.acts_as_author(component):
        state["defined_by"] = parameters.author(component, name)
    return state
