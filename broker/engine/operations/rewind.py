"""Enqueueing marked copies of messages that have left a queue, out of its history.

It first lists the keys of those that left in its span of time, and then copies them in the order
in which the queue held them, whatever order they left in. It takes nothing from the history.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Final, final

from leveret.broker.auth.principal import WRITE
from leveret.broker.engine.core import costs
from leveret.broker.engine.history.events import GROUP_BITS, GROUP_KEYS, SEQ_BITS, SEQ_MASK
from leveret.broker.engine.history.history import History
from leveret.broker.engine.history.reading import Steps
from leveret.broker.engine.messages import derive
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.messages.ids import format_id, id_of
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.operations.moves import DONE, Move
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.intake import has_room
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.properties import MAX_PROPERTIES_BYTES, Properties
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import DURABLE
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

_GROUP_BYTES: Final = 200


def histories_to_rewind(session: Session, name: str) -> list[History]:
    """The queue's own, after those of deleted queues of its name. Raises ChannelError."""
    queue, vhost = session.queue_to_read(name), session.vhost
    found = [each for each in vhost.histories.of(vhost) if each.name == name]
    if not found:
        raise precondition_failed(f"{queue.describe()} keeps no history: it has no x-history-age")
    return found


@final
class Rewind(Move):
    """The filter's span is of when messages left, and not of when they came."""

    def __init__(
        self,
        session: Session,
        source: str,
        destination: str | None,
        alarm: Callable[[], str],
        wanted: MessageFilter,
        *,
        allow_transient: bool = False,
    ) -> None:
        histories = histories_to_rewind(session, source)
        target = source if destination is None else destination
        self._wanted = wanted
        super().__init__(session, source, target, alarm, count=0, allow_transient=allow_transient)
        self._candidates = NEVER  # Its total grows as it lists them.
        self._target = session.vhost.queue(target)
        self._listed: dict[History, dict[int, int]] = {each: {} for each in histories}
        """For each group of keys, a bit for each key."""
        self._listed_bytes = 0
        self._steps = self._rewind()

    def describe(self) -> str:
        return f"a rewind of {self.source.describe()}"

    def kind(self) -> str:
        return "rewind"

    def _plan(self) -> Table:
        """It has no total until it has read the history."""
        since_ms, until_ms = self._wanted.since_ms, self._wanted.until_ms
        return {"since": since_ms} if until_ms == NEVER else {"since": since_ms, "until": until_ms}

    def _find_destination(self, name: str) -> Queue:
        if name != self.source.name:
            return super()._find_destination(name)
        self._access.check(WRITE, "queue", name)
        return self.source

    def _step(self) -> bool:
        for page in self._steps:
            if page is not None:
                self._vhost.store.pager.load(page, self.wake)
            return False
        self._end(DONE)
        return False

    def _end(self, state: str) -> None:
        self._vhost.memory.index_bytes -= self._listed_bytes
        self._listed, self._listed_bytes, self._steps = {}, 0, iter(())
        super()._end(state)

    def _rewind(self) -> Steps:
        for history, groups in self._listed.items():
            history.flush()
            since_ms = max(self._wanted.since_ms, history.horizon_ms())
            until_ms = self._wanted.until_ms
            yield from history.departures.read(since_ms, until_ms, partial(self._list, groups))
        for history, groups in self._listed.items():
            for group in sorted(groups, key=_delivery_order):
                self.scheduler.budget -= GROUP_KEYS // costs.ROUTING_STEPS_PER_UNIT
                for index in range(GROUP_KEYS):
                    if groups[group] >> index & 1:
                        yield from self._copy(history, group << GROUP_BITS | index)

    def _list(self, groups: dict[int, int], key: int, count: int) -> None:
        self.total += count
        while count:
            group, first = key >> GROUP_BITS, key % GROUP_KEYS
            length = min(count, GROUP_KEYS - first)
            if group not in groups:
                self._listed_bytes += _GROUP_BYTES
                self._vhost.memory.index_bytes += _GROUP_BYTES
            groups[group] = groups.get(group, 0) | ((1 << length) - 1) << first
            key, count = key + length, count - length

    def _copy(self, history: History, key: int) -> Steps:
        while history.bodies.holds(key):
            lane, seq = history.bodies.lane(key >> SEQ_BITS), key & SEQ_MASK
            page = lane.pages[lane.find(seq)]
            if self.scheduler.budget <= 0 or not self._can_handle(page):
                yield None
                continue
            copy = self._marked(history, page, seq - page.first_seq)
            if copy is None:
                return
            if has_room(self._target, copy):
                self._target.enqueue(copy)
                self.moved += 1
                self._gave_way = False
                return
            if self._gave_way:
                self.refused += 1
                self._note("the target is full")
                return
            self._gave_way = True  # Its consumers may make room, and so may expiry.
            self._target.wake()
            self.wake()
            yield None
        self._skip("its body is no longer kept")
        self.scheduler.budget -= 1
        if self.scheduler.budget <= 0:
            yield None

    def _marked(self, history: History, page: Page, slot: int) -> Message | None:
        """None if the message is not to be copied."""
        original = page.message(slot)
        self.scheduler.budget -= self._wanted.cost(original)
        if not self._wanted.matches_content(original):
            self.total -= 1
            self.passed += 1
            return None
        self.scheduler.budget -= costs.MOVED_MESSAGE + parsing_cost(original)
        self.scheduler.budget -= len(original.body) // costs.COPIED_BYTES_PER_UNIT
        lane_id = history.first_lane_id + history.bodies.priority_of(page.lane)
        properties = Properties(original.properties)
        properties.put_header("x-rewound-from", history.name)
        properties.put_header(
            "x-rewound-id", format_id(id_of(lane_id, page.first_seq + slot, original))
        )
        now_ms, was_stored = self.scheduler.now_ms, page.state(slot) & DURABLE != 0
        copy = derive.republished(original, original.address, now_ms, was_stored=was_stored)
        copy.properties, copy.publisher = properties.encode(), self._party
        if len(copy.properties) > MAX_PROPERTIES_BYTES:
            self._skip("its properties have no room for the mark")
            return None
        return copy


def _delivery_order(group: int) -> tuple[int, int]:
    return -(group >> SEQ_BITS - GROUP_BITS), group
