"""What all of one broker's HTTP requests share."""

import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from leveret.broker.management.doorway import Doorway
from leveret.broker.management.rates import Rates
from leveret.broker.server.machine import http_descriptors
from leveret.broker.server.proxies import Proxies
from leveret.broker.server.server import Member, Server
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Tasks

T = TypeVar("T")

# The listeners, by RabbitMQ's names for their protocols.
HTTP = "http"
HTTPS = "https"
PROMETHEUS = "http/prometheus"


def proxies_on(kind: str, settings: Settings) -> Proxies:
    """Scrapers go to each node directly, and log in as nobody."""
    return Proxies("" if kind == PROMETHEUS else settings.proxy_from)


class Context:
    def __init__(self, server: Server) -> None:
        self.server = server
        settings, host = server.settings, socket.gethostname()
        self.node_name = settings.node_name or (host if settings.etcd else f"leveret@{host}")
        self.proxies = Proxies(settings.proxy_from)
        self.tasks = Tasks()
        self.spawn = partial(self.tasks.spawn, None)
        """Start a task that is cancelled when the broker stops."""
        self.started_s = time.monotonic()
        self.rates = Rates(server.runtime.hub)
        self.doorway = Doorway(http_descriptors(settings), self.spawn)
        self._kept: dict[object, Any] = {}

    def members(self) -> list[Member]:
        """A cluster's nodes, the leader first. A wiped node hides the member that it once was."""
        members = self.server.members() if self.server.members else []
        ranked = sorted(members, key=lambda each: (each.is_leader, each.is_connected))
        by_name = {each.name: each for each in ranked}
        return sorted(by_name.values(), key=lambda each: (not each.is_leader, each.name))

    def keep(self, make: Callable[[], T]) -> T:
        """This broker's one result of `make`, for a module of routes that has state."""
        if make not in self._kept:
            self._kept[make] = make()
        kept: T = self._kept[make]
        return kept
