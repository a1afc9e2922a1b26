"""Long work on lanes that may be on disk, written as generators."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Final, TypeAlias

from leveret.broker.engine.core.scheduler import Scheduler, Task
from leveret.protocol.content.properties import NO_PROPERTIES
from leveret.protocol.content.strings import make_address
from leveret.storage.formats.message import Message
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page
from leveret.storage.store import Store

Steps: TypeAlias = Iterator[Page | None]
"""Yields a page to have it read back, or None if the budget is spent or it is sure to be woken."""

_NO_ADDRESS: Final = make_address("", "")


class Stepper(Task):
    """When woken, it goes on with its steps, or else starts them anew."""

    def __init__(self, scheduler: Scheduler, store: Store) -> None:
        super().__init__(scheduler)
        self.store = store
        self._steps: Steps | None = None

    def steps(self) -> Steps:
        raise NotImplementedError

    def run(self) -> None:
        steps = self._steps = self._steps or self.steps()
        for page in steps:
            if page is not None:
                self.store.pager.load(page, self.wake)
            return
        self._steps = None

    def abandon(self) -> None:
        self._steps = None
        self.cancel_timer()


def walk(scheduler: Scheduler, cursor: LaneCursor, visit: Callable[[int, Message], bool]) -> Steps:
    """Call `visit` with each message and its sequence number, until it returns False."""
    while (page := cursor.page()) is not None:
        if not page.is_resident():
            yield page
            continue
        seq = cursor.seq
        cursor.seq += 1
        scheduler.budget -= 1
        message = page.messages[seq - page.first_seq]
        if message is not None and not visit(seq, message):
            return
        if scheduler.budget <= 0:
            yield None


def cursor_from(lane: Lane, time_ms: int) -> LaneCursor:
    """At or before the last message that is earlier than this."""
    later = bisect_left(lane.pages, time_ms, key=_first_ms)
    return LaneCursor(lane, lane.pages[later - 1].first_seq if later else 0)


def note(body: bytes, time_ms: int) -> Message:
    """A record for a lane. With no address, a repair knows it for no client's message."""
    return Message(_NO_ADDRESS, NO_PROPERTIES, body, time_ms)


def ends_of(store: Store, lane: Lane) -> list[Message]:
    """Its first and last messages, or none. It waits for the disk, so it is only for a start."""
    found = []
    for page, end in ((lane.pages[0], 0), (lane.pages[-1], -1)) if lane.pages else ():
        store.pager.load_now(page)
        found.append([message for message in page.messages if message is not None][end])
    return found


def _first_ms(page: Page) -> int:
    return page.first_ms
