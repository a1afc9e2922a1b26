"""Browsing a queue from a coroutine. Clients are served between one slice and the next."""

import asyncio
from collections.abc import AsyncGenerator

from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.queues.browse import Browsed, Browser
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.server.runtime import Runtime
from leveret.storage.formats.message import Message


async def read_slice(runtime: Runtime, browser: Browser) -> list[Browsed]:
    slices: list[list[Browsed]] = []
    runtime.run(browser.read, slices.append)
    await asyncio.sleep(0)
    await runtime.until(lambda: slices)
    return [each for each in slices.pop() if await _is_wanted(browser.filter, each.message)]


async def _is_wanted(wanted: MessageFilter, message: Message) -> bool:
    if not wanted.is_long_search(message):
        return True
    for is_found in wanted.search_long_body(message):
        if is_found:
            return True
        await asyncio.sleep(0)
    return False


async def browse(
    runtime: Runtime, queue: Queue, limit: int | None
) -> AsyncGenerator[Browsed, None]:
    """The first ready messages of a queue."""
    browser = Browser(queue)
    left = queue.ready_count() if limit is None else limit
    while left > 0 and not browser.is_done():
        found = await read_slice(runtime, browser)
        for each in found[:left]:
            yield each
        left -= len(found)
