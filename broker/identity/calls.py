"""Calling a backend that may be slow, down or talking nonsense."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from leveret.broker.auth.attempts import BackendTally
from leveret.broker.identity.backend import Backend, BackendError
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.auth")

T = TypeVar("T")

_MOST_WAITING = 10_000
_LONGEST_WAIT_S = 60
_LOG_EVERY_S = 1.0


class Calls:
    """A few run at once. The others wait in line, for as long as the backend is answering."""

    def __init__(self, backend: Backend, tally: BackendTally) -> None:
        self._backend = backend
        self._tally = tally
        self._slots = asyncio.Semaphore(backend.max_calls)
        self._count = 0
        self._answered_s = self._logged_s = float("-inf")

    async def make(self, call: Callable[[], Awaitable[T]], subject: str) -> T:
        """Raises BackendError, once that is logged and counted. `subject` is for the log."""
        tally = self._tally
        self._count += 1
        tally.calls += 1
        tally.in_flight += 1
        try:
            return await self._in_turn(call)
        except BackendError as error:
            tally.errors += 1
            self._log(subject, error)
            raise
        finally:
            self._count -= 1
            tally.in_flight -= 1

    async def _in_turn(self, call: Callable[[], Awaitable[T]]) -> T:
        if self._count > _MOST_WAITING:
            raise BackendError(f"{_MOST_WAITING} requests are waiting for it already")
        timeout_s, start_s = self._backend.timeout_s, time.monotonic()
        async with self._slots:
            now_s = time.monotonic()
            is_silent = now_s - max(start_s, self._answered_s) >= timeout_s / 2
            if is_silent or now_s - start_s > _LONGEST_WAIT_S:
                raise BackendError("it has yet to answer earlier requests")
            try:
                async with asyncio.timeout(timeout_s):
                    result = await call()
            except TimeoutError:
                raise BackendError(f"it did not answer within {timeout_s:g} s") from None
            except BackendError:
                raise
            except Exception as bug:
                log.exception("the %s backend met an internal error", self._backend.name)
                raise BackendError("an internal error") from bug
        self._answered_s = time.monotonic()
        return result

    def _log(self, subject: str, error: BackendError) -> None:
        """An outage fails every client, so most of its lines are for debugging."""
        is_due = time.monotonic() - self._logged_s >= _LOG_EVERY_S
        if is_due:
            self._logged_s = time.monotonic()
        level = logging.WARNING if is_due else logging.DEBUG
        name, cause = self._backend.name, printable(str(error))
        log.log(level, "the %s backend failed on %s: %s", name, printable(subject[:600]), cause)
