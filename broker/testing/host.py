"""An embedded broker as its own loop sees it: one server after another, on the same port and disk.

Controls take turns, and each begins by catching up with what clients have already sent. So a
test's steps take effect in the order it wrote them, even where AMQP has no reply to wait for.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from leveret.broker.engine.core.incidents import KEPT
from leveret.broker.engine.history.search import Query
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.operations.looking_back import HistoryEvent
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.faults import Faults
from leveret.broker.server.first_user import add_first_user
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.server import Server
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Waking
from leveret.broker.serving import serve
from leveret.broker.testing import controls, history, inspection
from leveret.broker.testing.inspection import QueuedMessage
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import StorageError

_CATCH_UP_S = 1.0
"""Clients that never pause are not waited for any longer than this."""
_POLL_S = 0.002
_BODIES_SHOWN = 5
_BODY_BYTES_SHOWN = 100


class Host:
    def __init__(self, settings: Settings, has_input: Callable[[], bool]) -> None:
        self.settings = settings
        """Once started, with the ports that were picked."""
        self._has_input = has_input
        self._disk = None if settings.data_dir else MemoryDisk()
        self._server: Server | None = None
        self._serving = AsyncExitStack()
        self._lock = asyncio.Lock()
        self._earlier_unroutable: list[str] = []
        self._earlier_errors: list[str] = []

    async def start(self) -> None:
        async with self._lock:
            await self._open(clock_offset_ms=0)

    async def stop(self) -> None:
        async with self._lock:
            if self._server is not None:
                with suppress(StorageError):  # Closing raises it.
                    await self._catch_up()
                await self._close()

    async def restart(self) -> None:
        async with self._in_control() as old:
            self._earlier_unroutable += inspection.unroutable(old)
            self._earlier_errors += inspection.protocol_errors(old)
            del self._earlier_unroutable[:-KEPT], self._earlier_errors[:-KEPT]
            await self._close()
            await self._open(old.clock_offset_ms)

    async def apply(self, control: Callable[..., None], *arguments: object) -> None:
        async with self._in_control() as runtime:
            runtime.run(control, runtime, *arguments)
            await controls.settle(runtime)

    async def advance(self, span_ms: int) -> None:
        async with self._in_control() as runtime:
            await controls.advance(runtime, span_ms)

    async def messages(self, vhost: str, name: str, limit: int | None) -> list[QueuedMessage]:
        async with self._in_control() as runtime:
            queue = self._find(vhost, name)
            if queue is None:
                raise LookupError(f"no queue {name!r} in vhost {vhost!r}\n{self._report()}")
            return await inspection.messages(runtime, queue, limit)

    async def history(self, vhost: str, query: Query) -> list[HistoryEvent]:
        async with self._in_control() as runtime:
            return await history.events(runtime, vhost, query)

    async def rewind(
        self, vhost: str, queue: str, destination: str | None, wanted: MessageFilter
    ) -> int:
        async with self._in_control() as runtime:
            return await history.rewind(runtime, vhost, queue, destination, wanted)

    async def wait_for(
        self, vhost: str, name: str, count: int, timeout_s: float
    ) -> list[QueuedMessage]:
        deadline = time.monotonic() + timeout_s
        while True:
            async with self._in_control() as runtime:
                queue = self._find(vhost, name)
                if queue is not None and _holds(queue, count):
                    found = await inspection.messages(runtime, queue, None)
                    if len(found) >= count:  # A consumer may have taken some meanwhile.
                        return found
                if time.monotonic() >= deadline:
                    wanted = f"hold {count} or more messages" if count else "become empty"
                    raise TimeoutError(
                        f"queue {name!r} in vhost {vhost!r} did not {wanted} in {timeout_s:g} s\n"
                        f"{await self._contents(queue)}\n{self._report()}"
                    )
            await asyncio.sleep(_POLL_S)

    async def report(self) -> str:
        async with self._lock:
            if self._server is None:
                return "The broker is not running."
            with suppress(StorageError):  # The report names it.
                await self._catch_up()
            return self._report()

    @property
    def _runtime(self) -> Runtime:
        if self._server is None:
            raise RuntimeError("the broker is not running")
        return self._server.runtime

    async def _open(self, clock_offset_ms: int) -> None:
        settings = self.settings
        server = self._server = await self._serving.enter_async_context(
            serve(settings, self._disk, clock_offset_ms, faults=Faults())
        )
        self.settings = server.settings
        node = server.runtime.node
        # The daemon makes no user beside a definitions file, but the URL has to work.
        if settings.definitions is not None and settings.default_user not in node.users:
            await Waking(server.runtime, add_first_user(node, server.runtime.hasher, settings))

    async def _close(self) -> None:
        controls.disconnect_clients(self._runtime)
        self._server = None
        await self._serving.aclose()

    @asynccontextmanager
    async def _in_control(self) -> AsyncIterator[Runtime]:
        async with self._lock:
            await self._catch_up()
            yield self._runtime

    async def _catch_up(self) -> None:
        runtime = self._runtime
        hub, store = runtime.hub, runtime.store
        deadline = time.monotonic() + _CATCH_UP_S
        await controls.settle(runtime)
        while time.monotonic() < deadline:
            # A channel that waits for the log may have more input in its backlog.
            waiting = hub.runnable or hub.throttled or store.committed() < store.barrier()
            if not (waiting or runtime.is_turn_due or self._has_input()):
                return
            await controls.settle(runtime)

    def _find(self, vhost: str, name: str) -> Queue | None:
        found = self._runtime.node.vhosts.get(vhost)
        return found.queues.get(name) if found else None

    async def _contents(self, queue: Queue | None) -> str:
        if queue is None:
            return "There is no such queue."
        first = await inspection.messages(self._runtime, queue, _BODIES_SHOWN)
        lines = [f"{each.body[:_BODY_BYTES_SHOWN]!r} ({len(each.body)} bytes)" for each in first]
        return inspection.section("Its first messages", lines)

    def _report(self) -> str:
        return inspection.report(self._runtime, self._earlier_unroutable, self._earlier_errors)


def _holds(queue: Queue, count: int) -> bool:
    if count:
        return queue.ready_count() >= count
    return queue.ready_count() == 0 and inspection.out_count(queue) == 0
