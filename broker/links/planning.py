"""The links that a node's definitions call for, without running them."""

from collections.abc import Iterator
from typing import NamedTuple

from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.vhosts.vhost import VirtualHost, host_of
from leveret.broker.links.components import SHOVEL, UPSTREAM
from leveret.broker.links.definitions import read_shovel
from leveret.broker.links.federation import Choice, upstreams_of
from leveret.broker.links.uris import parse_uris


class PlannedLink(NamedTuple):
    id: tuple[str, ...]
    definition: object
    description: dict[str, str]
    """It quotes no password."""


def planned_links(node: Node) -> Iterator[list[PlannedLink]]:
    """Those of one shovel, exchange or queue at a time, so that the caller can pause between."""
    for vhost in list(node.vhosts.values()):
        for name, value in list(vhost.parameters.of(SHOVEL).items()):
            yield [_shovel(vhost, name, value)]
        if vhost.parameters.of(UPSTREAM):
            for resource in [*vhost.exchanges.values(), *vhost.queues.values()]:
                yield [_federation(resource, choice) for choice in upstreams_of(resource)]


def _shovel(vhost: VirtualHost, name: str, value: object) -> PlannedLink:
    shovel = read_shovel(value)
    description = {
        "kind": "shovel",
        "vhost": vhost.name,
        "name": name,
        "from": _end(shovel.src_queue or shovel.src_exchange, shovel.src_uri, "/"),
        "to": _end(shovel.dest_queue or shovel.dest_exchange, shovel.dest_uri, "/"),
        "defined_by": vhost.parameters.author(SHOVEL, name),
    }
    return PlannedLink((vhost.name, name), shovel, description)


def _federation(resource: Resource, choice: Choice) -> PlannedLink:
    vhost, name, source = host_of(resource), choice.name, choice.source_name
    description = {
        "kind": "federation link",
        "vhost": vhost.name,
        "name": name,
        "from": _end(source, choice.upstream.uri, vhost.name),
        "to": resource.name,
        "defined_by": vhost.parameters.author(UPSTREAM, name),
    }
    identity = vhost.name, name, resource.kind, resource.name, source
    return PlannedLink(identity, choice.upstream, description)


def _end(name: str | None, uris: str | list[str], default_vhost: str) -> str:
    shown = " or ".join(uri.shown for uri in parse_uris(uris, default_vhost))
    return f"{name} on {shown}" if name else shown
