"""The first process of a node with several shards. It holds the ports, and runs the shards."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, closing, suppress

import msgspec
from aiohttp import web

from leveret.broker import __version__
from leveret.broker.auth.login import Peer
from leveret.broker.cluster.etcd import Etcd
from leveret.broker.cluster.follower_ports import FollowerPorts
from leveret.broker.cluster.follower_site import FollowerSite
from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.peer_port import PeerPort
from leveret.broker.cluster.wire import Forward
from leveret.broker.management.api.metrics import as_response
from leveret.broker.management.http.parts import Part
from leveret.broker.management.sharding.series import merge_series
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.control import accepting, listening
from leveret.broker.server.listeners import (
    PROMETHEUS,
    BoundListener,
    announce,
    bind_listeners,
    with_ports,
)
from leveret.broker.server.proxies import is_loopback
from leveret.broker.server.server import BUILD, Member, naming_the_folder
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import cancel, spawn, within
from leveret.broker.shards.messages import Handed, Seat
from leveret.broker.shards.processes import SharedCounts, Supervised
from leveret.broker.shards.seating import ClusterSeating, Seating
from leveret.broker.shards.usher import Usher
from leveret.protocol.content.strings import printable
from leveret.storage.disks.local_disk import create_folder
from leveret.storage.errors import StorageError

log = logging.getLogger("leveret.server")

_SCRAPE_S = 10.0


class Front:
    def __init__(
        self, settings: Settings, certificates: Certificates, command: Sequence[str]
    ) -> None:
        """`command` runs a shard."""
        self._settings = settings if settings.etcd else _on_loopback(settings)
        self._certificates = certificates
        self._command = command
        self._name = settings.name_of_node()
        self._shards: list[Supervised] = []
        self._seats = [Seat()] * settings.shards
        self._changed = asyncio.Event()
        peer_port = PeerPort(self._settings, certificates)  # It is only for dialling.
        own = peer_port.forwarder
        self._ways = [Forwarder(peer_port.dial, own.legs, own.patience_s) for _ in self._seats]

    def signal_shards(self, number: int) -> None:
        for shard in self._shards:
            shard.signal(number)

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. Raises SettingsError or StorageError."""
        async with AsyncExitStack() as stack:
            listeners = bind_listeners(stack, self._settings, self._certificates)
            settings = self._settings = with_ports(self._settings, listeners)
            assert settings.data_dir is not None
            with naming_the_folder(settings):
                create_folder(settings.data_dir)
            control = stack.enter_context(listening(settings.control_socket))
            shared = stack.enter_context(closing(SharedCounts(settings.shards)))
            addresses = {each.listener.name: each.addresses for each in listeners}
            self._shards += [
                Supervised(self._command, settings, number, addresses, shared, self._note_status)
                for number in range(settings.shards)
            ]
            if settings.etcd is None:
                self._seating = Seating(settings, self._shards, self._tell)
            else:
                etcd = Etcd(settings, self._certificates)
                stack.push_async_callback(etcd.close)
                self._seating = ClusterSeating(settings, self._shards, self._tell, etcd)
            site = _Site(settings, self._certificates, self._ways[0], self._status, self._shards)
            ports = FollowerPorts(settings, listeners, self._ways[0], site)
            ports.forward = Usher(
                self._ways, self._shards, settings.handshake_timeout / 1000
            ).forward
            stack.push_async_callback(ports.close)
            await stack.enter_async_context(accepting(control, ports.accept_owner))
            await stack.enter_async_context(ports.open())
            node = f"node {printable(self._name)}"
            log.info(
                "Leveret %s (%s), as %s with %d shards", __version__, BUILD, node, settings.shards
            )
            await self._supervise(listeners, stop)

    async def _supervise(self, listeners: list[BoundListener], stop: asyncio.Event) -> None:
        """The shards stop first, so that their last words reach the clients that are relayed."""
        ending = asyncio.Event()
        keeping = [spawn(None, shard.keep(ending)) for shard in self._shards]
        seating, stopping = spawn(None, self._seating.run()), spawn(None, stop.wait())
        announcing = spawn(None, self._announce(listeners))
        try:
            await asyncio.wait([*keeping, seating, stopping], return_when=asyncio.FIRST_COMPLETED)
            log.info("Stopping")
            await self._seating.leave()
        finally:
            ending.set()
            await asyncio.wait(keeping)
            await cancel(seating, stopping, announcing)
        if not seating.cancelled():
            seating.result()
        if failed := [number for number, task in enumerate(keeping) if task.result() > 0]:
            raise StorageError(f"shard {failed[0]} did not stop cleanly, for the reason above")

    async def _announce(self, listeners: list[BoundListener]) -> None:
        while not (self._seating.is_known and all(map(self._has_started, self._held()))):
            self._changed.clear()
            await within(0.1, self._changed.wait())
        announce(listeners)

    def _held(self) -> list[Supervised]:
        return [shard for shard in self._shards if shard.is_wanted]

    def _has_started(self, shard: Supervised) -> bool:
        """A cluster's node may have to wait for the others before it can serve."""
        return shard.status is not None and (shard.status.is_in_touch or bool(self._settings.etcd))

    def _note_status(self) -> None:
        self._seating.news.set()
        self._changed.set()

    def _tell(self, seats: list[Seat]) -> None:
        self._seats = seats
        for shard, way, seat in zip(self._shards, self._ways, seats, strict=True):
            shard.tell(seats)
            way.follow(seat.leader)

    def _status(self) -> Member:
        first, statuses = self._shards[0].status, [shard.status for shard in self._held()]
        return Member(
            self._name,
            is_leader=first is not None and first.is_leading,
            is_connected=True,
            is_in_sync=self._seating.is_known
            and all(each and each.is_in_sync for each in statuses),
            lag_bytes=0,
            etcd_error=self._seating.etcd_error,
        )


class _Site(FollowerSite):
    def __init__(
        self,
        settings: Settings,
        certificates: Certificates,
        first_shard: Forwarder,
        status: Callable[[], Member],
        shards: list[Supervised],
    ) -> None:
        super().__init__(settings, certificates, lambda: first_shard.leader, status, lambda: "")
        self._shards = shards

    async def scrape(self, request: web.Request) -> web.Response:
        """The sum of this node's shards, less any that is not running."""
        parts = {shard.number: await _ask(shard, request) for shard in self._shards if shard.status}
        pages = {}
        for number, part in parts.items():
            with suppress(OSError):
                async with asyncio.timeout(_SCRAPE_S):
                    await part.await_head()
                    pages[number] = await part.read_all()
                if part.status >= 400:
                    return web.Response(status=part.status, body=pages[number])
        return as_response(merge_series(pages))


async def _ask(shard: Supervised, request: web.Request) -> Part:
    host = request.remote or ""
    peer = Peer(host, is_loopback(host), is_tls=request.secure)
    near, far = socket.socketpair()
    with far:
        shard.hand(far.fileno(), Handed(Forward.of(PROMETHEUS.name, peer)))
    part = Part(shard.number)
    await asyncio.get_running_loop().create_connection(lambda: part, sock=near)
    part.send(request, request.rel_url.raw_path_qs)
    return part


def _on_loopback(settings: Settings) -> Settings:
    """The shards of a node that is alone talk as a cluster's nodes do, under a new secret."""
    return msgspec.structs.replace(
        settings,
        advertise="127.0.0.1",
        cluster_bind=None,
        cluster_port=0,
        cluster_secret=secrets.token_hex(32),
        cluster_tls_cert=None,
    )
