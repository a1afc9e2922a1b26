"""Runtime parameters: named JSON values, kept durably, for a virtual host or for the whole node.

Each belongs to a component, which checks it and hears when it changes. As in RabbitMQ, policies
and a virtual host's limits are parameters too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, final

from leveret.broker.engine.core.catalog import GLOBAL_PARAMETER, PARAMETER, Catalog, Entry, make_key
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.tables import Table

if TYPE_CHECKING:
    from leveret.broker.engine.vhosts.vhost import VirtualHost


class Component(NamedTuple):
    check: Callable[[VirtualHost, str, object], None]
    """Takes a name and a value, and raises ChannelError, quoting no secret. Changes nothing."""
    changed: Callable[[VirtualHost, str], None]
    """Called once the named parameter is set or deleted, and as it is restored at a start."""
    acts_as_author: bool = False
    """Whether its parameters set something to work, with the rights of whoever set them."""


@final
class Parameters:
    """Those of one virtual host."""

    def __init__(self, vhost: VirtualHost, components: dict[str, Component]) -> None:
        self.values: dict[str, Table] = {}
        """By component, then by name."""
        self._authors: dict[tuple[str, str], str] = {}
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
        vhost = self._vhost.name
        entry: Table = {"vhost": vhost, "component": component, "name": name, "value": value}
        if author:
            entry["author"] = author
        self._vhost.catalog.save(make_key(PARAMETER, vhost, component, name), entry)
        self.adopt(component, name, value, author)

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
        self._vhost.catalog.forget(make_key(PARAMETER, self._vhost.name, component, name))
        del self.values[component][name], self._authors[component, name]
        self._announce(component, name)
        return True

    def clear(self) -> None:
        for component, values in self.values.items():
            for name in list(values):
                self.delete(component, name)

    def _announce(self, component: str, name: str) -> None:
        listener = self._components.get(component)
        if listener is not None:
            listener.changed(self._vhost, name)


@final
class GlobalParameters:
    def __init__(self, catalog: Catalog) -> None:
        self.values: Table = {}
        self._catalog = catalog

    def put(self, name: str, value: object) -> None:
        self._catalog.save(make_key(GLOBAL_PARAMETER, name), {"name": name, "value": value})
        self.values[name] = value

    def delete(self, name: str) -> bool:
        """Says whether there was one."""
        if name not in self.values:
            return False
        self._catalog.forget(make_key(GLOBAL_PARAMETER, name))
        del self.values[name]
        return True
