"""Bringing every shard's events to the one that has the event exchange."""

import asyncio
import logging
from contextlib import closing, suppress

from msgspec.msgpack import Decoder

from leveret.broker.cluster import wire
from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.node.placements import NOWHERE
from leveret.broker.shards.messages import Announce
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.tables import Table, decode_table, encode_table
from leveret.storage.sizes import MIB

log = logging.getLogger("leveret.events")

_EVENTS = Decoder(list[tuple[str, bytes]])
_MOST_BYTES = 4 * MIB
_RETRY_S = 0.2


class EventRelay:
    """Events that are on their way when a shard fails are lost, as they are at any crash."""

    def __init__(self, node: Node, vhost: str, ways: list[Forwarder]) -> None:
        self._node = node
        self._vhost = vhost
        self._ways = ways
        self._waiting: list[tuple[str, bytes]] = []
        self._waiting_bytes = 0
        self._news = asyncio.Event()
        node.events.relay = node.events.listener = self._take

    async def run(self) -> None:
        while await self._news.wait():
            with suppress(PeerError, OSError):
                await self._send_all(self._owner())
            await asyncio.sleep(_RETRY_S)

    async def receive(self, caller: PeerConnection, _: Announce) -> None:
        caller.send(wire.Taken())
        while True:
            for name, fields in await caller.receive_by(_EVENTS):
                self._take(name, decode_table(fields))

    def _owner(self) -> int:
        placement = self._node.placements.of(self._vhost)
        return placement.shard if placement.target == NOWHERE else NOWHERE

    def _take(self, name: str, fields: Table) -> None:
        if self._owner() == self._node.shard:
            if self._node.events.exchange is not None:
                self._node.events.exchange(name, fields)
        elif self._waiting_bytes < _MOST_BYTES:
            with suppress(ChannelError):  # A table may be nested too deeply to go inside another.
                self._waiting.append((name, encoded := encode_table(fields)))
                self._waiting_bytes += len(encoded)
                self._news.set()
            if self._waiting_bytes >= _MOST_BYTES:
                log.warning("dropping events, which come faster than their shard takes them")

    async def _send_all(self, owner: int) -> None:
        if owner == NOWHERE:
            return
        with closing(await self._ways[owner].call(wire.Call.of(Announce()))) as peer:
            while await self._news.wait() and self._owner() == owner and peer.is_open():
                self._news.clear()
                events, self._waiting, self._waiting_bytes = self._waiting, [], 0
                peer.send(events)
                await peer.drain()
