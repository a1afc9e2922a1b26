"""Taking a snapshot of a running broker's store, and reading it without holding up the loop."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from leveret.broker.server.runtime import Runtime
from leveret.storage.snapshot import PIECE_BYTES, Snapshot


@asynccontextmanager
async def taken(runtime: Runtime) -> AsyncIterator[Snapshot]:
    """For the length of the block. Raises StorageError."""
    snapshot, memory, charged_bytes = Snapshot(runtime.store), runtime.node.memory, 0
    try:
        await runtime.until(snapshot.take)
        await asyncio.to_thread(snapshot.prepare)
        charged_bytes = 2 * PIECE_BYTES + snapshot.memory_bytes()
        memory.input_bytes += charged_bytes
        yield snapshot
    finally:
        memory.input_bytes -= charged_bytes
        snapshot.close()


async def off_the_loop(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        yield piece
