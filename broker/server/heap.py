"""When glibc gives freed memory back to the kernel. All of this affects the whole process."""

import asyncio
import ctypes
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from leveret.broker.server.tasks import cancel, spawn
from leveret.storage.sizes import MIB

_POLL_S = 1
_QUIET_CPU_S = 0.05
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


def tune() -> None:
    """By default glibc gives a large read's buffer back after almost every turn, and the next read
    pays for it in page faults. And it gives each thread a heap of its own, which it never trims.
    """
    if _IS_GLIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 8 * MIB)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 16 * MIB)
        _LIBC.mallopt(_M_ARENA_MAX, 1)


@asynccontextmanager
async def trimming() -> AsyncIterator[None]:
    """Give back what a burst has left free, once it is over."""
    task = spawn(None, _trim_when_quiet())
    try:
        yield
    finally:
        await cancel(task)


async def _trim_when_quiet() -> None:
    was_busy = True
    while _IS_GLIBC:
        before_s = time.process_time()
        await asyncio.sleep(_POLL_S)
        is_busy = time.process_time() - before_s > _QUIET_CPU_S
        if was_busy and not is_busy:
            _LIBC.malloc_trim(0)
        was_busy = is_busy
