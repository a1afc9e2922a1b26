"""One request from a user who has logged in, and the way from its path to the engine."""

import asyncio
from functools import cached_property, partial
from typing import TypeVar

import msgspec
from aiohttp import web

from leveret.broker.auth.principal import Principal
from leveret.broker.auth.questions import allowed
from leveret.broker.engine.operations.admin import check_vhost, find_vhost
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.http.bodies import when_answered
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.owner import OWNER
from leveret.broker.management.http.replies import (
    CHANGES,
    Refusal,
    bad_request,
    not_found_to_change,
)
from leveret.broker.management.http.routes import Level
from leveret.broker.management.http.spans import spans_in
from leveret.broker.management.monitoring.past import Past
from leveret.protocol.content.strings import short_string

T = TypeVar("T")


class WantedStats(msgspec.Struct):
    disable_stats: bool = False
    enable_queue_totals: bool = False
    """Keep the depths of queues even so."""


class Call:
    """The answer to a handler waits until changed definitions are on disk."""

    def __init__(
        self,
        context: Context,
        request: web.Request,
        user: Principal,
        data: bytes,
        *,
        is_part: bool = False,
    ) -> None:
        self.context = context
        self.request = request
        self.user = user
        self.is_owner = user.name == OWNER and user.stored() is user
        self.is_part = is_part
        """Whether shard 0 has passed it on."""
        self.data = data
        self.path = request.match_info
        self.runtime = context.server.runtime
        self.node = self.runtime.node
        self.lost_elsewhere: dict[str, int] = {}
        """What it would destroy on other shards, as a `Loss` counts that."""
        self._session: Session | None = None
        self._vhost: VirtualHost | None = None

    def local_path(self) -> str:
        """The request's path, after any prefix."""
        return self.request.path.removeprefix(self.prefix())

    def prefix(self) -> str:
        return "" if self.is_owner or self.is_part else self.context.server.settings.path_prefix()

    def body(self, kind: type[T]) -> T:
        """The request's JSON, checked. As in RabbitMQ, "true" and "5" pass for true and 5."""
        try:
            return msgspec.json.decode(self.data or b"{}", type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise bad_request(f"invalid request body: {error}") from None

    def query(self, kind: type[T]) -> T:
        """The query string, checked. An empty value counts as absent."""
        given = {name: value for name, value in self.request.query.items() if value}
        try:
            return msgspec.convert(given, kind, strict=False)
        except msgspec.ValidationError as error:
            raise bad_request(f"invalid query string: {error}") from None

    def name(self, part: str) -> str:
        """A name from the path, which must fit in AMQP's 255 bytes."""
        short_string(self.path[part])
        return self.path[part]

    @cached_property
    def wanted_stats(self) -> WantedStats:
        return self.query(WantedStats)

    @cached_property
    def past(self) -> Past:
        names_one = any(
            part in self.path for part in ("queue", "exchange", "connection", "channel")
        )
        return Past(self.context.rates, spans_in(self.request.query), watches=names_one)

    @cached_property
    def sees_all(self) -> bool:
        return Level.MONITORING.admits(self.user)

    def is_stored_user(self) -> bool:
        """Whether its permissions are those of the stored user of its name."""
        return self.user.authority() is self.node.users.get(self.user.name)

    def author(self) -> str:
        """Whose its parameters are. A backend's user must not pass for a stored one."""
        name = self.user.name
        return name if self.is_owner or self.is_stored_user() else f"{name} ({self.user.backend})"

    def vhost(self) -> VirtualHost:
        """It does not move to another shard while a request may be changing it."""
        vhost = find_vhost(self.node, self.vhost_name())
        if vhost is not self._vhost:
            if vhost.is_closed:
                raise Refusal(503, "service_unavailable", f"vhost '{vhost.name}' is moving")
            self._vhost = vhost
            if self.request.method != "GET":
                _count_request(vhost, 1)
                when_answered(partial(_count_request, vhost, -1))
        return vhost

    def vhost_name(self) -> str:
        """That of the path, which may be on any shard."""
        name = self.path["vhost"]
        if not self.node.has_vhost(name) and self.request.method in CHANGES:
            raise not_found_to_change(f"no vhost '{name}'", "vhost_not_found")
        check_vhost(self.node, name)
        return name

    def vhost_names(self) -> list[str]:
        """The one in the path, or else all that the user can see on any shard."""
        if "vhost" in self.path:
            return [self.vhost_name()]
        names = self.node.vhost_names()
        return names if self.sees_all else self.open_to(names)

    def vhosts(self) -> list[VirtualHost]:
        """The same, on this shard."""
        if "vhost" in self.path:
            return [self.vhost()]
        names = sorted(filter(self.node.owns, self.node.vhosts))
        return [
            self.node.vhosts[name] for name in (names if self.sees_all else self.open_to(names))
        ]

    def open_to(self, vhosts: list[str]) -> list[str]:
        """Those that the user may enter."""
        return allowed(vhosts, self.user.may_enter)

    def session(self) -> Session:
        """For acting in the path's virtual host. Even an administrator needs permissions there."""
        self.user.check_expiry(self.node.scheduler.now_ms)
        if self._session is None:
            self._session = Session(self.vhost(), self.user)
            queue = self._session.vhost.queues.get(self.path.get("queue", ""))
            if self.is_owner and queue is not None and queue.owner is not None:
                self._session.owner = queue.owner  # It may purge or delete an exclusive queue.
        return self._session

    def queue(self) -> Queue:
        """For describing it. Its messages are reached through `session`."""
        return self.vhost().queue(self.path["queue"])

    def exchange_name(self, part: str = "exchange") -> str:
        name = self.name(part)
        return "" if name == "amq.default" else name

    def exchange(self, part: str = "exchange") -> Exchange:
        return self.vhost().exchange(self.exchange_name(part))

    def audit(self, action: str, **fields: object) -> None:
        """For a change that the engine does not record by itself. See `Events.audit`."""
        self.node.events.audit(action, fields)

    async def catch_up(self, subject: Queue | VirtualHost) -> None:
        """Let dead letters leave first, so that a change neither destroys nor counts them."""
        done = asyncio.Event()
        if not subject.catch_up(done.set):
            await done.wait()


def _count_request(vhost: VirtualHost, change: int) -> None:
    vhost.requests += change
