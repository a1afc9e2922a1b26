"""A stream: a queue whose consumers read without taking, each from an offset of its own.

An offset is a sequence number in the stream's one lane. Retention is the queue's own expiry and
length limit. Only what is committed is delivered, or a crash could give one offset two messages.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Final, final

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.arguments.rules import AGE, age_ms, invalid_argument
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.parties import NOBODY
from leveret.broker.engine.core.resource import Declaration
from leveret.broker.engine.messages.derive import with_header
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.queues.consumers import Consumer
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.host import QueueHost
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.stream_filter import StreamFilter, filter_for
from leveret.protocol.content.errors import ConnectionFault, Reply, precondition_failed
from leveret.protocol.content.strings import to_text
from leveret.protocol.content.tables import Timestamp
from leveret.storage.formats.message import Message
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page

_OFFSET: Final = "x-stream-offset"


@final
class _Reader:
    def __init__(self, lane: Lane, offset: int, not_before_ms: int = 0) -> None:
        self.cursor = LaneCursor(lane, offset)
        self.not_before_ms = not_before_ms
        self.filter: StreamFilter | None = None


@final
class Stream(Queue):
    def __init__(
        self, host: QueueHost, declaration: Declaration, number: int, options: QueueOptions
    ) -> None:
        super().__init__(host, declaration, number, options)
        self._readers: dict[Consumer, _Reader] = {}  # The least recently served first.
        self._committed_seq = 0
        self._awaited_seq = 0

    def subscribe(self, consumer: Consumer) -> None:
        if consumer.no_ack and not consumer.has_credit():
            raise self._unsupported("automatic acknowledgement")
        if consumer.prefetch_count == 0 and not consumer.has_credit():
            raise precondition_failed(f"consumer prefetch count is not set for {self.describe()}")
        reader = self._seek(consumer.arguments.get(_OFFSET, "next"))
        reader.filter = filter_for(consumer.arguments, self.describe())
        super().subscribe(consumer)
        self._readers[consumer] = reader

    def unsubscribe(self, consumer: Consumer) -> None:
        self._readers.pop(consumer, None)
        super().unsubscribe(consumer)

    def has_more_for(self, consumer: Consumer) -> bool:
        reader = self._readers.get(consumer)
        if reader is None or not consumer.is_active():
            return False
        reader.cursor.end_seq = self._committed_seq
        return reader.cursor.page() is not None

    def get(self, consumer: Consumer, retry: Callable[[], None]) -> bool:
        raise self._unsupported("basic.get")

    def purge(self, party: bytes = NOBODY) -> int:
        raise self._unsupported("queue.purge")

    def resolve(self, delivery: Delivery, outcome: int) -> None:
        """Whatever the outcome, it only makes room for the consumer's next message."""

    def destroy(self) -> None:
        self._readers.clear()
        super().destroy()

    def _dispatch(self) -> None:
        self._await_commit()
        self.scheduler.budget -= len(self._readers) // 64
        for consumer in list(self._readers):
            if consumer.is_awake():
                self._feed(consumer, self._readers[consumer])
            if self.scheduler.budget <= 0:
                return
            self._readers[consumer] = self._readers.pop(consumer)

    def _await_commit(self) -> None:
        end, store = self.lane(0).next_seq, self.vhost.store
        if end > self._awaited_seq:
            self._awaited_seq = end
            if store.barrier() > store.committed():
                self.scheduler.after_commit(store.barrier(), partial(self._note_commit, end))
            else:
                self._committed_seq = end

    def _note_commit(self, end: int) -> None:
        self._committed_seq = max(self._committed_seq, end)
        self.wake()

    def _feed(self, consumer: Consumer, reader: _Reader) -> None:
        for _ in range(
            self.scheduler.budget // costs.STREAM_DELIVERY // 4 + 1
        ):  # Others get their share.
            page = self._page_for(reader)
            if page is None:
                return
            slot = reader.cursor.seq - page.first_seq
            message = page.messages[slot]
            if message is not None and self._is_wanted(message, reader) and consumer.wants(message):
                if not consumer.accepts(len(message.body)):
                    consumer.pause()
                    return
                delivery = Delivery(self, page, slot, len(message.body))
                self.scheduler.budget -= (
                    parsing_cost(message) + len(message.body) // costs.COPIED_BYTES_PER_UNIT
                )
                message = with_header(message, _OFFSET, reader.cursor.seq)
                consumer.take(message, None if consumer.no_ack else delivery, redelivered=False)
            reader.cursor.seq += 1
            self.scheduler.budget -= costs.STREAM_DELIVERY
            if self.scheduler.budget <= 0:
                break
        self.wake()

    def _is_wanted(self, message: Message, reader: _Reader) -> bool:
        if message.time_ms < reader.not_before_ms:
            return False
        reader.not_before_ms = 0
        if reader.filter is None:
            return True
        self.scheduler.budget -= parsing_cost(message)
        return reader.filter.matches(message)

    def _page_for(self, reader: _Reader) -> Page | None:
        """The resident page of a reader's next message, moving it past any that are gone."""
        reader.cursor.end_seq = self._committed_seq
        page = reader.cursor.page()
        if page is None or page.is_resident():
            return page
        self.vhost.store.pager.load(page, self.wake)
        return None

    def _seek(self, start: object) -> _Reader:
        lane, now_ms = self.lane(0), self.scheduler.now_ms
        end = lane.next_seq
        if isinstance(start, Timestamp):
            return self._seek_time(start.value * 1000)
        if isinstance(start, int) and not isinstance(start, bool):
            return _Reader(lane, min(max(0, start), end))
        if isinstance(start, bytes):
            start = to_text(start)
        named = {"first": 0, "last": max(0, end - 1), "next": end}
        if isinstance(start, str) and start in named:
            return _Reader(lane, named[start])
        if isinstance(start, str) and AGE.allows(start):
            return self._seek_time(now_ms - age_ms(start))
        expected = "first, last, next, an offset, a timestamp, or an interval such as 2h"
        raise invalid_argument(_OFFSET, self.describe(), f"expected {expected}, got '{start}'")

    def _seek_time(self, time_ms: int) -> _Reader:
        lane = self.lane(0)
        if time_ms > self.scheduler.now_ms or not lane.pages:
            return _Reader(lane, lane.next_seq)
        later = bisect_left(lane.pages, time_ms, key=_first_ms)
        return _Reader(lane, lane.pages[max(0, later - 1)].first_seq, time_ms)

    def _unsupported(self, what: str) -> ConnectionFault:
        problem = f"{what} not supported by stream {self.describe()}"
        return ConnectionFault(Reply.NOT_IMPLEMENTED, problem)


def _first_ms(page: Page) -> int:
    return page.first_ms
