"""The client ports of a node that does not lead. They lead to the node that does."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from leveret.broker.auth.login import Detour, Peer
from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.splice import Leg
from leveret.broker.cluster.wire import Forward
from leveret.broker.management.http.ports import Site, Sites, http_acceptor
from leveret.broker.management.http.probes import PROBES
from leveret.broker.management.monitoring.certificates import describe_tls
from leveret.broker.server.client_protocol import identify
from leveret.broker.server.doors import CONTROL, OWNER
from leveret.broker.server.listeners import SCRAPED, BoundListener, Listener, lend
from leveret.broker.server.machine import SPARE_DESCRIPTORS, descriptor_limit, http_descriptors
from leveret.broker.server.proxies import Origin
from leveret.broker.server.server import client_acceptor
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Tasks

_OWNERS_PATIENCE_S = 30.0
_LINE_BYTES = 1024
"""Enough of a request to tell a probe."""


class FollowerPorts:
    def __init__(
        self, settings: Settings, listeners: list[BoundListener], forwarder: Forwarder, site: Site
    ) -> None:
        """`site` answers the requests that are not forwarded."""
        self.listeners = listeners
        self.forward: Callable[[Leg, str, Peer], Awaitable[bool]] = self._to_leader
        """Says whether a broker has taken a messaging client."""
        self._settings = settings
        self._forwarder = forwarder
        self._http = http_acceptor(settings)
        self._sites = Sites(self._http, site)
        self._most_legs = descriptor_limit() - http_descriptors(settings) - SPARE_DESCRIPTORS
        self._probes = {(settings.path_prefix() + path).encode() for path in PROBES}
        self._waiting = Tasks()  # They outlast `open`, as this node may be the one that is elected.

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            lent, acceptor = (
                lend(stack, self.listeners),
                client_acceptor(self._settings, self._room),
            )
            scraped = [each for each in lent if each.listener in SCRAPED]
            await stack.enter_async_context(self._sites.serving(scraped))
            stack.push_async_callback(acceptor.close)
            for listener, sockets, tls, proxies, _ in lent:
                protocol = partial(self._protocol, listener)
                if listener.connection_type is not None:
                    await acceptor.listen(sockets, protocol, tls, proxies)
                elif listener not in SCRAPED:
                    await self._http.listen(sockets, protocol, tls, proxies, holds=True)
            yield

    async def close(self) -> None:
        await self._waiting.cancel()
        for leg in list(self._forwarder.legs):
            leg.stream.abort()

    async def accept_owner(self, stream: socket.socket) -> None:
        """Take a client of the control socket."""
        client = Leg(self._forwarder.legs)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: client, stream)
        if not await self._forwarder.forward(
            client, Forward.of(CONTROL, OWNER), _OWNERS_PATIENCE_S
        ):
            client.close()

    async def answer(self, door: str, stream: asyncio.Transport, peer: Peer, early: bytes) -> None:
        """Take an HTTP client that is not forwarded."""
        try:
            await self._sites.admit(door, stream, peer, early)
        except OSError:
            stream.abort()

    def _room(self) -> int:
        """Each client that waits is about to take a second socket."""
        return (self._most_legs - len(self._forwarder.legs) - len(self._waiting)) // 2

    def _protocol(self, listener: Listener, origin: Origin | None) -> Leg:
        return Leg(self._forwarder.legs, partial(self._take, listener, origin))

    def _take(self, listener: Listener, origin: Origin | None, client: Leg) -> None:
        peer = identify(client.stream, origin, self._settings.login_name())
        if peer is None or (listener.connection_type is not None and self._room() < 0):
            client.stream.abort()
            return
        tls = describe_tls(client.stream.get_extra_info("ssl_object"))
        peer = peer._replace(detour=Detour(self._settings.name_of_node(), tls))
        serve = self._serve_http if listener.connection_type is None else self._serve
        self._waiting.spawn(None, serve(client, listener.name, peer))

    async def _serve(self, client: Leg, door: str, peer: Peer) -> None:
        if not await self.forward(client, door, peer):
            client.close()

    async def _serve_http(self, client: Leg, door: str, peer: Peer) -> None:
        """Only its first request is looked at. The leader knows how to answer a later probe."""
        is_probe = await _first_path(client) in self._probes
        self._http.release(client.stream)
        if is_probe or self._room() < 0 or not await self._to_leader(client, door, peer):
            await self.answer(door, client.release(), peer, client.early)

    async def _to_leader(self, client: Leg, door: str, peer: Peer) -> bool:
        return await self._forwarder.forward(client, Forward.of(door, peer))


async def _first_path(client: Leg) -> bytes:
    news = asyncio.Event()
    client.on_news = news.set
    while _is_unfinished_probe(client.early) and not client.has_ended:
        news.clear()
        await news.wait()
    _, _, rest = client.early.partition(b" ")
    return rest.partition(b" ")[0].partition(b"?")[0]


def _is_unfinished_probe(early: bytes) -> bool:
    """Or may be one. What is not HTTP may never send a line's end."""
    is_read = any(early.startswith(each[: len(early)]) for each in (b"GET ", b"HEAD "))
    return is_read and b"\n" not in early and len(early) < _LINE_BYTES
