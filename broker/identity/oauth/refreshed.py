"""A copy of something that is kept elsewhere, which clients can ask to have read again."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from leveret.broker.identity.backend import BackendError
from leveret.broker.server.tasks import Tasks

T = TypeVar("T")
Clock = Callable[[], float]

PAUSE_S = 1
"""The least time from the end of one reading to the start of the next."""


class Refreshed(Generic[T]):
    """However many ask, one reading is in flight. One that fails leaves the value as it was."""

    def __init__(self, value: T, read: Callable[[], Awaitable[T]], clock: Clock) -> None:
        self.value = value
        self._read = read
        self._clock = clock
        self._flight = Tasks()
        self._ended_s = -math.inf
        self._problem = ""

    def age_s(self) -> float:
        """Since the last reading, whether or not it failed."""
        return self._clock() - self._ended_s

    async def refresh(self) -> T:
        """Wait for the next reading to end. Raises BackendError if it fails."""
        if not self._flight:
            self._flight.spawn(None, self._fly())
        await asyncio.wait(self._flight)  # It goes on if this caller is cancelled.
        if self._problem:
            raise BackendError(self._problem)
        return self.value

    async def close(self) -> None:
        await self._flight.cancel()

    async def _fly(self) -> None:
        await asyncio.sleep(max(0, PAUSE_S - self.age_s()))
        try:
            self.value, self._problem = await self._read(), ""
        except BackendError as error:
            self._problem = str(error)
        finally:
            self._ended_s = self._clock()
