"""Runtime parameters: named JSON values, kept durably, for a virtual host or for the whole node.

Each belongs to a component, which checks it and hears when it changes. As in RabbitMQ, policies
and a virtual host's limits are parameters too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple, final

from leveret.broker.engine.core.catalog import GLOBAL_PARAMETER, PARAMETER, Catalog, Entry, make_key
from leveret.broker.engine.core.events import Events
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.tables import Table, encode_table

if TYPE_CHECKING:
    from leveret.broker.engine.vhosts.vhost import VirtualHost


_TOLD_FIELDS: Final = (
    "pattern",
    "definition",
    "priority",
    "apply-to",
    "max-connections",
    "max-queues",
)


class Component(NamedTuple):
    check: Callable[[VirtualHost, str, object], None]
    """Takes a name and a value, and raises ChannelError, quoting no secret. Changes nothing."""
    changed: Callable[[VirtualHost, str], None]
    """Called once the named parameter is set or deleted, and as it is restored at a start."""
    acts_as_author: bool = False
    """Whether its parameters set something to work, with the rights of whoever set them."""
    event: str = ""
    """If set, its changes are told under this name too, with the value's `_TOLD_FIELDS`."""


def needs_stored_author(user: str) -> str:
    return (
        "a link outlasts any login, so it must have the rights of a user whom the broker stores, "
        f"and '{user}' is not one"
    )


def _as_table(value: object) -> Table:
    return value if isinstance(value, dict) else {}


def _told(value: object) -> Table:
    table = _as_table(value)
    return {key: table[key] for key in _TOLD_FIELDS if key in table}


def _changed_keys(before: object, after: object) -> list[str]:
    old, new = _as_table(before), _as_table(after)
    return [key for key in old | new if old.get(key) != new.get(key)]


@final
class Parameters:
    """Those of one virtual host."""

    def __init__(self, vhost: VirtualHost, components: dict[str, Component]) -> None:
        self.values: dict[str, Table] = {}
        """By component, then by name."""
        self._authors: dict[tuple[str, str], str] = {}
        self._holds = 0
        self._unsaved: dict[tuple[str, str], None] = {}
        self._vhost = vhost
        self._components = components

    def of(self, component: str) -> Table:
        return self.values.get(component, {})

    def author(self, component: str, name: str) -> str:
        """The user whose it is, or "" if it came from the broker's own definitions file."""
        return self._authors.get((component, name), "")

    def acts_as_author(self, component: str) -> bool:
        known = self._components.get(component)
        return known is not None and known.acts_as_author

    def put(self, component: str, name: str, value: object, author: str = "") -> None:
        if component not in self._components:
            known = ", ".join(sorted(self._components))
            raise precondition_failed(f"unknown component '{component}'; expected one of {known}")
        self._components[component].check(self._vhost, name, value)
        encode_table({name: value})  # What cannot be stored is refused before it takes effect.
        self._audit_setting(component, name, value, author)
        self.adopt(component, name, value, author)
        self._save(component, name)
        self._emit(component, name, "set", value)

    def restore(self, entry: Entry) -> None:
        self.adopt(entry["component"], entry["name"], entry["value"], entry.get("author", ""))

    def adopt(self, component: str, name: str, value: object, author: str = "") -> None:
        """Put a value that is already checked and stored into effect."""
        values = self.values.setdefault(component, {})
        if name not in values or values[name] != value or self.author(component, name) != author:
            values[name] = value
            self._authors[component, name] = author
            self._announce(component, name)

    def delete(self, component: str, name: str) -> bool:
        """Says whether there was one."""
        if name not in self.of(component):
            return False
        if not self._vhost.is_being_deleted:
            self._audit(component, name, "cleared", self.values[component][name], {})
        del self.values[component][name], self._authors[component, name]
        self._announce(component, name)
        self._save(component, name)
        self._emit(component, name, "cleared", None)
        return True

    def clear(self) -> None:
        for component, values in self.values.items():
            for name in list(values):
                self.delete(component, name)

    def hold_saves(self) -> None:
        """A policy is stored only once every queue has noted what it had before that policy."""
        self._holds += 1
        self._vhost.catalog.unsaved += 1

    def release_saves(self) -> None:
        self._holds -= 1
        self._vhost.catalog.unsaved -= 1
        unsaved, self._unsaved = self._unsaved, {}
        for component, name in unsaved:
            self._save(component, name)

    def is_held(self) -> bool:
        return self._holds > 0

    def _key(self, component: str, name: str) -> bytes:
        return make_key(PARAMETER, self._vhost.name, component, name)

    def _save(self, component: str, name: str) -> None:
        if self._holds:
            self._unsaved[component, name] = None
        elif name not in self.of(component):
            self._vhost.catalog.forget(self._key(component, name))
        else:
            entry: Table = {"vhost": self._vhost.name, "component": component, "name": name}
            entry["value"] = self.values[component][name]
            if author := self.author(component, name):
                entry["author"] = author
            self._vhost.catalog.save(self._key(component, name), entry)

    def _emit(self, component: str, name: str, change: str, value: object) -> None:
        events, known = self._vhost.shared.events, self._components.get(component)
        fields: Table = {"vhost": self._vhost.name, "name": name}
        events.emit(f"parameter.{change}", fields | {"component": component})
        if known is not None and known.event:
            events.emit(f"{known.event}.{change}", fields | _told(value))

    def _audit_setting(self, component: str, name: str, value: object, author: str) -> None:
        before = self.of(component).get(name)
        is_taken_over = self.acts_as_author(component) and self.author(component, name) != author
        if before != value or is_taken_over:
            details: Table = {} if before is None else {"changed": _changed_keys(before, value)}
            self._audit(component, name, "set", value, details)

    def _audit(self, component: str, name: str, change: str, value: object, details: Table) -> None:
        """Only a policy's or a limit's value is told, as any other may hold a secret."""
        events, known = self._vhost.shared.events, self._components.get(component)
        fields: Table = {"vhost": self._vhost.name, "name": name}
        if known is not None and known.event:
            events.audit(f"{known.event}.{change}", fields | _told(value) | details)
        else:
            events.audit(f"parameter.{change}", fields | {"component": component} | details)

    def _announce(self, component: str, name: str) -> None:
        listener = self._components.get(component)
        if listener is not None:
            listener.changed(self._vhost, name)


@final
class GlobalParameters:
    def __init__(self, catalog: Catalog, events: Events) -> None:
        self.values: Table = {}
        self._catalog = catalog
        self._events = events

    def put(self, name: str, value: object) -> None:
        self._catalog.save(make_key(GLOBAL_PARAMETER, name), {"name": name, "value": value})
        if name not in self.values or self.values[name] != value:
            self._events.audit("global.parameter.set", {"name": name})
        self.values[name] = value
        self._events.emit("parameter.set", {"component": "global", "name": name})

    def delete(self, name: str) -> bool:
        """Says whether there was one."""
        if name not in self.values:
            return False
        self._catalog.forget(make_key(GLOBAL_PARAMETER, name))
        del self.values[name]
        self._events.audit("global.parameter.cleared", {"name": name})
        self._events.emit("parameter.cleared", {"component": "global", "name": name})
        return True
