"""Python's garbage collector, which stops everything while it walks the objects that it knows.

All of this affects the whole process.
"""

import gc
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import TypeVar

T = TypeVar("T")

_NEVER = 2**31 - 1
_SLOWEST_BLOCKS_PER_S = 1_000_000
"""Several times slower than a full collection has been measured."""


@asynccontextmanager
async def uncollected(loading: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Enter a context, and keep the collector off what that loads until it is left.

    Nearly all of it stays, so walking it would only take time.
    """
    async with AsyncExitStack() as stack:
        gc.disable()
        try:
            loaded = await stack.enter_async_context(loading)
            gc.freeze()
            stack.callback(gc.unfreeze)
        finally:
            gc.enable()
        yield loaded


class FullCollections:
    """For whoever must prepare for each one. They fall due about when Python would make them."""

    def __init__(self) -> None:
        self._thresholds = gc.get_threshold()
        self._blocks = sys.getallocatedblocks()

    @contextmanager
    def taken_over(self) -> Iterator[None]:
        gc.set_threshold(*self._thresholds[:2], _NEVER)
        try:
            yield
        finally:
            gc.set_threshold(*self._thresholds)

    def is_due(self) -> bool:
        is_time = gc.get_count()[2] > self._thresholds[2]
        return is_time and sys.getallocatedblocks() > self._blocks * 5 // 4

    def longest_s(self) -> int:
        """How long the next may take on a busy machine."""
        return 1 + sys.getallocatedblocks() // _SLOWEST_BLOCKS_PER_S

    def collect(self) -> None:
        gc.collect()
        self._blocks = sys.getallocatedblocks()
