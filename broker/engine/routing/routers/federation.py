"""The internal exchange that a federation link declares at its upstream, and the rule on loops.

Each link that a message crosses adds the site that it came from to `x-received-from`.
"""

from typing import Final, final

from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.simple import FanoutRouter
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.tables import Table

RECEIVED_FROM: Final = "x-received-from"


def has_been_at(trail: list[object], site: object, vhost: object) -> bool:
    return any(
        isinstance(step, dict) and step.get("cluster-name") == site and step.get("vhost") == vhost
        for step in trail
    )


def may_travel(properties: Properties, max_hops: int, site: object, vhost: object) -> bool:
    """Whether a message may cross one more link, to this site and virtual host."""
    trail = properties.header(RECEIVED_FROM)
    if not isinstance(trail, list):
        return True
    return len(trail) < max_hops and not has_been_at(trail, site, vhost)


@final
class FederationRouter(FanoutRouter):
    """A fanout, for the messages that may travel."""

    def __init__(self, arguments: Table) -> None:
        super().__init__()
        max_hops = arguments.get("x-max-hops")
        self._max_hops: int = max_hops if isinstance(max_hops, int) else 1
        self._site = arguments.get("x-downstream-name", "")
        self._vhost = arguments.get("x-downstream-vhost", "")

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        if may_travel(lazy.open(), self._max_hops, self._site, self._vhost):
            super().match(key, lazy, found)
        return 0
