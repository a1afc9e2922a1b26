"""Browsing a queue from a coroutine."""

import asyncio
from collections.abc import AsyncGenerator

from leveret.broker.engine.queues.browse import Browsed, Browser
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.server.runtime import Runtime


async def browse(
    runtime: Runtime, queue: Queue, limit: int | None, offset: int = 0
) -> AsyncGenerator[Browsed, None]:
    """Some ready messages of a queue. Clients are served between one page and the next."""
    browser = Browser(queue, offset)
    left = queue.ready_count() if limit is None else limit
    pages: list[list[Browsed]] = []
    while left > 0:
        runtime.run(browser.read, pages.append)
        await asyncio.sleep(0)
        await runtime.until(lambda: pages)
        if not (page := pages.pop()):
            return
        for each in page[:left]:
            yield each
        left -= len(page)
