"""An open store on the event loop: its turns, those who wait for them, and its failure.

Nothing is written, confirmed or delivered until a turn runs. So whatever touches the store or the
engine from outside a turn must ask for one, and there are two ways in that do: a callback from the
loop goes through `StoreRunner.run`, and a coroutine through `tasks.py`.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from leveret.broker.engine.core.failures import is_fatal
from leveret.broker.server.workers import OpenStore
from leveret.storage.errors import StorageError


def monotonic_ms() -> int:
    return int(time.monotonic() * 1000)


class StoreRunner(ABC):
    """A broker's is a `Runtime`, and a cluster's follower has one with no engine."""

    def __init__(self, opened: OpenStore) -> None:
        self.failure: Exception | None = None
        self.failed = asyncio.Event()
        self.turns = 0
        self.is_turn_due = False
        self._loop = asyncio.get_running_loop()
        self._now_ms = monotonic_ms()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_ms = 0
        self._waiters: dict[asyncio.Event, Callable[[], object]] = {}
        self._attach(opened)

    @abstractmethod
    def _work(self) -> int:
        """Do a turn's work, and return how many milliseconds may pass until the next."""

    def _set_clocks(self) -> None:
        self._now_ms = monotonic_ms()

    def wake(self) -> None:
        """Set the clocks, and see that a turn follows whatever the caller is about to do."""
        if not self.is_turn_due:
            self.is_turn_due = True
            self._set_clocks()
            self._loop.call_soon(self._turn)

    def run(self, action: Callable[..., None], *arguments: object) -> None:
        """Call into the store or the hub from the event loop. Any exception stops the broker."""
        self.wake()
        try:
            action(*arguments)
        except Exception as error:  # noqa: BLE001 - `close` raises it
            self.fail(error)

    def run_with_turn(self, action: Callable[..., None], *arguments: object) -> None:
        """Like `run`, but the turn does not wait for the event loop to look at its sockets."""
        if self.is_turn_due:
            self.run(action, *arguments)
        else:
            self.is_turn_due = True
            self._set_clocks()
            self.run(action, *arguments)
            self._turn()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something that is checked after each turn. Raises StorageError on a failure."""
        while self.failure is None and not condition():
            self.wake()
            waiter = asyncio.Event()
            self._waiters[waiter] = condition
            try:
                await waiter.wait()
            finally:
                del self._waiters[waiter]
        if self.failure is not None:
            raise StorageError(str(self.failure)) from self.failure

    def fail(self, error: Exception) -> None:
        """Stop for good: nothing more is written, confirmed or delivered."""
        if self.failure is None:
            self.failure = error
            self.failed.set()
            for waiter in self._waiters:
                waiter.set()

    def fail_if_fatal(self, bug: Exception) -> None:
        """For whoever catches a bug, and would otherwise carry on."""
        if is_fatal(bug):
            self.fail(bug)

    async def close(self) -> None:
        """Sync and stop, unless that is done. Raises whatever has made the store fail."""
        if self._is_attached:
            try:
                with suppress(StorageError):  # It is in `failure`.
                    await self._wind_down()
            finally:
                await self.detach().close()
        if self.failure is not None:
            raise self.failure

    def detach(self) -> OpenStore:
        """Run no more turns, and give up the store, still open."""
        self._is_attached = False
        self._cancel_timer()
        return self._opened

    def _attach(self, opened: OpenStore) -> None:
        self._opened, self.store, self._is_attached = opened, opened.store, True
        for worker in opened.workers:
            worker.owner = self

    async def _wind_down(self) -> None:
        await self.until(self.store.wind_down)

    def _turn(self) -> None:
        self.is_turn_due = False
        if not self._is_attached or self.failure is not None:
            return
        self.turns += 1
        try:
            delay_ms = self._work()
            for waiter, condition in self._waiters.items():
                if condition():
                    waiter.set()
        except Exception as error:  # noqa: BLE001 - `close` raises it
            self.fail(error)
            return
        if delay_ms == 0:
            self.wake()
        elif self._timer is None or self._now_ms + delay_ms < self._timer_ms:
            self._cancel_timer()
            self._timer_ms = self._now_ms + delay_ms
            self._timer = self._loop.call_later(delay_ms / 1000, self.run, self._cancel_timer)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
