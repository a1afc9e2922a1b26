"""Looking up events, in slices.

In each history, a look-up first finds the keys of the messages that have the ids, then the events
of those keys, and then the introductions that say which message each event is of.
"""

from collections import deque
from collections.abc import Callable
from typing import Final, NamedTuple, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.history import events
from leveret.broker.engine.history.events import (
    NO_KEY,
    SEQ_BITS,
    SEQ_MASK,
    STAMP_BITS,
    BlockReader,
    Event,
    Identity,
)
from leveret.broker.engine.history.history import History
from leveret.broker.engine.history.reading import Stepper, Steps
from leveret.broker.engine.messages.ids import MessageId, pack_id
from leveret.protocol.content.strings import short_string
from leveret.storage.sizes import NEVER

_MOST_KEYS: Final = 10_000
"""If more messages have an id, their events are found by going through all."""
_MOST_HOPS: Final = 1000
_MOST_OF_ONE: Final = 10_000
"""Events of one message in one queue, when it is followed by its broker's id."""
_PRIORITIES: Final = 256


class Query(NamedTuple):
    message_id: str | None = None
    correlation_id: str | None = None
    id: MessageId | None = None
    queue: str | None = None
    since_ms: int = 0
    until_ms: int = NEVER
    after: int = 0
    """The `cursor` of the search before."""
    limit: int = 1000


@final
class Search(Stepper):
    """Starts at once. Raises ChannelError if an id is too long to be a message's."""

    def __init__(
        self, vhost: Scope, histories: list[History], query: Query, may_read: Callable[[str], bool]
    ) -> None:
        super().__init__(vhost.scheduler, vhost.store)
        self.events: list[Event] = []
        """Oldest first, once it is done."""
        self.cursor = 0
        """Not zero if there are more."""
        self.is_done = False
        self._vhost = vhost
        self._histories = histories
        self._query = query
        self._may_read = may_read
        given = query.message_id or query.correlation_id
        self._terms = [short_string(given)] if given else []
        self._after = max(query.after, (query.since_ms << STAMP_BITS) - 1)
        self._end = query.until_ms << STAMP_BITS if query.until_ms < NEVER else NEVER << STAMP_BITS
        self.wake()

    def describe(self) -> str:
        return f"a look-up in the history of vhost '{self._vhost.name}'"

    def cancel(self) -> None:
        self.is_done = True
        self.abandon()

    def steps(self) -> Steps:
        if self.is_done:
            return
        if self._query.id is not None:
            yield from self._follow(self._query.id)
        for history in self._histories if self._query.id is None else ():
            yield from self._search(history)
            self.scheduler.budget -= costs.DEFINITION
            if self.scheduler.budget <= 0:
                yield None
        if len(self.events) > self._query.limit:
            self.events.pop()
            self.cursor = self.events[-1].stamp
        self.events = sorted(_without_repeats(self.events), key=_time_ms)
        self.is_done = True

    def _search(self, history: History) -> Steps:
        history.flush()
        after, keys = self._after, set[int]()
        if self._terms:
            yield from _find_keys(history, self._terms[0], keys)
            if not keys:
                return
        else:
            after = max(after, (history.horizon_ms() << STAMP_BITS) - 1)
        wanted = self._query.limit + 1
        while True:
            batch = _Batch(self._terms, keys, after, self._end, wanted)
            yield from batch.read(history)
            self._keep(history, [each for each in batch.events if self._has_ids(each)])
            if len(batch.events) < wanted:
                return
            after = batch.events[-1].stamp

    def _follow(self, first: MessageId) -> Steps:
        """Through the links to a message's successors, and from its predecessors."""
        waiting, seen = deque([first]), {first}
        while waiting:
            wanted = waiting.popleft()
            for history in self._histories:
                linked: list[MessageId] = []
                yield from self._search_for(history, wanted, linked)
                for each in linked:
                    if each not in seen and len(seen) < _MOST_HOPS:
                        seen.add(each)
                        waiting.append(each)
                self.scheduler.budget -= costs.DEFINITION
                if self.scheduler.budget <= 0:
                    yield None

    def _search_for(self, history: History, wanted: MessageId, linked: list[MessageId]) -> Steps:
        history.flush()
        priority, keys = wanted.lane_id - history.first_lane_id, set[int]()
        if 0 <= priority < _PRIORITIES and wanted.seq <= SEQ_MASK:
            keys.add(priority << SEQ_BITS | wanted.seq)
        yield from _find_keys(history, pack_id(wanted), keys)
        if not keys:
            return
        batch, own = _Batch([], keys, 0, NEVER << STAMP_BITS, _MOST_OF_ONE), []
        yield from batch.read(history)
        for event in batch.events:
            its_id = None if event.identity is None else event.identity.id
            successor = event.successor()
            if its_id == wanted:
                own.append(event)
                linked += [] if successor is None else [successor]
            elif successor == wanted and its_id is not None:
                linked.append(its_id)
        self._keep(history, [each for each in own if self._has_ids(each)])

    def _has_ids(self, event: Event) -> bool:
        query, identity = self._query, event.identity
        if identity is None:
            return not self._terms
        return query.message_id in (None, identity.message_id) and query.correlation_id in (
            None,
            identity.correlation_id,
        )

    def _keep(self, history: History, found: list[Event]) -> None:
        """Only the oldest that may be shown, so that a search takes little memory."""
        self.scheduler.budget -= len(found)
        for event in found:
            event.queue = event.destination() if event.kind == events.FORWARDED else history.name
            if self._is_shown(history, event):
                self.events.append(event)
        self.events.sort(key=_stamp)
        if len(self.events) > self._query.limit:
            del self.events[self._query.limit + 1 :]
            self._end = self.events[-1].stamp

    def _is_shown(self, history: History, event: Event) -> bool:
        query, time_ms = self._query, event.time_ms()
        if event.kind not in events.NAMES or not self._after < event.stamp < self._end:
            return False
        if event.kind == events.BACKLOG and not (self._terms or query.id is not None):
            return False
        if time_ms < query.since_ms or query.queue not in (None, event.queue):
            return False
        if event.kind == events.FORWARDED and not self._may_read(event.queue):
            return False
        is_needed = event.kind <= events.BACKLOG and history.bodies.holds(event.key)
        return is_needed or time_ms >= history.horizon_ms()


@final
class _Batch:
    """Some events of one history: those of these keys, or of all if there are none or too many."""

    def __init__(self, terms: list[bytes], keys: set[int], after: int, end: int, most: int) -> None:
        self.events: list[Event] = []
        self._terms = terms
        self._keys = keys if 0 < len(keys) <= _MOST_KEYS else None
        self._after = after
        self._end = end
        self._most = most
        self._introductions: dict[int, list[Event]] = {}

    def read(self, history: History) -> Steps:
        log = history.events
        if self._keys is None:
            yield from log.read_from(self._after, self._collect)
        else:
            strays = self._terms if NO_KEY in self._keys else []
            yield from log.read_matching(strays, self._keys - {NO_KEY}, self._collect)
        self._introductions = {
            each.key: [] for each in self.events if each.kind > events.DEDUPLICATED
        }
        if self._introductions:
            yield from log.read_matching([], set(self._introductions), self._collect_introductions)
        for event in self.events:
            introduction = self._introduction_of(event)
            if introduction is not None:
                event.identity = Identity(history.first_lane_id, event.key, introduction.tail)

    def _collect(self, block: bytes) -> bool:
        reader, keys = BlockReader(block), self._keys
        while reader.advance():
            for index in range(reader.count()):
                if reader.stamp + index >= self._end or len(self.events) >= self._most:
                    return False
                is_wanted = keys is None or reader.key_of(index) in keys
                if is_wanted and reader.stamp + index > self._after:
                    self.events.append(reader.event(index))
        return True

    def _collect_introductions(self, block: bytes) -> bool:
        reader = BlockReader(block)
        while reader.advance():
            if reader.is_introduction() and reader.key in self._introductions:
                self._introductions[reader.key].append(reader.event(0))
        return True

    def _introduction_of(self, event: Event) -> Event | None:
        """A restart gives the keys of transient messages to others, so the latest one counts."""
        if event.kind <= events.DEDUPLICATED:
            return event
        found = self._introductions[event.key]
        earlier = [each for each in found if each.stamp < event.stamp]
        if earlier:
            return earlier[-1]
        return found[0] if found and found[0].kind == events.BACKLOG else None


def _find_keys(history: History, term: bytes, keys: set[int]) -> Steps:
    def collect(block: bytes) -> bool:
        reader = BlockReader(block)
        while reader.advance():
            if reader.mentions(term):
                keys.add(reader.key)
        return len(keys) <= _MOST_KEYS

    yield from history.events.read_matching([term], set(), collect)


def _without_repeats(found: list[Event]) -> list[Event]:
    """A backlog that is copied again is introduced again."""
    kept, enqueued = [], set[MessageId | None]()
    for event in found:
        its_id = None if event.identity is None else event.identity.id
        if event.kind != events.BACKLOG or its_id not in enqueued:
            kept.append(event)
        if event.kind in (events.ENQUEUED, events.BACKLOG):
            enqueued.add(its_id)
    return kept


def _stamp(event: Event) -> int:
    return event.stamp


def _time_ms(event: Event) -> int:
    return event.time_ms()
