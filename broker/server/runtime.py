"""A store with the engine and the hub on it, driven by an event loop."""

import platform
import sys
import time
from contextlib import suppress

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.node.restore import restore
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import Limits
from leveret.broker.server.hasher import Hasher
from leveret.broker.server.loading import run_in_slices
from leveret.broker.server.machine import default_cluster_name
from leveret.broker.server.shard import Shard
from leveret.broker.server.store_runner import StoreRunner, monotonic_ms
from leveret.broker.server.workers import OpenStore
from leveret.protocol.content.errors import ConnectionFault, Reply
from leveret.protocol.content.tables import Table
from leveret.storage.errors import StorageError

PLATFORM = f"Python {platform.python_version()}"
IS_COMPILED = "leveret.compiled__mypyc" in sys.modules
_IDLE_MS = 1000


def _identity() -> Table:
    return {
        "product": "Leveret",
        "product_version": __version__,
        "version": RABBITMQ_VERSION,
        "cluster_name": default_cluster_name(),
        "platform": PLATFORM,
    }


class Runtime(StoreRunner):
    """Call `load`, and then `start`. Until then nothing is written, confirmed or delivered."""

    def __init__(
        self,
        opened: OpenStore,
        limits: Limits,
        clock_offset_ms: int = 0,
        shard: Shard | None = None,
    ) -> None:
        super().__init__(opened)
        self.shard = shard
        """None unless there are several."""
        self.clock_offset_ms = clock_offset_ms
        """Added to the wall clock by which messages age."""
        self.node = Node(self.store, self._wall_ms(), shard.number if shard else 0, restored=False)
        self.hub = Hub(self.node, limits, _identity(), monotonic_ms())
        self.hasher = Hasher(self.node)
        self._has_started = False

    async def load(self) -> None:
        await run_in_slices(restore(self.node))
        self.node.audit_log.start(self.hub.limits.audit_bytes)

    def start(self) -> None:
        self._has_started = True
        self.wake()

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            super().fail(error)
            self.drop_connections("the broker has failed")

    async def commit(self, position: int) -> None:
        """Wait until the log is committed up to a position."""
        await self.until(lambda: self.store.committed() >= position)

    def stop_serving(self) -> None:
        """Close the clients' connections, and take no more."""
        self.node.stopping = True
        self.close_connections("shutdown")
        self.run(self.node.histories.note_stop)

    def close_connections(self, reason: str) -> None:
        error = ConnectionFault(
            Reply.CONNECTION_FORCED, f"broker forced connection closure with reason '{reason}'"
        )
        for connection in list(self.hub.connections):
            self.run(connection.close, error)

    def drop_connections(self, reason: str) -> None:
        for connection in list(self.hub.connections):
            with suppress(Exception):  # Its socket goes first, and a failed engine may raise again.
                connection.drop(reason)

    async def _wind_down(self) -> None:
        if not self._has_started:
            return
        self.stop_serving()
        try:
            await self.until(lambda: self.store.wind_down() and not self.hub.connections)
        finally:
            self.drop_connections("the broker is stopping")
        if self.store.committer.stuck:
            self.fail(StorageError("the disk is full: what was not yet confirmed is lost"))

    def _work(self) -> int:
        return self.hub.turn() if self._has_started else _IDLE_MS

    def _set_clocks(self) -> None:
        self._now_ms = monotonic_ms()
        self.hub.set_clocks(self._now_ms, self._wall_ms())

    def _wall_ms(self) -> int:
        return int(time.time() * 1000) + self.clock_offset_ms
