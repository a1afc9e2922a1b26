"""The exchange amq.rabbitmq.event, which has a message for each of the node's events."""

from contextlib import suppress
from typing import Final, final

from leveret.broker.engine.core.resource import Declaration
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.vhosts.announcer import Announcer
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.protocol.content.tables import Table, encode_value
from leveret.storage.formats.message import Message

EVENT_EXCHANGE: Final = "amq.rabbitmq.event"
_MAX_FIELD_BYTES: Final = 16 * 1024
"""Clients choose some fields, and all of them together must fit in a frame."""


@final
class EventExchange:
    def __init__(self, vhost: VirtualHost) -> None:
        """The exchange is stored like any other, so that its bindings outlast a restart."""
        if EVENT_EXCHANGE not in vhost.exchanges:
            vhost.add_exchange(Declaration(EVENT_EXCHANGE, {}, True), "topic", 0, internal=True)
        self._vhost = vhost
        self._exchange = vhost.exchanges[EVENT_EXCHANGE]
        self._announcer = Announcer(self._exchange, vhost.routes, "events")
        self._exchange.binding_watchers.append(self._note_binding)
        self._listen_if_bound()

    def _note_binding(self, binding: Binding) -> None:
        self._listen_if_bound()

    def _listen_if_bound(self) -> None:
        is_bound = bool(self._exchange.bindings) and not self._exchange.deleted
        events = self._vhost.shared.events
        events.exchange = self._publish if is_bound else None
        events.listener = events.relay or events.exchange

    def _publish(self, name: str, fields: Table) -> None:
        if self._announcer.has_room():
            self._announcer.publish(name, _message(name, fields, self._vhost.scheduler.now_ms))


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
