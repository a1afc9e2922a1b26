"""The shovels and upstreams whose links wait for an operator's word.

A restored broker is a copy, and its links would take the messages that are meant for the original.
So its first start pauses all that are defined by then, by the backup or by a definitions file.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from leveret.broker.engine.core.catalog import PAUSED_LINK, make_key
from leveret.broker.engine.node.node import Node
from leveret.broker.links.components import SHOVEL, UPSTREAM
from leveret.protocol.content.tables import encode_table

log = logging.getLogger("leveret.links")

_REQUEST = make_key("pause_links")
PAUSE_AT_START = {_REQUEST: encode_table({})}
"""Definitions for a restore to add."""


class LinkName(NamedTuple):
    """A shovel's parameter, or an upstream's."""

    vhost: str
    component: str
    name: str


def defined_links(node: Node) -> Iterator[LinkName]:
    for vhost in node.vhosts.values():
        for component in (SHOVEL, UPSTREAM):
            for name in vhost.parameters.of(component):
                yield LinkName(vhost.name, component, name)


class Pauses:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._paused: set[LinkName] = set()

    def __contains__(self, link: LinkName) -> bool:
        return link in self._paused

    def __iter__(self) -> Iterator[LinkName]:
        return iter(sorted(self._paused))

    def load(self) -> None:
        catalog, stored = self._node.catalog, self._node.store.contents.definitions
        self._paused.clear()
        for link in defined_links(self._node):
            if _REQUEST in stored:
                catalog.save(make_key(PAUSED_LINK, *link), {})
            if make_key(PAUSED_LINK, *link) in stored:
                self._paused.add(link)
        catalog.forget(_REQUEST)
        if self._paused:
            advice = "`leveret links` lists them, and `leveret links resume` starts them"
            log.warning("links are paused since a restore: %s", advice)

    def lift(self, link: LinkName) -> None:
        if link in self._paused:
            self._paused.remove(link)
            self._node.catalog.forget(make_key(PAUSED_LINK, *link))
