"""The publishing half of a channel: putting a message together, and sending it on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from pamqp import commands

from leveret.broker.amqp.confirms import Confirms
from leveret.broker.engine.core.incidents import Unrouted
from leveret.broker.engine.core.timers import Timer
from leveret.broker.engine.operations.publishing import LOGGED, REFUSED, admit, enqueue
from leveret.broker.engine.operations.session import REPLY_TO
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.amqp import fast_path
from leveret.protocol.amqp.frames import CONTENT_PREFIX_BYTES
from leveret.protocol.amqp.methods import BASIC_PUBLISH
from leveret.protocol.content.errors import ConnectionFault, Reply, precondition_failed
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.strings import split_address
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel

_AWAITS_METHOD: Final = 0
_AWAITS_HEADER: Final = 1
_AWAITS_BODY: Final = 2
_AWAITED: Final = ("a method", "a content header", "a content body")

_REPLY_TO: Final = REPLY_TO.encode()
_SMALL_PROPERTIES_BYTES: Final = 4096
"""Larger ones are accounted for and timed, like a half-sent body, until their body comes."""


@final
class Publisher:
    def __init__(self, channel: Channel) -> None:
        self.confirms = Confirms(channel)
        self._channel = channel
        self._connection = channel.connection
        self._hub = channel.connection.hub
        self._faults = self._hub.faults
        self._vhost = channel.session.vhost
        self._access = channel.session.access
        self._max_message_bytes = self._hub.limits.max_message_bytes
        self._summary = Summary()
        self._state = _AWAITS_METHOD
        self._address = b""
        self._mandatory = False
        self._properties = b""
        self._accounted_properties_bytes = 0
        self._body_bytes = 0
        self._start_of_body = bytearray()
        self._heard_ms = 0
        self._timeout = Timer(self._hub.timers, self._check_progress)

    def is_mid_message(self) -> bool:
        return self._state != _AWAITS_METHOD

    def on_publish(self, data: bytes, start: int, end: int) -> None:
        self._expect(_AWAITS_METHOD)
        self._address = fast_path.publish_address(data, start, end)
        if data[end - 1] & fast_path.IMMEDIATE:
            raise ConnectionFault(Reply.NOT_IMPLEMENTED, "immediate=true")
        self._mandatory = data[end - 1] & fast_path.MANDATORY != 0
        self._state = _AWAITS_HEADER

    def on_header(self, data: bytes, start: int, end: int) -> None:
        self._expect(_AWAITS_HEADER)
        self._body_bytes = fast_path.body_size(data, start, end)
        if self._body_bytes > self._max_message_bytes:
            raise precondition_failed(
                f"message size {self._body_bytes} is larger than "
                f"configured max size {self._max_message_bytes}"
            )
        self._properties = data[start + CONTENT_PREFIX_BYTES : end]
        self._summary.scan(self._properties)
        self._state = _AWAITS_BODY
        if self._body_bytes == 0:
            self._finish(b"")
        elif len(self._properties) > _SMALL_PROPERTIES_BYTES:
            self._accounted_properties_bytes = len(self._properties)
            self._hub.alarms.client_bytes += len(self._properties)
            self._await_more()

    def on_body(self, piece: bytes) -> None:
        self._expect(_AWAITS_BODY)
        if len(piece) == self._body_bytes and self._heard_ms == 0:
            self._finish(piece)
            return
        if len(self._start_of_body) + len(piece) > self._body_bytes:
            problem = f"the body is longer than the {self._body_bytes} bytes announced"
            raise ConnectionFault(Reply.FRAME_ERROR, problem)
        if self._connection.unfinished_bytes + len(piece) > 2 * self._max_message_bytes:
            raise precondition_failed(
                f"this connection's unfinished messages exceed {2 * self._max_message_bytes} bytes"
            )
        self._start_of_body += piece
        self._account(len(piece))
        self._connection.allowance -= 1
        if len(self._start_of_body) == self._body_bytes:
            body = bytes(self._start_of_body)
            self._drop_body()
            self._finish(body)
        else:
            self._await_more()

    def send_on(self, message: Message, queues: list[Queue], *, mandatory: bool) -> int:
        """Enqueue an admitted message or return it, and give the outcome of `enqueue`."""
        connection = self._connection
        if not queues and mandatory:
            exchange, key = split_address(message.address)
            self._channel.send(
                commands.Basic.Return,
                reply_code=int(Reply.NO_ROUTE),
                reply_text=Reply.NO_ROUTE.name,
                exchange=exchange,
                routing_key=key,
            )
            connection.outbox.writer.content(self._channel.number, message.properties, message.body)
        outcome = enqueue(message, queues)
        connection.allowance -= len(queues)
        if queues:
            connection.fed_queues = queues
        else:
            self._channel.traffic.count_unroutable(returned=mandatory)
            self._vhost.traffic.count_unroutable(returned=mandatory)
            self._vhost.unrouted.append(
                Unrouted(message.time_ms, message.address, len(message.body), returned=mandatory)
            )
        if outcome & LOGGED:
            connection.logged = True
        return outcome

    def stop(self) -> None:
        self.confirms.run()
        self._drop_body()
        self._properties = b""
        self._timeout.cancel()

    def _expect(self, state: int) -> None:
        if self._state != state:
            problem = f"expected {_AWAITED[self._state]}, got {_AWAITED[state]} instead"
            raise ConnectionFault(Reply.UNEXPECTED_FRAME, problem)

    def _finish(self, body: bytes) -> None:
        self._state = _AWAITS_METHOD
        self._connection.allowance -= 1
        message = Message(self._address, self._properties, body, self._vhost.scheduler.now_ms)
        self._properties = b""
        if self._summary.reply_to is not None and self._summary.reply_to == _REPLY_TO:
            self._address_replies(message)
        queues = admit(self._vhost, self._access, message, self._summary)
        self._channel.traffic.publish += 1
        transaction = self._channel.transaction
        if transaction is not None:
            transaction.add_message(message, queues, mandatory=self._mandatory)
        elif not self.confirms.enabled:
            self.send_on(message, queues, mandatory=self._mandatory)
        elif self._faults.nacks:
            self._faults.nacks -= 1
            self.confirms.add(REFUSED)
        else:
            self.confirms.add(self.send_on(message, queues, mandatory=self._mandatory))
            if self._faults.withholdings:
                self._faults.withholdings -= 1
                self.confirms.withhold_last()

    def _address_replies(self, message: Message) -> None:
        consumer = self._channel.deliveries.reply_consumer
        if consumer is None:
            raise precondition_failed("fast reply consumer does not exist")
        properties = Properties(message.properties)
        properties.put("reply_to", consumer.queue.name)
        message.properties = properties.encode()

    def _await_more(self) -> None:
        self._heard_ms = self._hub.now_ms or 1
        self._timeout.fire_by(self._heard_ms + self._hub.limits.body_timeout_ms)

    def _drop_body(self) -> None:
        self._hub.alarms.client_bytes -= self._accounted_properties_bytes
        self._accounted_properties_bytes = 0
        self._account(-len(self._start_of_body))
        self._start_of_body = bytearray()
        self._heard_ms = 0

    def _account(self, size: int) -> None:
        self._connection.unfinished_bytes += size
        self._hub.alarms.client_bytes += size

    def _check_progress(self) -> None:
        """A body left half sent would hold its memory, and perhaps an alarm, for ever."""
        if self._heard_ms == 0:
            return
        if self._connection.is_held_back():
            self._heard_ms = self._hub.now_ms
        timeout_ms = self._hub.limits.body_timeout_ms
        if self._hub.now_ms < self._heard_ms + timeout_ms:
            self._timeout.fire_by(self._heard_ms + timeout_ms)
        else:
            problem = f"no more of a half-sent message body came for {timeout_ms} ms"
            self._channel.fail(precondition_failed(problem), BASIC_PUBLISH)
