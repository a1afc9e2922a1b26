"""The exchange amq.rabbitmq.event, which has a message for each of the node's events.

An event is routed where it happens, at the cost of whoever caused it. It is put in its queues by
this task, as the operation that it tells of may be only half done until then.
"""

import logging
from collections import deque
from contextlib import suppress
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.resource import Declaration
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.messages.lazy_properties import LazyProperties, parsing_cost
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.protocol.content.tables import Table, encode_value
from leveret.storage.formats.message import Message

log: Final = logging.getLogger("leveret.events")

EVENT_EXCHANGE: Final = "amq.rabbitmq.event"
_MAX_FIELD_BYTES: Final = 16 * 1024
"""Clients choose some fields, and all of them together must fit in a frame."""
_POINTER_BYTES: Final = 8


@final
class EventExchange(Task):
    def __init__(self, vhost: VirtualHost) -> None:
        """The exchange is stored like any other, so that its bindings outlast a restart."""
        super().__init__(vhost.scheduler)
        if EVENT_EXCHANGE not in vhost.exchanges:
            vhost.add_exchange(Declaration(EVENT_EXCHANGE, {}, True), "topic", 0, internal=True)
        self._vhost = vhost
        self._exchange = vhost.exchanges[EVENT_EXCHANGE]
        self._waiting: deque[tuple[Message, list[BaseQueue]]] = deque()
        self._waiting_bytes = 0
        self._is_dropping = False
        self._exchange.binding_watchers.append(self._note_binding)
        self._listen_if_bound()

    def describe(self) -> str:
        return self._exchange.describe()

    def run(self) -> None:
        while self._waiting and self.scheduler.budget > 0:
            if self.scheduler.must_wait_for_disk(self):
                return
            message, queues = self._waiting.popleft()
            self._count(-_memory_bytes(message, queues))
            self.scheduler.budget -= 1
            if remaining := [queue for queue in queues if not queue.deleted]:
                self._vhost.routes.enqueue(message, remaining, returned=False)
        self._is_dropping = self._is_dropping and bool(self._waiting)

    def _note_binding(self, binding: Binding) -> None:
        self._listen_if_bound()

    def _listen_if_bound(self) -> None:
        is_bound = bool(self._exchange.bindings) and not self._exchange.deleted
        self._vhost.shared.events.listener = self._publish if is_bound else None

    def _publish(self, name: str, fields: Table) -> None:
        if self._waiting_bytes > self._vhost.memory.quarter_bytes // 4:
            if not self._is_dropping:
                log.warning("dropping events, which come faster than they can be queued")
            self._is_dropping = True
            return
        message = _message(name, fields, self.scheduler.now_ms)
        self.scheduler.budget -= costs.EVENT + parsing_cost(message)
        queues = self._vhost.route(EVENT_EXCHANGE, [name], LazyProperties(message.properties))
        self._exchange.traffic.count_publish(len(queues))
        if queues:
            self._waiting.append((message, queues))
            self._count(_memory_bytes(message, queues))
            self.wake()

    def _count(self, size_bytes: int) -> None:
        self._waiting_bytes += size_bytes
        self._vhost.memory.input_bytes += size_bytes


def _message(name: str, fields: Table, now_ms: int) -> Message:
    headers: Table = {"timestamp_in_ms": now_ms}
    for key, value in fields.items():
        with suppress(ChannelError):  # A table may be nested too deeply to go inside another.
            if len(encode_value(value)) <= _MAX_FIELD_BYTES:
                headers[key] = value
    properties = Properties()
    properties.put("headers", headers)
    properties.put("delivery_mode", 2)
    properties.put("timestamp", now_ms // 1000)
    message = Message(make_address(EVENT_EXCHANGE, name), properties.encode(), b"", now_ms)
    message.persistent = True
    return message


def _memory_bytes(message: Message, queues: list[BaseQueue]) -> int:
    return message.footprint_bytes() + _POINTER_BYTES * len(queues)
