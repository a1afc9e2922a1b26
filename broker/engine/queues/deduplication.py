"""De-duplication: the keys by which a queue knows a message for a repeat.

A key lasts for a window of time. But RabbitMQ's plugin frees an x-deduplication-header once its
message has left the queue, and so does a queue here that sets no window of its own.

Each key is stored as a tiny message, a *token*, in a lane for its kind. It is appended in the same
operation as the message that it stands for, so a crash keeps both or neither. An index in memory
says whether a key is in use, so tokens can be swept away late, oldest first.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.queues.feature import Feature
from leveret.broker.engine.queues.key_index import KEY_BYTES, KeyIndex
from leveret.protocol.content.properties import NO_PROPERTIES, Properties
from leveret.protocol.content.strings import make_address, to_bytes
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import DEAD, DURABLE, SETTLED
from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue

_WINDOW_LANE: Final = 1023
_QUEUED_LANE: Final = 1022
KEY_LANES: Final = (_WINDOW_LANE, _QUEUED_LANE)

_HEADER: Final = "x-deduplication-header"
_DIGEST_BYTES: Final = 16
_NO_ADDRESS: Final = make_address("", "")
_SWEEP_MS: Final = 1000
_SEEN: Final = struct.Struct("<QI")  # twice its time, plus one if durable; its token's number
_SEQ_MASK: Final = 0xFFFFFFFF
_PLACE: Final = struct.Struct("<BQQ")  # its message's priority, number and deadline


def make_token(body: bytes, time_ms: int) -> Message:
    return Message(_NO_ADDRESS, NO_PROPERTIES, body, time_ms)


def is_token(message: Message) -> bool:
    """Whether this stands for a key. With no address, a real message needs a CC or BCC."""
    is_bare = message.properties == NO_PROPERTIES and not message.hidden
    return is_bare and message.address == _NO_ADDRESS


class Keys(Feature):
    """The keys of one kind. A token's body starts with the key's digest."""

    def __init__(self, queue: Queue, lane_number: int, value_bytes: int) -> None:
        super().__init__(queue)
        self.lane = queue.open_lane(lane_number)
        self.index = KeyIndex(value_bytes)
        self._counted_bytes = 0
        self.wake()

    def load(self) -> Iterator[None]:
        for page in self.lane.pages:
            self.queue.vhost.store.pager.load_now(page)
            for slot, token in enumerate(page.messages):
                if token is not None:
                    durable = page.states[slot] & DURABLE != 0
                    self._note(token, page.first_seq + slot, durable=durable)
            self._count(self.index.memory_bytes())
            yield

    def has(self, digest: bytes, message: Message) -> bool:
        """A message that would be stored is no repeat of one that a crash would lose."""
        raise NotImplementedError

    def add(self, digest: bytes, message: Message) -> None:
        """Call it just after the queue has taken the message."""
        raise NotImplementedError

    def value_of(self, token: Message, seq: int, *, durable: bool) -> bytes:
        """What the index holds for a token."""
        raise NotImplementedError

    def append(self, token: Message, *, durable: bool) -> None:
        self._note(token, self.lane.next_seq, durable=durable)
        self._count(self.index.memory_bytes())
        self.lane.append(token, durable=durable)
        self.scheduler.enqueued += 1  # So that sweeping keeps up.

    def oldest_page(self) -> Page | None:
        """The page with the oldest token at its cursor, or None while that is read back."""
        page = self.lane.front()
        if page.is_resident():
            return page
        self.queue.vhost.store.pager.load(page, self.wake)
        return None

    def remove_oldest(self, page: Page) -> bool:
        """Says whether the token was its key's latest."""
        seq, durable = page.first_seq + page.cursor, page.states[page.cursor] & DURABLE != 0
        token = self.lane.remove(page, page.cursor)
        self.scheduler.budget -= 1
        key = token.body[:KEY_BYTES]
        if self.index.get(key) != self.value_of(token, seq, durable=durable):
            return False
        self.index.remove(key)
        self._count(self.index.memory_bytes())
        return True

    def follow_options(self) -> None:
        self.wake()

    def destroy(self) -> None:
        super().destroy()
        self.index = KeyIndex(0)
        self._count(0)
        self.queue.vhost.store.drop(self.lane)

    def _note(self, token: Message, seq: int, *, durable: bool) -> None:
        self.index.put(token.body[:KEY_BYTES], self.value_of(token, seq, durable=durable))

    def _count(self, memory_bytes: int) -> None:
        self.queue.vhost.memory.index_bytes += memory_bytes - self._counted_bytes
        self._counted_bytes = memory_bytes


@final
class _WindowKeys(Keys):
    """Keys that last for x-cache-ttl, or until x-cache-size later ones have come."""

    def has(self, digest: bytes, message: Message) -> bool:
        value, options = self.index.get(digest[:KEY_BYTES]), self.queue.options
        if value is None:
            return False
        stamp, seq = _SEEN.unpack(value)
        if (stamp >> 1) + options.cache_ttl_ms <= self.scheduler.now_ms:
            return False
        if (self.lane.next_seq - seq) & _SEQ_MASK > options.cache_size:
            return False
        return bool(stamp & 1) or not self.queue.keeps(message)

    def add(self, digest: bytes, message: Message) -> None:
        token = make_token(digest, self.scheduler.now_ms)
        self.append(token, durable=self.queue.keeps(message))
        self.queue.vhost.store.note_lingering(token)
        if self.lane.ready == 1 or self.lane.ready > self.queue.options.cache_size:
            self.wake()

    def value_of(self, token: Message, seq: int, *, durable: bool) -> bytes:
        return _SEEN.pack(2 * token.time_ms + durable, seq & _SEQ_MASK)

    def run(self) -> None:
        options, now_ms = self.queue.options, self.scheduler.now_ms
        while self.lane.ready and self.scheduler.budget > 0:
            front = self.lane.front()
            time_ms = front.message(front.cursor).time_ms if front.is_resident() else front.first_ms
            end_ms = time_ms + options.cache_ttl_ms
            if end_ms > now_ms and self.lane.ready <= options.cache_size:
                self.wake_by(max(end_ms, now_ms + _SWEEP_MS))
                return
            page = self.oldest_page()
            if page is None:
                return
            self.remove_oldest(page)


@final
class _QueuedKeys(Keys):
    """Keys that last while their message is in the queue. A token names the message's slot."""

    _needed_in_a_row = 0

    def has(self, digest: bytes, message: Message) -> bool:
        place = self.index.get(digest[:KEY_BYTES])
        state = SETTLED if place is None else self._state_at(place)
        return state != SETTLED and (state & DURABLE != 0 or not self.queue.keeps(message))

    def add(self, digest: bytes, message: Message) -> None:
        self.add_at(digest, message, self.queue.options.rank(message))

    def add_at(self, digest: bytes, message: Message, priority: int) -> None:
        options = self.queue.options
        deadline_ms = options.deadline_ms(message.time_ms, message.ttl_ms, options.ttl_ms)
        place = _PLACE.pack(priority, self.queue.lane(priority).next_seq - 1, deadline_ms)
        token = make_token(digest + place, self.scheduler.now_ms)
        self.append(token, durable=self.queue.keeps(message))

    def value_of(self, token: Message, seq: int, *, durable: bool) -> bytes:
        return token.body[_DIGEST_BYTES:]

    def is_mostly_stale(self) -> bool:
        queue = self.queue
        return self.lane.ready > 2 * (queue.ready_count() + queue.unacked + queue.retrying_count())

    def run(self) -> None:
        """A token that is still needed goes to the back, so that it holds up no others.

        All may be needed, as the queue does not count what a resumed commit has yet to settle.
        """
        while self.scheduler.budget > 0 and self.is_mostly_stale():
            if self._needed_in_a_row >= self.lane.ready:
                self._needed_in_a_row = 0
                return
            page = self.oldest_page()
            if page is None:
                return
            token = page.message(page.cursor)
            state = self._state_at(token.body[_DIGEST_BYTES:])
            if self.remove_oldest(page) and state != SETTLED:
                self.append(token, durable=state & DURABLE != 0)
                self._needed_in_a_row += 1
            else:
                self._needed_in_a_row = 0

    def _state_at(self, place: bytes) -> int:
        """As in the plugin, a message that is rejected or past its TTL has as good as left."""
        priority, seq, deadline_ms = _PLACE.unpack(place)
        state = self.queue.lane(priority).state(seq)
        return SETTLED if state & DEAD or deadline_ms < self.scheduler.now_ms else state


def _digest(value: object) -> bytes:
    text = value if isinstance(value, (str, bytes)) else repr(value)
    raw = to_bytes(text) if isinstance(text, str) else text
    return blake2b(raw, digest_size=_DIGEST_BYTES).digest()


@final
class DeduplicationKey:
    def __init__(self, keys: Keys, value: object) -> None:
        self._keys = keys
        self._digest = _digest(value)

    def is_in_use(self, message: Message) -> bool:
        return self._keys.has(self._digest, message)

    def use(self, message: Message) -> None:
        self._keys.add(self._digest, message)


@final
class Deduplicator:
    """All the keys of one queue."""

    def __init__(self, queue: Queue) -> None:
        self.repeats = 0
        self.window = _WindowKeys(queue, _WINDOW_LANE, _SEEN.size)
        self.queued = _QueuedKeys(queue, _QUEUED_LANE, _PLACE.size)
        self._queue = queue

    def load(self) -> Iterator[None]:
        """After a restart, index the stored keys, a page at a time, before any message comes."""
        yield from self.window.load()
        yield from self.queued.load()

    def key_of(self, message: Message) -> DeduplicationKey | None:
        """An empty key is none, as some clients send those by default."""
        self._queue.scheduler.budget -= costs.DEDUPLICATION + parsing_cost(message)
        properties, options = Properties(message.properties), self._queue.options
        header = properties.header(_HEADER)
        if header is None or header in ("", b""):
            message_id = properties.get("message_id")
            if message_id is None and message.annex():  # It may be a binary, or too long.
                message_id = properties.header("x-message-id")
            return DeduplicationKey(self.window, message_id) if message_id else None
        is_freed = self._queue.frees_header_keys and not (
            options.sets_window or options.type.is_log
        )
        return DeduplicationKey(self.queued if is_freed else self.window, header)

    def note_move(self, message: Message, priority: int) -> None:
        """A message has just gone to the back of a lane, and takes along any key that it held."""
        self._queue.scheduler.budget -= costs.DEDUPLICATION + parsing_cost(message)
        digest = _digest(Properties(message.properties).header(_HEADER))
        is_known = self.queued.index.get(digest[:KEY_BYTES]) is not None
        if is_known and not self.queued.has(digest, message):
            self.queued.add_at(digest, message, priority)

    def count_repeat(self) -> None:
        self.repeats += 1

    def note_departures(self) -> None:
        if self.queued.lane.ready and self.queued.is_mostly_stale():
            self.queued.wake()
