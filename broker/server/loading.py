"""Loading, which takes as long as there is much to load, without holding up the event loop."""

import asyncio
import time
from collections.abc import Iterable

_SLICE_S = 0.01
"""No client is served yet, but a call to etcd takes about ten passes of the loop."""


async def run_in_slices(steps: Iterable[object]) -> None:
    end_s = time.monotonic() + _SLICE_S
    for _ in steps:
        if time.monotonic() > end_s:
            await asyncio.sleep(0)
            end_s = time.monotonic() + _SLICE_S
