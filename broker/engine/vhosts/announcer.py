"""The messages that the broker publishes by itself: its events, and the firehose.

One is routed where its cause happens, at the cost of whoever caused it. It is put in its queues by
this task, as the operation that it tells of may be only half done until then.
"""

import logging
from collections import deque
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.messages.lazy_properties import LazyProperties, parsing_cost
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.fanouts import DEDUPLICATE
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.routing.routes import Routes
from leveret.storage.formats.message import Message

log: Final = logging.getLogger("leveret.events")

_POINTER_BYTES: Final = 8


@final
class Announcer(Task):
    def __init__(self, exchange: Exchange, routes: Routes, what: str) -> None:
        """`what` names its messages in the log."""
        super().__init__(exchange.scheduler)
        self.exchange = exchange
        self._routes = routes
        self._memory = exchange.vhost.memory
        self._what = what
        self._waiting: deque[tuple[Message, list[BaseQueue]]] = deque()
        self._waiting_bytes = 0
        self._is_dropping = False

    def describe(self) -> str:
        return self.exchange.describe()

    def has_room(self) -> bool:
        """If not, the caller drops its message."""
        if self._waiting_bytes <= self._memory.quarter_bytes // 4:
            return True
        if not self._is_dropping:
            log.warning("dropping %s, which come faster than they can be queued", self._what)
        self._is_dropping = True
        return False

    def publish(self, key: str, message: Message) -> None:
        self.scheduler.budget -= costs.EVENT + parsing_cost(message)
        queues = self._routes.walk(self.exchange, [key], LazyProperties(message.properties))
        self.exchange.traffic.count_publish(len(queues))
        if queues:
            self._waiting.append((message, queues))
            self._count(_memory_bytes(message, queues))
            self.wake()

    def run(self) -> None:
        while self._waiting and self.scheduler.budget > 0:
            if self._routes.fanouts.must_wait(self, self) or self.scheduler.must_wait_for_disk(
                self
            ):
                return
            message, queues = self._waiting.popleft()
            self._count(-_memory_bytes(message, queues))
            self.scheduler.budget -= 1
            if remaining := [queue for queue in queues if not queue.deleted]:
                self._routes.send(self, message, remaining, DEDUPLICATE)
        self._is_dropping = self._is_dropping and bool(self._waiting)

    def _count(self, size_bytes: int) -> None:
        self._waiting_bytes += size_bytes
        self._memory.input_bytes += size_bytes


def _memory_bytes(message: Message, queues: list[BaseQueue]) -> int:
    return message.footprint_bytes() + _POINTER_BYTES * len(queues)
