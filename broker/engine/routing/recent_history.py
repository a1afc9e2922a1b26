"""Where an x-recent-history exchange keeps its latest messages, for each new binding to get first.

Routing treats it as a queue, so confirms and transactions need know nothing of it. Its messages
leave memory like any others, so replaying them may take many turns. A new binding therefore takes
effect only once its replay has caught up, and its destination gets every message once and in order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.arguments import rules
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import BINDING_BYTES, table_bytes
from leveret.broker.engine.core.resource import Declaration
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.messages import derive
from leveret.broker.engine.messages.cc_headers import routing_keys
from leveret.broker.engine.messages.lazy_properties import LazyProperties, parsing_cost
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.fanouts import DEDUPLICATE
from leveret.broker.engine.routing.binding import Binding, BindingId
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import Message
from leveret.storage.lanes.cursor import LaneCursor

if TYPE_CHECKING:
    from leveret.broker.engine.routing.exchange import Exchange
    from leveret.broker.engine.routing.routes import Routes

LENGTH: Final = "x-recent-history-length"
_DEFAULT_LENGTH: Final = 20
_NO_STORE: Final = "x-recent-history-no-store"


@final
class RecentHistory(BaseQueue):
    def __init__(self, exchange: Exchange, routes: Routes, number: int) -> None:
        named = Declaration(f"amq.history.{exchange.name}", {}, exchange.durable)
        super().__init__(exchange.vhost, named, number, 1, stored=exchange.stored)
        self.is_recent_history = True
        self.length = rules.number(exchange.arguments, LENGTH, _DEFAULT_LENGTH)
        self.routes = routes
        self.replays: dict[BindingId, Replay] = {}
        self._exchange = exchange

    def describe(self) -> str:
        return self._exchange.describe()

    def count(self) -> int:
        """The messages that a new binding would get."""
        return min(self.ready_count(), self.length)

    def recover(self) -> None:
        super().recover()
        self.wake()

    def enqueue(self, message: Message) -> bool:
        """Transient messages are stored too, as in RabbitMQ."""
        self.scheduler.budget -= 1 + parsing_cost(message)
        if Properties(message.properties).header(_NO_STORE) is True:
            return False
        self.lane(0).append(message, durable=self.stored)
        # The publisher pays for trimming, and twice over for each replay, so that those catch up.
        cost = 1 + 2 * _replay_cost(message) * len(self.replays)
        self.scheduler.budget -= cost
        self.scheduler.enqueued += cost
        self.wake()
        return self.stored

    def replay(
        self, binding: Binding, bind: Callable[[], None], done: Callable[[], None] | None
    ) -> None:
        """Send it to a destination, then `bind`. Unless that is at once, call `done` after it."""
        if binding.id() not in self.replays:
            Replay(self, binding, bind).run()
        unfinished = self.replays.get(binding.id())
        if unfinished is not None:
            unfinished.wake()
            if done is not None:
                unfinished.waiters.append(done)

    def destroy(self) -> None:
        self.deleted = True
        for replay in list(self.replays.values()):
            replay.end()
        self.drop_lanes()

    def run(self) -> None:
        """Drop the oldest messages, apart from those that a replay has yet to reach."""
        if self.deleted or not self.lanes:
            return
        lane = self.lanes[0]
        self.scheduler.budget -= len(self.replays)
        kept_seq = min([lane.next_seq, *[each.cursor.seq for each in self.replays.values()]])
        while lane.ready > self.length and self.scheduler.budget > 0:
            page = lane.front()
            if not page.has(page.cursor):
                self.vhost.store.pager.load_front(page, self.wake)
                return
            if page.first_seq + page.cursor >= kept_seq:
                return
            lane.remove(page, page.cursor)
            self.scheduler.budget -= 1


@final
class Replay(Task):
    """Until it ends, its binding counts as a definition that is yet to be saved."""

    def __init__(self, history: RecentHistory, binding: Binding, bind: Callable[[], None]) -> None:
        super().__init__(history.scheduler)
        lane = history.lane(0)
        self.cursor = LaneCursor(lane, lane.next_seq - history.count())
        self.waiters: list[Callable[[], None]] = []
        self._history = history
        self._binding = binding
        self._bind = bind
        self._first_new_seq = lane.next_seq
        self._has_ended = False
        history.replays[binding.id()] = self
        self._count(1)

    def describe(self) -> str:
        return self._history.describe()

    def run(self) -> None:
        if self._has_ended:
            return
        if self._binding.destination.deleted:
            self.end()
        elif self._catch_up():
            self._bind()
            self.end()

    def end(self) -> None:
        self._has_ended = True
        del self._history.replays[self._binding.id()]
        self._count(-1)
        self._history.wake()
        for waiter in self.waiters:
            waiter()

    def _count(self, change: int) -> None:
        vhost = self._history.vhost
        vhost.catalog.unsaved += change
        vhost.memory.definition_bytes += change * (
            BINDING_BYTES + table_bytes(self._binding.arguments)
        )

    def _catch_up(self) -> bool:
        """If False, it is run again when it can go on."""
        cursor, done = self.cursor, 0
        while True:
            if self._history.routes.fanouts.must_wait(self, self):
                return False
            cursor.end_seq = cursor.lane.next_seq
            page = cursor.page()
            if page is None:
                return True
            if self.scheduler.should_yield(done):
                return False
            if done == 0 and self.scheduler.must_wait_for_disk(self):
                return False
            if not page.is_resident():
                self._history.vhost.store.pager.load(page, self.wake)
                return False
            message = page.messages[cursor.seq - page.first_seq]
            # Its own copies may be dead-lettered back to the exchange, and it would never end.
            if message is not None and (cursor.seq < self._first_new_seq or not message.deaths):
                self._send(derive.retimed(message, self.scheduler.now_ms))
            cursor.seq += 1
            done += 1

    def _send(self, message: Message) -> None:
        """A history that is being replayed gets none, as two could feed each other for ever."""
        self.scheduler.budget -= _replay_cost(message)
        routes, destination = self._history.routes, self._binding.destination
        if isinstance(destination, BaseQueue):
            queues = [destination]
        else:
            lazy = LazyProperties(message.properties)
            keys = routing_keys(message, lazy.open())
            found = routes.walk(routes.exchange(destination.name), keys, lazy)
            queues = [
                each for each in found if not (isinstance(each, RecentHistory) and each.replays)
            ]
        if queues:
            routes.send(self, message, queues, DEDUPLICATE)


def _replay_cost(message: Message) -> int:
    copying = len(message.body) // costs.COPIED_BYTES_PER_UNIT
    return costs.MOVED_MESSAGE + parsing_cost(message) + copying
