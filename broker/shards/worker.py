"""The process of one shard: a broker or a cluster's node, with its link to the front."""

import asyncio
import mmap
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any

import msgspec
from msgspec.msgpack import Decoder

from leveret.broker.auth.login import Peer
from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.node import run_node
from leveret.broker.cluster.peer_port import PeerPort
from leveret.broker.cluster.splice import Leg
from leveret.broker.cluster.wire import Call, Forward, PeerConnection, PeerError
from leveret.broker.hub.census import Census
from leveret.broker.links.service import Links
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.collector import FullCollections, uncollected
from leveret.broker.server.doors import Door, adopt
from leveret.broker.server.listeners import PROMETHEUS
from leveret.broker.server.server import Server
from leveret.broker.server.settings import MAX_SHARDS
from leveret.broker.server.shard import PART, Director, LinkEnd
from leveret.broker.server.tasks import Tasks, cancel, first_of, spawn
from leveret.broker.serving import ShardProcess, serve
from leveret.broker.shards.directory import Directory, await_beat
from leveret.broker.shards.events import EventRelay
from leveret.broker.shards.messages import (
    MOST_HANDED_BYTES,
    Announce,
    AskType,
    Fetch,
    Greet,
    Handed,
    Seat,
    Serve,
    Start,
    Status,
    Subscribe,
)
from leveret.broker.shards.mover import Mover
from leveret.broker.shards.reception import Reception
from leveret.broker.shards.subscriber import Subscriber
from leveret.protocol.content.strings import to_bytes, to_text
from leveret.storage.errors import StorageError

_SEATS = Decoder(list[Seat])
_TYPES: Decoder[str | None] = Decoder(str | None)


async def run_shard(start: Start, certificates: Certificates, stop: asyncio.Event) -> None:
    """Until `stop` is set, or the front has gone. Raises SettingsError or StorageError."""
    settings, peer_port = start.settings, PeerPort(start.settings, certificates)
    worker = _Worker(start, peer_port)
    linked = spawn(None, worker.keep_link())
    linked.add_done_callback(lambda _: stop.set())
    try:
        if settings.etcd is not None:
            await run_node(settings, certificates, stop, peer_port, worker)
            return
        serving = serve(settings, certificates=certificates, shard=worker)
        async with peer_port.open(), uncollected(serving) as server:
            peer_port.forwarder.follow(None, server.doors)
            collections = FullCollections(server.runtime.node)
            await first_of(None, stop.wait(), server.runtime.failed.wait(), collections.run())
            peer_port.forwarder.follow(None)
    finally:
        await cancel(linked)


class _Worker(ShardProcess):
    def __init__(self, start: Start, peer_port: PeerPort) -> None:
        self.number, self.count = start.number, start.settings.shards
        self.addresses = start.addresses
        self._start = start
        self._name = start.settings.name_of_node()
        self._peer_port = peer_port
        self._own = own = peer_port.forwarder
        self._seats = [Seat()] * self.count
        # A copy of the directory may be from a time when there were more.
        self._ways = [
            Forwarder(peer_port.dial, own.legs, own.patience_s) for _ in range(MAX_SHARDS)
        ]
        self._census = Census(memoryview(mmap.mmap(start.census, 0)).cast("q"), self.number)
        self._news = asyncio.Event()
        self._tasks = Tasks()
        self._is_in_sync: Callable[[], bool] = lambda: False
        self._scrape_follower: Door | None = None
        # While it leads.
        self._server: Server | None = None
        self._reception: Reception | None = None
        self._directory: Directory | Subscriber | None = None

    # What its broker asks.

    def holders(self, number: int) -> list[str]:
        return list(self._seats[number].holders)

    def director(self) -> Director | None:
        return self._directory if isinstance(self._directory, Directory) else None

    def should_yield(self) -> bool:
        return self._seats[self.number].preferred not in (None, self._name)

    def join_cluster(self, is_in_sync: Callable[[], bool], scrape: Door) -> None:
        self._is_in_sync, self._scrape_follower = is_in_sync, scrape
        self._news.set()

    async def reach(self, number: int, peer: Peer, protocol: asyncio.Protocol) -> asyncio.Transport:
        return await self._reach(number, Forward.of(PART, peer), protocol)

    async def reach_vhost(self, end: LinkEnd, protocol: asyncio.Protocol) -> asyncio.Transport:
        return await self._reach(self._owner(to_text(end.vhost)), Call.of(end), protocol)

    async def queue_type(self, vhost: str, queue: str) -> str | None:
        number, call = self._owner(vhost), Call.of(AskType(to_bytes(vhost), to_bytes(queue)))
        try:
            with closing(await self._ways[number].call(call)) as peer:
                return await peer.receive_by(_TYPES, self._own.patience_s)
        except (PeerError, OSError):
            raise ConnectionRefusedError(f"shard {number} is not available") from None

    @asynccontextmanager
    async def serving(
        self, server: Server, links: Links, new_vhosts: list[str]
    ) -> AsyncIterator[None]:
        runtime, tasks = server.runtime, Tasks()
        runtime.hub.census = self._census
        mover = Mover(server, links, self._ways, tasks)
        reception = Reception(server, self._is_in_touch, self._own.patience_s)
        services: dict[type, Callable[[PeerConnection, Any], Awaitable[None]]] = {
            Greet: reception.greet,
            Serve: reception.serve_caller,
            LinkEnd: reception.serve_link,
            AskType: reception.tell_type,
            Fetch: mover.send,
        }
        if self.number == 0:
            self._directory = directory = Directory(runtime, self.count, mover.review)
            services[Subscribe] = directory.feed
            runtime.run(directory.spread, new_vhosts, list(range(self.count)))
        else:
            self._directory = Subscriber(runtime, mover.review, self._news.set)
            tasks.spawn(runtime, self._directory.run(self._ways[0]))
        if server.settings.event_exchange is not None:
            relay = EventRelay(runtime.node, server.settings.event_exchange, self._ways)
            services[Announce] = relay.receive
            tasks.spawn(runtime, relay.run())
        mover.on_outcome = self._directory.note_outcome
        for name in list(runtime.node.placements.all):
            runtime.run(mover.review, name)

        async def answer(kind: type, caller: PeerConnection, body: bytes) -> None:
            with suppress(PeerError, OSError, StorageError):
                await services[kind](caller, msgspec.msgpack.decode(body, type=kind))

        async def take(kind: type, caller: PeerConnection, body: bytes) -> None:
            """The call ends with this term."""
            await asyncio.wait([tasks.spawn(runtime, answer(kind, caller, body))])

        self._own.services = {kind.__name__: partial(take, kind) for kind in services}
        self._server, self._reception = server, reception
        self._news.set()
        try:
            yield
        finally:
            self._own.services = {}
            self._server = self._reception = self._directory = None
            self._news.set()
            await tasks.cancel()

    # The front.

    async def keep_link(self) -> None:
        """Until the front has gone."""
        loop = asyncio.get_running_loop()
        _, link = await loop.create_connection(
            PeerConnection, sock=socket.socket(fileno=self._start.link)
        )
        link.is_authenticated = True
        with closing(link), socket.socket(fileno=self._start.clients) as clients:
            clients.setblocking(False)
            loop.add_reader(clients, self._take_client, clients)
            try:
                with suppress(PeerError, OSError):
                    await first_of(None, self._tell_status(link), self._hear_seats(link))
            finally:
                loop.remove_reader(clients)
                await self._tasks.cancel()

    async def _tell_status(self, link: PeerConnection) -> None:
        told = None
        while True:
            is_leading = self._server is not None and not self._server.runtime.node.stopping
            is_in_sync = is_leading or self._is_in_sync()
            status = Status(
                self._peer_port.port, is_leading, self._is_in_touch(), is_in_sync, self._in_use()
            )
            if status != told and (is_leading or told or self._scrape_follower):
                link.send(told := status)
            await await_beat(self._news)

    async def _hear_seats(self, link: PeerConnection) -> None:
        while True:
            self._seats = await link.receive_by(_SEATS)
            for way, seat in zip(self._ways, self._seats, strict=False):
                way.follow(seat.leader)

    def _take_client(self, clients: socket.socket) -> None:
        with suppress(BlockingIOError):
            data, descriptors, _, _ = socket.recv_fds(clients, MOST_HANDED_BYTES, 1)
            for descriptor in descriptors:  # There is none if the process has too many.
                handed = msgspec.msgpack.decode(data, type=Handed)
                self._tasks.spawn(None, self._admit(socket.socket(fileno=descriptor), handed))

    async def _admit(self, accepted: socket.socket, handed: Handed) -> None:
        client = Leg(self._own.legs)
        call = None if handed.vhost is None else Serve(handed.client, handed.vhost)
        with suppress(OSError, StorageError), accepted:
            if call is not None and self._reception is not None:
                await self._reception.await_vhost(call)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: client, accepted.dup())
            stream, early = client.release(), handed.early + client.early
            scrape = self._server.doors[PROMETHEUS.name] if self._server else self._scrape_follower
            if call is None and scrape is not None:
                await scrape(stream, handed.client.peer(), early)
            elif call is not None and self._reception is not None:
                await self._reception.serve(stream, call, early)
            else:
                stream.abort()

    def _in_use(self) -> int:
        if self._server is None or self.number > 0:
            return 0
        return self._server.runtime.node.placements.shards_in_use()

    def _is_in_touch(self) -> bool:
        directory = self._directory
        return isinstance(directory, Directory) or bool(directory and directory.is_in_touch())

    def _owner(self, vhost: str) -> int:
        if self._server is None:
            raise ConnectionRefusedError("this shard is starting or stopping")
        return max(0, self._server.runtime.node.placements.of(vhost).shard)

    async def _reach(
        self, number: int, request: Forward | Call, protocol: asyncio.Protocol
    ) -> asyncio.Transport:
        try:
            stream = (await self._ways[number].call(request)).release()
        except (PeerError, OSError):
            raise ConnectionRefusedError(f"shard {number} is not available") from None
        adopt(stream, protocol)
        return stream
