"""Browsing a queue from a coroutine."""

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
    while left > 0:
        pages: list[list[Browsed]] = []
        runtime.wake()
        browser.read(pages.append)
        await runtime.next_turn()
        while not pages:
            await runtime.next_turn()
        if not pages[0]:
            return
        for each in pages[0][:left]:
            yield each
        left -= len(pages[0])
