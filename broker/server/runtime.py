"""Store, engine and hub, driven by an event loop: it reads the clocks and asks for turns."""

import asyncio
import platform
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from leveret.broker import __version__
from leveret.broker.engine.node.node import Node
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import Limits
from leveret.broker.server.keeper import Keeper
from leveret.broker.server.machine import default_cluster_name
from leveret.protocol.content.errors import ConnectionFault, Reply
from leveret.protocol.content.tables import Table
from leveret.storage.errors import StorageError

IS_COMPILED = "leveret.compiled__mypyc" in sys.modules


def _identity() -> Table:
    return {
        "product": "Leveret",
        "version": __version__,
        "cluster_name": default_cluster_name(),
        "platform": f"Python {platform.python_version()}",
    }


def _monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class Runtime:
    """Whatever touches the hub or the engine from outside a turn calls `wake` first."""

    def __init__(self, keeper: Keeper, limits: Limits, clock_offset_ms: int = 0) -> None:
        self._loop = asyncio.get_running_loop()
        self.failure: Exception | None = None
        self.failed = asyncio.Event()
        self.clock_offset_ms = clock_offset_ms
        """Added to the wall clock by which messages age."""
        self._turn_is_due = False
        self._alarm_clock: asyncio.TimerHandle | None = None
        self._alarm_ms = 0
        self._turned = asyncio.Event()
        self._closed = False
        self._keeper = keeper
        keeper.owner = self
        self.store = keeper.store
        self.node = Node(self.store, self._wall_ms())
        self.hub = Hub(self.node, limits, _identity(), _monotonic_ms())
        self.wake()

    def wake(self) -> None:
        """Set the clocks, and see that a turn follows whatever the caller is about to do."""
        if not self._turn_is_due:
            self._turn_is_due = True
            self.hub.set_clocks(_monotonic_ms(), self._wall_ms())
            self._loop.call_soon(self._turn)

    def run(self, action: Callable[..., None], *arguments: object) -> None:
        """Call into the hub from the event loop. An exception there stops the broker."""
        self.wake()
        try:
            action(*arguments)
        except Exception as error:  # noqa: BLE001 - whoever awaits `failed` reports it
            self.fail(error)

    def is_turn_due(self) -> bool:
        return self._turn_is_due

    def fail(self, error: Exception) -> None:
        """Stop for good: nothing more is written, confirmed or delivered."""
        if self.failure is None:
            self.failure = error
            self.failed.set()
            self._turned.set()
            self._drop_connections("the broker has failed")

    async def next_turn(self) -> None:
        """Wait until a turn has been run. Raises StorageError if none ever will be."""
        if self.failure is None:
            self._turned.clear()
            await self._turned.wait()
        if self.failure is not None:
            raise StorageError(str(self.failure)) from self.failure

    async def commit(self, position: int) -> None:
        """Wait until the log is committed up to a position."""
        self.wake()
        while self.store.committed() < position:
            await self.next_turn()

    def dismiss_clients(self) -> None:
        """Close their connections, and take no more."""
        self.wake()
        self.node.stopping = True
        farewell = ConnectionFault(
            Reply.CONNECTION_FORCED, "broker forced connection closure with reason 'shutdown'"
        )
        for connection in list(self.hub.connections):
            connection.close(farewell)

    async def close(self) -> None:
        """Send clients away, sync, and stop. Sets `failure` if not everything could be synced."""
        self.dismiss_clients()
        try:
            while not self.store.wind_down() or self.hub.connections:
                await self.next_turn()
            if self.store.committer.stuck:
                self.fail(StorageError("the disk is full: what was not yet confirmed is lost"))
        except StorageError:
            pass  # It is in `failure`.
        finally:
            self._closed = True
            self._drop_connections("the broker is stopping")
            if self._alarm_clock is not None:
                self._alarm_clock.cancel()
            await self._keeper.close()

    def _drop_connections(self, reason: str) -> None:
        for connection in list(self.hub.connections):
            with suppress(Exception):  # Its socket goes first, and a failed engine may raise again.
                connection.drop(reason)

    def _wall_ms(self) -> int:
        return time.time_ns() // 1_000_000 + self.clock_offset_ms

    def _turn(self) -> None:
        self._turn_is_due = False
        if self._closed or self.failure is not None:
            return
        try:
            delay_ms = self.hub.turn()
        except Exception as error:  # noqa: BLE001 - whoever awaits `failed` reports it
            self.fail(error)
            return
        self._turned.set()
        if delay_ms == 0:
            self.wake()
        elif self._alarm_clock is None or self.hub.now_ms + delay_ms < self._alarm_ms:
            if self._alarm_clock is not None:
                self._alarm_clock.cancel()
            self._alarm_ms = self.hub.now_ms + delay_ms
            self._alarm_clock = self._loop.call_later(delay_ms / 1000, self._ring)

    def _ring(self) -> None:
        self._alarm_clock = None
        self.wake()
