"""Putting a published message together from its frames."""

from __future__ import annotations

import struct
from io import BytesIO
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from leveret.broker.amqp.annexes import hide_annex
from leveret.broker.amqp.waiting import waiting_frame
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.operations.session import REPLY_TO
from leveret.broker.hub.body_deadline import BodyDeadline
from leveret.broker.hub.limits import LARGE_BODY_BYTES
from leveret.protocol.amqp import fast_path
from leveret.protocol.amqp.frames import BODY, CONTENT_PREFIX_BYTES, HEADER, METHOD
from leveret.protocol.amqp.methods import BASIC_PUBLISH
from leveret.protocol.content.errors import (
    ChannelError,
    ConnectionFault,
    Reply,
    precondition_failed,
)
from leveret.protocol.content.properties import ANNEX_CAPABILITY, Properties, Summary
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
        self._channel = channel
        self._connection = channel.connection
        self._hub = channel.connection.hub
        self._vhost = channel.session.vhost
        self._max_message_bytes = self._hub.limits.max_message_bytes
        self._takes_annexes = channel.amqp.handshake.client_can(ANNEX_CAPABILITY)
        self._summary = Summary()
        self._state = _AWAITS_METHOD
        self._address = b""
        self._mandatory = False
        self._properties = b""
        self._accounted_properties_bytes = 0
        self._body_bytes = 0
        self._start_of_body: BytesIO | None = (
            None  # Unlike a bytearray, it gives its bytes uncopied.
        )
        self._received_bytes = 0
        self._expected_bytes = 0  # The body's size, if that is large.
        self._deadline = BodyDeadline(self._connection, self._fail)

    def is_mid_message(self) -> bool:
        return self._state != _AWAITS_METHOD

    def receive(self, kind: i64, data: bytes, start: i64, end: i64) -> None:
        if kind == BODY:
            self._on_body(data if end - start == len(data) else data[start:end])
        elif kind == HEADER:
            self._on_header(data, start, end)
        else:
            self._on_publish(data, start, end)

    def stop(self) -> None:
        self._drop_body()
        self._properties = b""
        self._deadline.stop()

    def _on_publish(self, data: bytes, start: i64, end: i64) -> None:
        self._expect(_AWAITS_METHOD)
        self._address = fast_path.publish_address(data, start, end)
        if data[end - 1] & fast_path.IMMEDIATE:
            raise ConnectionFault(Reply.NOT_IMPLEMENTED, "immediate=true")
        self._mandatory = data[end - 1] & fast_path.MANDATORY != 0
        self._state = _AWAITS_HEADER

    def _on_header(self, data: bytes, start: i64, end: i64) -> None:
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
        elif self._body_bytes > LARGE_BODY_BYTES or len(self._properties) > _SMALL_PROPERTIES_BYTES:
            if self._body_bytes > LARGE_BODY_BYTES:
                self._expected_bytes = self._body_bytes
                self._connection.expect_body(self._body_bytes)
            self._accounted_properties_bytes = len(self._properties)
            self._connection.memory.input_bytes += len(self._properties)
            self._deadline.await_more()

    def _on_body(self, piece: bytes) -> None:
        self._expect(_AWAITS_BODY)
        if len(piece) == self._body_bytes and self._received_bytes == 0:
            if self._deadline.is_running:
                self._drop_body()
            self._finish(piece)
            return
        if self._received_bytes + len(piece) > self._body_bytes:
            problem = f"the body is longer than the {self._body_bytes} bytes announced"
            raise ConnectionFault(Reply.FRAME_ERROR, problem)
        if self._connection.unfinished_bytes + len(piece) > 2 * self._max_message_bytes:
            raise precondition_failed(
                f"this connection's unfinished messages exceed {2 * self._max_message_bytes} bytes"
            )
        if self._start_of_body is None:
            self._start_of_body = BytesIO()
        self._received_bytes += self._start_of_body.write(piece)
        self._account(len(piece))
        self._connection.scheduler.budget -= 1 + len(piece) // costs.SOCKET_BYTES_PER_UNIT
        if self._received_bytes == self._body_bytes:
            body = self._start_of_body.getvalue()
            self._drop_body()
            self._finish(body)
        else:
            self._deadline.await_more()

    def _expect(self, state: int) -> None:
        if self._state != state:
            problem = f"expected {_AWAITED[self._state]}, got {_AWAITED[state]} instead"
            raise ConnectionFault(Reply.UNEXPECTED_FRAME, problem)

    def _finish(self, body: bytes) -> None:
        self._state = _AWAITS_METHOD
        message = Message(self._address, self._properties, body, self._vhost.scheduler.now_ms)
        if self._summary.reply_to is not None and self._summary.reply_to == _REPLY_TO:
            self._address_replies(message)
        if self._takes_annexes:
            self._connection.scheduler.budget -= parsing_cost(message)
            hide_annex(message)
        try:
            self._channel.publish(message, self._summary, mandatory=self._mandatory)
        except Unanswered:
            self._put_back(body)
            raise
        self._properties = b""

    def _put_back(self, body: bytes) -> None:
        """Leave the message in the channel's backlog as it came, with nothing done about it."""
        backlog, flags = self._channel.backlog, fast_path.MANDATORY if self._mandatory else 0
        if body:
            backlog.put_back(waiting_frame(BODY, body))
        prefix = struct.pack(">HHQ", BASIC_PUBLISH >> 16, 0, len(body))
        backlog.put_back(waiting_frame(HEADER, prefix + self._properties))
        method = struct.pack(">IH", BASIC_PUBLISH, 0) + self._address + bytes([flags])
        backlog.put_back(waiting_frame(METHOD, method))
        self._properties = b""

    def _address_replies(self, message: Message) -> None:
        properties = Properties(message.properties)
        properties.put("reply_to", self._channel.deliveries.reply_queue_name())
        message.properties = properties.encode()

    def _drop_body(self) -> None:
        self._connection.memory.input_bytes -= self._accounted_properties_bytes
        self._accounted_properties_bytes = 0
        self._account(-self._received_bytes)
        self._start_of_body, self._received_bytes = None, 0
        if self._expected_bytes:
            self._connection.end_body(self._expected_bytes)
            self._expected_bytes = 0
        self._deadline.is_running = False

    def _account(self, size: int) -> None:
        self._connection.unfinished_bytes += size
        self._connection.memory.input_bytes += size

    def _fail(self, error: ChannelError) -> None:
        self._channel.close(error, BASIC_PUBLISH)
