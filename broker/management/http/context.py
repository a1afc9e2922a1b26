"""What all of one broker's HTTP requests share."""

import asyncio
from typing import NamedTuple

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.principal import Principal
from leveret.broker.backup.taking import Backups
from leveret.broker.engine.operations.job_log import JobLog
from leveret.broker.engine.operations.moves import Move
from leveret.broker.links.service import Links
from leveret.broker.management.http.ports import http_acceptor
from leveret.broker.management.monitoring.monitor import Monitor
from leveret.broker.server.proxies import Proxies
from leveret.broker.server.server import Server
from leveret.broker.server.tasks import Tasks


class Job(NamedTuple):
    id: str
    owner: Principal
    move: Move
    started_ms: int


class Ticket(NamedTuple):
    """For one download of a backup."""

    user: Principal
    password: Password
    """That of its stored user, if it has one."""
    deadline_s: float


class Context(Monitor):
    def __init__(self, server: Server, links: Links) -> None:
        super().__init__(server, links)
        self.proxies = Proxies(server.settings.proxy_from)
        self.backups = Backups(server)
        self.tickets: dict[str, Ticket] = {}
        self.acceptor = http_acceptor(server.settings)
        self.jobs: dict[str, Job] = {}
        """Those of this run of the broker, by id, oldest first."""
        self.job_log = JobLog(server.runtime.node.catalog)
        self.tasks = Tasks()
        self.import_lock = asyncio.Lock()
        """No import may pass its rehearsal on the strength of what another is yet to change."""
        self.placing_lock = asyncio.Lock()
        """A new virtual host must not set out for its shard while an import may name it."""
