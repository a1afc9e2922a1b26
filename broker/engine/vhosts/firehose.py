"""RabbitMQ's firehose: a copy of each publish and each delivery, through amq.rabbitmq.trace."""

from contextlib import suppress
from typing import Final, final

from leveret.broker.engine.core.parties import read_party
from leveret.broker.engine.messages.cc_headers import routing_keys
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.consumers import Consumer
from leveret.broker.engine.queues.host import Tracer
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.routes import Routes
from leveret.broker.engine.vhosts.announcer import Announcer
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.properties import MAX_PROPERTIES_BYTES, Properties
from leveret.protocol.content.strings import (
    MAX_SHORT_BYTES,
    make_address,
    split_address,
    to_bytes,
    to_text,
)
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

TRACE_EXCHANGE: Final = "amq.rabbitmq.trace"
_UNBOUNDED: Final = ("properties", "routed_queues", "routing_keys")
"""Headers that are left out, in this order, until the rest fit in a frame."""


@final
class Firehose(Tracer):
    def __init__(self, routes: Routes, node_name: str) -> None:
        self._exchange = routes.exchange(TRACE_EXCHANGE)
        self._announcer = Announcer(self._exchange, routes, "traces")
        self._node_name = node_name

    def trace_publish(self, message: Message, queues: list[BaseQueue], channel: int) -> None:
        if self._is_wanted(message):
            names = [queue.name for queue in queues if isinstance(queue, Queue)]
            key = "publish." + split_address(message.address)[0]
            self._trace(key, message, message.publisher, channel, {"routed_queues": names})

    def trace_delivery(self, message: Message, consumer: Consumer, *, redelivered: bool) -> None:
        if self._is_wanted(message):
            key, party = "deliver." + consumer.queue.name, consumer.party()
            extra: Table = {"redelivered": int(redelivered)}
            self._trace(key, message, party, consumer.channel_number(), extra)

    def _is_wanted(self, message: Message) -> bool:
        """The delivery of a trace is not traced, or that would never end."""
        is_heard = bool(self._exchange.bindings) or self._exchange.alternate is not None
        if not is_heard or split_address(message.address)[0] == TRACE_EXCHANGE:
            return False
        return self._announcer.has_room()

    def _trace(self, key: str, message: Message, party: bytes, channel: int, extra: Table) -> None:
        original, who, vhost = (
            Properties(message.properties),
            read_party(party),
            self._exchange.vhost,
        )
        headers: Table = {
            "exchange_name": split_address(message.address)[0],
            "routing_keys": routing_keys(message, original),
            "properties": original.decode(),
            "node": self._node_name,
            "vhost": vhost.name,
            "connection": who.connection,
            "channel": channel,
            "user": who.user,
        }
        key = to_text(to_bytes(key)[:MAX_SHORT_BYTES])
        address, properties = make_address(TRACE_EXCHANGE, key), _encode(headers | extra)
        trace = Message(address, properties, message.body, vhost.scheduler.now_ms)
        self._announcer.publish(key, trace)


def _encode(headers: Table) -> bytes:
    properties = Properties()
    for name in _UNBOUNDED:
        with suppress(ChannelError):  # A table may be nested too deeply to go inside another.
            properties.put("headers", headers)
            if len(encoded := properties.encode()) <= MAX_PROPERTIES_BYTES:
                return encoded
        headers.pop(name, None)
    properties.put("headers", headers)
    return properties.encode()
