"""A shard's copy of the directory, which it keeps in step with shard 0."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress

from msgspec.msgpack import Decoder

from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.wire import Call, PeerConnection, PeerError
from leveret.broker.engine.core.catalog import PLACEMENT, kind_of
from leveret.broker.engine.operations.directory import directory_keys, follow_entry, name_in
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import first_of
from leveret.broker.shards.directory import LEASE_S, await_beat, usage_of
from leveret.broker.shards.messages import Outcome, Report, Subscribe, Update
from leveret.protocol.content.strings import to_bytes, to_text

log = logging.getLogger("leveret.shards")

_UPDATES = Decoder(Update)
_RETRY_S = 0.05
_ENTRIES_PER_STEP = 100


class Subscriber:
    def __init__(
        self, runtime: Runtime, review: Callable[[str], None], on_touch: Callable[[], None]
    ) -> None:
        """`review` hears of each placement that changes, and `on_touch` of each lease."""
        self._runtime = runtime
        self._node = runtime.node
        self._review = review
        self._on_touch = on_touch
        self._version = -1
        self._lease_end_s = -math.inf
        self._outcomes: dict[str, Outcome] = {}
        self._news = asyncio.Event()

    def is_in_touch(self) -> bool:
        return time.monotonic() < self._lease_end_s

    def note_outcome(self, vhost: str, outcome: Outcome) -> None:
        self._outcomes[vhost] = outcome
        self._news.set()

    async def run(self, first_shard: Forwarder) -> None:
        while True:
            with suppress(PeerError, OSError):
                call = Call.of(Subscribe(self._node.shard))
                with closing(await first_shard.call(call, LEASE_S)) as peer:
                    self._version = -1
                    await first_of(self._runtime, self._report(peer), self._follow(peer))
            await asyncio.sleep(_RETRY_S)

    async def _report(self, peer: PeerConnection) -> None:
        node = self._node
        while True:
            outcomes = [(to_bytes(name), each) for name, each in self._outcomes.items()]
            strays = [to_bytes(name) for name in node.vhosts if self._is_stray(name)]
            alarms = self._runtime.hub.alarms.names()
            peer.send(
                Report(time.monotonic(), self._version, outcomes, strays, alarms, usage_of(node))
            )
            await peer.drain()
            await await_beat(self._news)

    async def _follow(self, peer: PeerConnection) -> None:
        gone: dict[bytes, bytes | None] = dict.fromkeys(directory_keys(self._node))
        while True:
            update = await peer.receive_by(_UPDATES, 2 * LEASE_S)
            for count, (key, value) in enumerate((gone | update.entries).items(), 1):
                self._apply(key, value)
                if count % _ENTRIES_PER_STEP == 0:
                    await asyncio.sleep(0)
            if update.version != self._version:
                self._news.set()
            gone, self._version = {}, update.version
            self._node.clients.elsewhere = {to_text(name): usage for name, usage in update.usage}
            self._lease_end_s = max(self._lease_end_s, update.heard_s + LEASE_S)
            self._on_touch()

    def _apply(self, key: bytes, value: bytes | None) -> None:
        if follow_entry(self._node, key, value) and kind_of(key) == PLACEMENT:
            self._outcomes.pop(name_in(key), None)
            self._review(name_in(key))

    def _is_stray(self, vhost: str) -> bool:
        shard, target, leftover, _ = self._node.placements.of(vhost)
        return self._version >= 0 and self._node.shard not in (shard, target, leftover)
