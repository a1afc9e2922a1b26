"""Where a delayed exchange keeps messages until they are due.

Routing treats it as a queue, so confirms, transactions and dead-lettering need know nothing of it.
A waiting message's time is its due time. Memory holds a heap of pages, each under its earliest
message, and not of messages. Those due at about the same time share a lane, and so pages, which
keeps the pages that are being emptied few enough to stay cached. If they are too many even so,
and reading one for each message falls behind, their messages are dealt out to narrower lanes.

A message that is due, but that a full queue refuses, is taken out of its page and waits in line for
that queue. Only the first of each line is tried again, and nothing is written until it is taken.
While the lines have used their share of memory, no more messages fall due.
"""

from __future__ import annotations

import heapq
from collections import deque
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import IN_LINE_BYTES
from leveret.broker.engine.core.resource import Declaration
from leveret.broker.engine.messages import delay_header, derive
from leveret.broker.engine.messages.cc_headers import routing_keys
from leveret.broker.engine.messages.ids import relocated
from leveret.broker.engine.messages.lazy_properties import LazyProperties, parsing_cost
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.fanouts import DEDUPLICATE, OVERFILL
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.routing.routes import Routes
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import READY
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

_BUCKETS: Final = 32
_SCALES: Final = 8
_RETRY_MS: Final = 1000
_LATE_MS: Final = 20
_CROWD: Final = 16384
"""More messages than this in a lane may not all stay cached."""


@final
class _Line:
    """Each message is a page and a slot, kept apart since a pair would take four times as much."""

    def __init__(self) -> None:
        self.pages: deque[Page] = deque()
        self.slots: deque[int] = deque()


@final
class DelayQueue(BaseQueue):
    def __init__(self, exchange: Exchange, routes: Routes, number: int) -> None:
        named = Declaration(f"amq.delayed.{exchange.name}", {}, exchange.durable)
        super().__init__(exchange.vhost, named, number, _BUCKETS * _SCALES, stored=exchange.stored)
        self.exchange = exchange
        self._routes = routes
        # An entry is stale unless its time is still the page's in `_due_ms`.
        self._heap: list[tuple[int, int, int, Page]] = []
        self._due_ms: dict[Page, int] = {}
        self._lines: dict[BaseQueue, _Line] = {}
        self._in_line = 0
        self._retry_ms: int = NEVER
        self._untried: list[BaseQueue] = []

    def describe(self) -> str:
        return self.exchange.describe()

    def ready_count(self) -> int:
        return super().ready_count() + self._in_line

    def recover(self) -> None:
        super().recover()
        for lane in self.lanes:
            for page in lane.pages:
                self._schedule(page, page.first_ms)

    def check(self, message: Message) -> None:
        properties = Properties(message.properties)
        if delay_header.delay_ms(properties) == delay_header.INVALID:
            raise precondition_failed(
                f"invalid header 'x-delay' for {self.exchange.describe()}: expected at most "
                f"{delay_header.MAX_DELAY_MS} milliseconds, got '{properties.header('x-delay')}'"
            )

    def enqueue(self, message: Message) -> bool:
        """Transient messages are stored too: they may be bound for a queue that keeps them all."""
        self.scheduler.budget -= costs.DELAYED_MESSAGE + parsing_cost(message)
        delay_ms = max(0, delay_header.delay_ms(Properties(message.properties)))
        # As the plugin does. So it is not delayed again, unless a client asks anew.
        waiting = derive.with_header(message, delay_header.NAME, -delay_ms)
        waiting.time_ms = self.scheduler.due_after(delay_ms)
        self._hold(waiting, self.scheduler.now_ms)
        return self.stored

    def destinations(self, message: Message) -> list[BaseQueue]:
        """Where a waiting message would go, if it were due now."""
        lazy = LazyProperties(message.properties)
        return self._routes.walk(self.exchange, routing_keys(message, lazy.open()), lazy)

    def remove(self, page: Page, slot: int, body_bytes: int) -> None:
        """Drop a message that is not in line."""
        page.thaw()
        page.lane.take(page, slot, body_bytes)
        page.lane.settle(page, slot, body_bytes)
        if page.ready == 0:
            del self._due_ms[page]

    def destroy(self) -> None:
        self._heap.clear()
        self._due_ms.clear()
        self._lines.clear()
        self._untried.clear()
        self._count_in_line(-self._in_line)
        self.deleted = True
        self.cancel_timer()
        self.drop_lanes()

    def run(self) -> None:
        heap, store = self._heap, self.vhost.store
        self._retry_lines()
        while heap and self.scheduler.budget > 0:
            due_ms, _, _, page = heap[0]
            if self._due_ms.get(page) != due_ms:
                heapq.heappop(heap)
            elif due_ms > self.scheduler.now_ms:
                self.wake_by(due_ms)
                return
            elif not self.vhost.memory.may_line_up(self._in_line):
                return  # It is woken to try the lines again.
            elif self._must_wait():
                return
            elif not page.is_resident():
                store.pager.load(page, self.wake)
                return
            else:
                heapq.heappop(heap)
                del self._due_ms[page]
                self._visit(page, due_ms)

    def _must_wait(self) -> bool:
        return self._routes.fanouts.must_wait(self, self) or self.scheduler.must_wait_for_room(self)

    def _hold(self, message: Message, from_ms: int) -> None:
        """The further off it is, the wider the span of time that its lane stands for."""
        due_ms = message.time_ms
        scale = max(0, (due_ms - from_ms).bit_length() - 5)
        lane = self.lane(scale % _SCALES * _BUCKETS + (due_ms >> scale) % _BUCKETS)
        lane.append(message, durable=self.stored)
        self._schedule(lane.pages[-1], due_ms)
        self.vhost.store.note_lingering(message)
        self.scheduler.budget -= 1

    def _schedule(self, page: Page, due_ms: int) -> None:
        if page not in self._due_ms or due_ms < self._due_ms[page]:
            self._due_ms[page] = due_ms
            heapq.heappush(self._heap, (due_ms, page.lane.id, page.first_seq, page))
            self.wake_by(due_ms)

    def _visit(self, page: Page, due_ms: int) -> None:
        """Release a page's earliest message, unless a restart knew only a bound on its time."""
        self.scheduler.budget -= costs.DELAYED_MESSAGE
        slot = _earliest(page)
        message = page.message(slot)
        if message.time_ms <= due_ms:
            page.lane.take(page, slot, len(message.body))
            self._count_in_line(1)
            self._release(page, slot)
        if self._is_worth_dealing(page, due_ms):
            self.scheduler.budget -= 2 * page.ready
            for slot in [slot for slot, state in enumerate(page.states) if state & READY]:
                dealt, seq = page.lane.remove(page, slot), page.first_seq + slot
                self._hold(relocated(page.lane.id, seq, dealt, dealt.time_ms), due_ms)
        elif page.ready:
            self._schedule(page, page.message(_earliest(page)).time_ms)

    def _is_worth_dealing(self, page: Page, due_ms: int) -> bool:
        """Not if the page would be emptied in one go anyway, as it is when delays are equal."""
        is_late = self.scheduler.now_ms - due_ms > _LATE_MS
        if not is_late or page.pack is None or page.lane.ready <= _CROWD or not self._heap:
            return False
        other_ms = self._heap[0][0]
        return any(each is not None and each.time_ms > other_ms + 1 for each in page.messages)

    def _release(self, page: Page, slot: int, line: BaseQueue | None = None) -> bool:
        """Send on a message that is out, or put it in line. False if that is still `line`."""
        message = derive.successor(
            page.message(slot), self.scheduler.now_ms, was_stored=self.stored
        )
        lazy, size = LazyProperties(message.properties), len(message.body)
        queues = self._routes.walk(self.exchange, routing_keys(message, lazy.open()), lazy)
        self.scheduler.budget -= size // costs.COPIED_BYTES_PER_UNIT
        for queue in queues:
            if not queue.dead_letters_refused() and queue.refuses(message):
                if queue is not line:  # Its publisher has had a confirm, so it waits for room.
                    self._line_up(queue, page, slot)
                return queue is not line
        for queue in queues if line is None and self._lines else ():
            if queue in self._lines:  # There is room again, and those before it go first.
                self._line_up(queue, page, slot)
                if queue not in self._untried:
                    self._untried.append(queue)
                    self.wake()
                return True
        page.lane.note_move(page)
        page.lane.settle(page, slot, size)
        self._count_in_line(-1)
        is_new = not lazy.open().header_items("x-death")
        self._routes.send(self, message, queues, OVERFILL | (DEDUPLICATE if is_new else 0))
        return True

    def _line_up(self, queue: BaseQueue, page: Page, slot: int) -> None:
        line = self._lines[queue] = self._lines.get(queue) or _Line()
        line.pages.append(page)
        line.slots.append(slot)
        self._retry_ms = min(self._retry_ms, self.scheduler.now_ms + _RETRY_MS)
        self.wake_by(self._retry_ms)

    def _retry_lines(self) -> None:
        now_ms = self.scheduler.now_ms
        if self._retry_ms <= now_ms and not self._untried:
            self._untried = list(self._lines)
            self._retry_ms = now_ms + _RETRY_MS if self._lines else NEVER
        while self._untried and self.scheduler.budget > 0:
            queue = self._untried[-1]
            line = self._lines[queue]
            page, slot = line.pages[0], line.slots[0]
            if self._must_wait():
                return
            if not page.has(slot):
                self.vhost.store.pager.load(page, self.wake)
                return
            self.scheduler.budget -= costs.DELAYED_MESSAGE
            if not self._release(page, slot, queue):
                self._untried.pop()
            elif len(line.pages) > 1:
                line.pages.popleft()
                line.slots.popleft()
            else:
                del self._lines[self._untried.pop()]
        if not self._untried:
            self.wake_by(self._retry_ms)

    def _count_in_line(self, change: int) -> None:
        self._in_line += change
        self.vhost.memory.delivery_bytes += change * IN_LINE_BYTES


def _earliest(page: Page) -> int:
    earliest, earliest_ms = -1, 0
    for slot, message in enumerate(page.messages):
        if (
            message is not None
            and page.states[slot] & READY
            and (earliest < 0 or message.time_ms < earliest_ms)
        ):
            earliest, earliest_ms = slot, message.time_ms
    return earliest
