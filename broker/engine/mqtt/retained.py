"""Retained messages: the last one for each topic, which a new subscription gets first.

They are in a lane, and so are stored, mirrored and paged out like any others. A second lane has a
token with the topic of each, under the same number. A restart reads only that, to build the index.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import RETAINED, make_key
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.messages import derive
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.mqtt.topic_index import MISSING, TopicIndex
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.queues.deduplication import KEY_LANES, make_token
from leveret.protocol.content import topics
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import NO_TTL, Message
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

_SWEEP_MS: Final = 600_000
_FEW_PAGES: Final = 64
_LEAST_PER_PAGE: Final = 32
_MOST_SLOTS_EACH: Final = 8


class Reader(Task):
    """One that has noted the numbers of some retained messages."""

    def may_move(self) -> bool:
        raise NotImplementedError

    def note_move(self, old_seq: int, new_seq: int) -> None:
        raise NotImplementedError


@final
class Retained(Task):
    """Those of one virtual host. As a task, it drops the expired and gathers the scattered."""

    def __init__(self, vhost: Scope, number: int) -> None:
        super().__init__(vhost.scheduler)
        self.id = number
        self.index = TopicIndex()
        self.bodies = vhost.store.lane(number * LANES_PER_QUEUE, durable=True)
        self.readers: dict[Reader, None] = {}
        self._tokens = vhost.store.lane(number * LANES_PER_QUEUE + KEY_LANES[0], durable=True)
        self._vhost = vhost
        self._counted_bytes = 0
        self._sweep: LaneCursor | None = None
        self._sweep_ms: int = NEVER  # Until one has an expiry.
        entry = {"vhost": vhost.name, "name": "MQTT", "id": number}
        vhost.catalog.save(make_key(RETAINED, vhost.name), entry)
        self.wake()

    def describe(self) -> str:
        return f"the retained messages of vhost '{self._vhost.name}'"

    def load(self) -> Iterator[None]:
        """Only a repair leaves the two lanes out of step."""
        end_seq = max(self.bodies.next_seq, self._tokens.next_seq)
        self.bodies.skip_to(end_seq)
        self._tokens.skip_to(end_seq)
        for page in self._tokens.pages.copy():
            for seq, token in self._read(page):
                self._drop(self.index.put(token.body, seq) if self.bodies.holds(seq) else seq)
                self._note_expiry(token)
            yield
        for page in self.bodies.pages.copy() if self.bodies.ready > self.index.count else []:
            for seq, message in self._read(page):
                if not self._tokens.holds(seq):
                    if self.index.get(_topic_of(message)) == MISSING:
                        self._store(_topic_of(message), message)
                    self._drop(seq)
            yield
        self._count()

    def has_room(self, topic: bytes, message: Message) -> bool:
        if self._vhost.memory.may_retain() or not message.body:
            return True
        return self.index.get(topic) != MISSING

    def put(self, topic: bytes, message: Message) -> None:
        """A message with no body only takes away the one before."""
        self.scheduler.budget -= costs.RETAINED + parsing_cost(message)
        if message.body:
            self._store(topic, derive.with_header(message, topics.RETAINED_HEADER, True))
        else:
            self._drop(self.index.pop(topic))
        self._count()
        if self._is_scattered():
            self.wake()

    def destroy(self) -> None:
        self.cancel_timer()
        self.index, self._sweep = TopicIndex(), None
        self._count()
        self._vhost.store.drop(self.bodies)
        self._vhost.store.drop(self._tokens)
        self._vhost.catalog.forget(make_key(RETAINED, self._vhost.name))

    def run(self) -> None:
        if self._vhost.is_being_deleted:
            return
        if self._sweep is None and self._sweep_ms <= self.scheduler.now_ms:
            self._sweep, self._sweep_ms = (
                LaneCursor(self._tokens),
                self.scheduler.now_ms + _SWEEP_MS,
            )
        self.wake_by(self._sweep_ms if self._sweep is None else self.scheduler.now_ms + _SWEEP_MS)
        if self._sweep is not None and self._drop_expired(self._sweep):
            self._sweep = None
        self._gather()

    def _drop_expired(self, cursor: LaneCursor) -> bool:
        """Says whether it has reached the end."""
        now_ms = self.scheduler.now_ms
        while (page := cursor.page()) is not None:
            if self.scheduler.budget <= 0:
                return False
            is_due = page.min_ttl_ms != NO_TTL and page.first_ms + page.min_ttl_ms < now_ms
            if is_due and not page.is_resident():
                self._vhost.store.pager.load(page, self.wake)
                return False
            cursor.leave(page)
            self.scheduler.budget -= 1
            for seq, token in _messages_in(page) if is_due else []:
                self.scheduler.budget -= 1
                if has_expired(token, now_ms):
                    self.scheduler.budget -= costs.RETAINED
                    self.index.pop(token.body)
                    self._drop(seq)
            self._count()
        return True

    def _is_scattered(self) -> bool:
        """Among busy topics, each quiet one can come to keep a page of its own in memory."""
        pages, count = self._tokens.pages, self.index.count
        if len(pages) <= _FEW_PAGES + count // _LEAST_PER_PAGE:
            return False
        return self._tokens.next_seq - pages[0].first_seq > _MOST_SLOTS_EACH * count

    def _gather(self) -> None:
        """Write the oldest anew, side by side."""
        while self.scheduler.budget > 0 and self._is_scattered():
            if not all(reader.may_move() for reader in self.readers):
                return
            if self.scheduler.must_wait_for_disk(self):
                return
            page = self.bodies.front()
            if not page.is_resident():
                self._vhost.store.pager.load(page, self.wake)
                return
            message, seq = page.message(page.cursor), page.first_seq + page.cursor
            self.scheduler.budget -= costs.RETAINED + len(self.readers) + parsing_cost(message)
            self.scheduler.budget -= len(message.body) // costs.COPIED_BYTES_PER_UNIT
            for reader in self.readers:
                reader.note_move(seq, self.bodies.next_seq)
            self._store(_topic_of(message), message)

    def _store(self, topic: bytes, message: Message) -> None:
        token = make_token(topic, message.time_ms)
        token.ttl_ms = message.ttl_ms
        old_seq = self.index.put(topic, self.bodies.next_seq)
        self.bodies.append(message, durable=True)
        self._tokens.append(token, durable=True)
        self._drop(old_seq)
        self._note_expiry(token)

    def _note_expiry(self, token: Message) -> None:
        if token.ttl_ms != NO_TTL and self._sweep_ms == NEVER:
            self._sweep_ms = 0
            self.wake()

    def _drop(self, seq: int) -> None:
        if seq != MISSING:
            _settle_unread(self.bodies, seq)
            _settle_unread(self._tokens, seq)

    def _read(self, page: Page) -> list[tuple[int, Message]]:
        if page.live:
            self._vhost.store.pager.load_now(page)
        return _messages_in(page)

    def _count(self) -> None:
        size_bytes = self.index.memory_bytes()
        self._vhost.memory.retained_bytes += size_bytes - self._counted_bytes
        self._counted_bytes = size_bytes


def has_expired(message: Message, now_ms: int) -> bool:
    return message.ttl_ms != NO_TTL and message.time_ms + message.ttl_ms < now_ms


def _topic_of(message: Message) -> bytes:
    stated = topics.stated_topic(Properties(message.properties))
    return topics.topic_of(topics.key_in(message.address), stated)


def _messages_in(page: Page) -> list[tuple[int, Message]]:
    numbered = enumerate(page.messages, page.first_seq)
    return [(seq, message) for seq, message in numbered if message is not None]


def _settle_unread(lane: Lane, seq: int) -> None:
    if lane.holds(seq):
        page = lane.pages[lane.find(seq)]
        lane.note_move(page)
        lane.settle_run(seq, 1)
        if page.live and not page.messages:
            page.evict()  # So that its states are frozen again.
