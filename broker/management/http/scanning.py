"""A request's walk through a queue: what it chooses, how long it may take, and its cursor."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Annotated

from msgspec import Meta, Struct

from leveret.broker.auth.principal import READ
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.messages.ids import parse_id
from leveret.broker.engine.operations.finding import open_browser
from leveret.broker.engine.queues.browse import Bookmark, Browsed, Browser
from leveret.broker.engine.queues.selection import STATES, Ids, Selection
from leveret.broker.management.http.asking import answered
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.filters import conditions_in_query
from leveret.broker.management.http.replies import bad_request, not_found
from leveret.broker.server.browsing import read_slice

_LONGEST_MS = 5000
_CURSOR = re.compile(r"[0-9a-f]{1,15}(\.[0-9a-f]{1,15}){4}")


class _Query(Struct):
    state: str | None = None
    cursor: str | None = None
    scan_ms: Annotated[int, Meta(ge=0, le=_LONGEST_MS)] = _LONGEST_MS


def filter_in_query(call: Call, *others: type[Struct]) -> MessageFilter:
    """It refuses a parameter that is not a filter's, a walk's, or a field of `others`."""
    return conditions_in_query(call, _Query, *others).to_filter(call.node.scheduler.now_ms)


def browser_for(
    call: Call, message_filter: MessageFilter, states: Iterable[str], offset: int = 0
) -> Browser:
    """For the path's queue. The query string may name other states, and give a cursor."""
    query = call.query(_Query)
    if query.state is not None:
        states = STATES if query.state == "all" else query.state.split(",")
        if not set(states) <= set(STATES):
            raise bad_request(f"state must be all, or some of {','.join(STATES)}")
    selection = Selection(states, message_filter)
    browser = open_browser(call.session(), call.path["queue"], selection, offset)
    if query.cursor is not None:
        if not _CURSOR.fullmatch(query.cursor):
            raise bad_request("the cursor is not one that the broker gave")
        browser.resume(Bookmark(*(int(part, 16) for part in query.cursor.split("."))))
    return browser


async def slices(call: Call, browser: Browser) -> AsyncGenerator[list[Browsed], None]:
    """To the end. It fails if the queue goes meanwhile, or the user's right to read it."""
    while not browser.is_done():
        found = await read_slice(call.runtime, browser)
        await answered(call.session().access.check, READ, "queue", browser.queue.name)
        if call.request.transport is None:
            raise ConnectionResetError
        yield found
    if browser.queue.deleted:
        raise not_found(f"{browser.queue.describe()} was deleted")


async def scan(call: Call, browser: Browser, take: Callable[[Browsed], bool]) -> Json:
    """Offer messages to `take`, until it says that it has had enough or the time is up.

    Returns the answer's fields about its progress.
    """
    bookmark, scanned = browser.bookmark(), 0
    end_s = time.monotonic() + call.query(_Query).scan_ms / 1000
    with suppress(TimeoutError, ConnectionResetError):  # A slow disk only ends it early.
        async with asyncio.timeout(_LONGEST_MS / 1000), aclosing(slices(call, browser)) as walk:
            async for found in walk:
                last = next((index for index, each in enumerate(found) if not take(each)), None)
                rest = [] if last is None else found[last + 1 :]
                bookmark = browser.bookmark_at(rest[0]) if rest else browser.bookmark()
                scanned = rest[0].scanned if rest else browser.scanned
                if last is not None or time.monotonic() >= end_s:
                    break
    cursor = {} if bookmark is None else {"cursor": ".".join(f"{part:x}" for part in bookmark)}
    return {"scanned": scanned, **cursor}


async def find(call: Call) -> Browsed:
    """The message whose id is in the path."""
    session, name = call.session(), call.path["queue"]
    queue = session.queue_to_read(name)
    ids = Ids(call.node.store, [parse_id(call.path["id"])])
    browser = open_browser(session, name, Selection(STATES, ids=ids))
    with suppress(ConnectionResetError):
        async with aclosing(slices(call, browser)) as walk:
            async for found in walk:
                if found:
                    return found[0]
    raise not_found(f"no message '{call.path['id']}' in {queue.describe()}")
