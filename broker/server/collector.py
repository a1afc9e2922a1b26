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

from leveret.broker.engine.node.node import Node

T = TypeVar("T")

_NEVER = 2**31 - 1
_BLOCK_BYTES = 48
"""The blocks of a queue, a binding or a consumer average more than this."""
_POLL_S = 1
_MANY_GONE = 1000
_LASTING_CHECKS = 60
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
    in use. Here growth counts only if the account of memory does not explain it, and it either
    lasts or follows the end of many clients. A passing load, or a queue, is freed with no
    collection.
    """

    def __init__(self, node: Node) -> None:
        self._memory, self._churn = node.memory, node.churn
        self._gone = self._count_gone()
        self._checks_in_excess = 0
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
        """Ask about once a second, as it keeps track of the least that was unexplained."""
        unexplained = self._unexplained_blocks()
        self._unexplained = min(self._unexplained, unexplained)
        is_in_excess = unexplained - self._unexplained > sys.getallocatedblocks() // 4
        self._checks_in_excess = self._checks_in_excess + 1 if is_in_excess else 0
        if not is_in_excess or gc.get_count()[2] <= self._thresholds[2]:
            return False
        has_lasted = self._checks_in_excess > _LASTING_CHECKS
        return has_lasted or self._count_gone() - self._gone > _MANY_GONE

    def longest_s(self) -> int:
        """How long the next may take on a busy machine."""
        return 1 + sys.getallocatedblocks() // _SLOWEST_BLOCKS_PER_S

    def collect(self) -> None:
        gc.collect()
        self._unexplained, self._gone = self._unexplained_blocks(), self._count_gone()

    async def run(self) -> None:
        """Make each as it falls due."""
        with self.taken_over():
            while True:
                await asyncio.sleep(_POLL_S)
                if self.is_due():
                    self.collect()

    def _count_gone(self) -> int:
        churn = self._churn
        return churn.connection_closed + churn.channel_closed

    def _unexplained_blocks(self) -> int:
        return sys.getallocatedblocks() - self._memory.object_bytes() // _BLOCK_BYTES
