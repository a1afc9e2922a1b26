"""What all of one broker's HTTP requests share."""

import asyncio
import socket
import time
from typing import NamedTuple

from leveret.broker.auth.users import User
from leveret.broker.engine.operations.moves import Move
from leveret.broker.links.service import Links
from leveret.broker.management.http.ports import http_acceptor
from leveret.broker.management.rates import Rates
from leveret.broker.server.proxies import Proxies
from leveret.broker.server.server import Member, Server


class Job(NamedTuple):
    id: str
    owner: User
    move: Move


class Context:
    def __init__(self, server: Server, links: Links) -> None:
        self.server = server
        self.links = links
        settings, host = server.settings, socket.gethostname()
        self.node_name = settings.node_name or (host if settings.etcd else f"leveret@{host}")
        self.proxies = Proxies(settings.proxy_from)
        self.started_s = time.monotonic()
        self.rates = Rates(server.runtime.hub)
        self.acceptor = http_acceptor(settings)
        self.jobs: dict[str, Job] = {}
        """By id, oldest first."""
        self.import_lock = asyncio.Lock()
        """No import may pass its rehearsal on the strength of what another is yet to change."""

    def members(self) -> list[Member]:
        """A cluster's nodes, the leader first. A wiped node hides the member that it once was."""
        members = self.server.members() if self.server.members else []
        ranked = sorted(members, key=lambda each: (each.is_leader, each.is_connected))
        by_name = {each.name: each for each in ranked}
        return sorted(by_name.values(), key=lambda each: (not each.is_leader, each.name))
