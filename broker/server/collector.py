"""Python's garbage collector, which stops everything while it walks the objects that it knows.

All of this affects the whole process.
"""

import asyncio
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

from leveret.broker.engine.core.memory import Memory

T = TypeVar("T")

_NEVER = 2**31 - 1
_BLOCK_BYTES = 48
"""The blocks of a queue, a binding or a consumer average more than this."""
_POLL_S = 1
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
    """Python makes one whenever the heap has grown by a quarter, though the growth may all be
    in use. Here growth counts only if the account of memory does not explain it.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._thresholds = gc.get_threshold()
        self._unexplained = self._unexplained_blocks()

    @contextmanager
    def taken_over(self) -> Iterator[None]:
        gc.set_threshold(*self._thresholds[:2], _NEVER)
        try:
            yield
        finally:
            gc.set_threshold(*self._thresholds)

    def is_due(self) -> bool:
        """Ask often, as it keeps track of the least that was unexplained."""
        unexplained = self._unexplained_blocks()
        self._unexplained = min(self._unexplained, unexplained)
        is_time = gc.get_count()[2] > self._thresholds[2]
        return is_time and unexplained - self._unexplained > sys.getallocatedblocks() // 4

    def longest_s(self) -> int:
        """How long the next may take on a busy machine."""
        return 1 + sys.getallocatedblocks() // _SLOWEST_BLOCKS_PER_S

    def collect(self) -> None:
        gc.collect()
        self._unexplained = self._unexplained_blocks()

    async def run(self) -> None:
        """Make each as it falls due."""
        with self.taken_over():
            while True:
                await asyncio.sleep(_POLL_S)
                if self.is_due():
                    self.collect()

    def _unexplained_blocks(self) -> int:
        return sys.getallocatedblocks() - self._memory.object_bytes() // _BLOCK_BYTES
