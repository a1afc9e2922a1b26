"""An AMQP 0-9-1 channel: its frames, in order, and the one place where its errors are answered."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING, Any, Final, final

from mypy_extensions import i64
from pamqp import commands

from leveret.broker.amqp.handlers import dispatch
from leveret.broker.amqp.publisher import Publisher
from leveret.broker.amqp.waiting import waiting_frame
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.events import BROKER
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.delivery import ACK, REJECT, RETRY, RETURN
from leveret.broker.hub.backlog import FLOWING, Waiting
from leveret.broker.hub.channel import ClientChannel
from leveret.protocol.amqp import fast_path
from leveret.protocol.amqp.frames import METHOD
from leveret.protocol.amqp.methods import (
    BASIC_ACK,
    BASIC_NACK,
    BASIC_PUBLISH,
    BASIC_REJECT,
    CHANNEL_CLOSE,
    CHANNEL_CLOSE_OK,
    Method,
    decode_method,
    encode_close,
    encode_method,
    method_index,
    method_name,
)
from leveret.protocol.content.errors import AmqpError, ChannelError, ConnectionFault, Reply
from leveret.protocol.content.strings import printable, split_address
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp.connection import Connection

log: Final = logging.getLogger("leveret.channel")


@final
class Channel(ClientChannel):
    def __init__(self, connection: Connection, number: int, session: Session) -> None:
        super().__init__(connection, number, session)
        self.amqp = connection
        """Its `connection`, with all that is particular to this protocol."""
        self.has_waited = False
        """Whether the method in hand is being handled again, after it had to wait."""
        self.last_queue = ""
        """The last one declared, which an empty name stands for."""
        self.publisher = Publisher(self)
        self._held_cancels: list[str] | None = None

    # Input.

    def receive(self, kind: i64, data: bytes, start: i64, end: i64) -> None:
        if self.backlog.state == FLOWING:
            self.handle(kind, data, start, end)
        else:
            self.backlog.add(waiting_frame(kind, data[start:end]))

    def handle(self, kind: i64, data: bytes, start: i64, end: i64) -> None:
        connection = self.amqp
        index = method_index(data, start, end) if kind == METHOD else BASIC_PUBLISH
        connection.method_index = index
        if not self.is_open:
            self._await_close(index)
            return
        try:
            if index == BASIC_PUBLISH:
                is_alarmed = kind == METHOD and connection.hub.alarms.reason != ""
                if is_alarmed and self.may_block(self.transaction):
                    self.backlog.block(waiting_frame(kind, data[start:end]))
                else:
                    self.publisher.receive(kind, data, start, end)
            elif self.publisher.is_mid_message():
                problem = f"expected content, got method {method_name(index)} instead"
                raise ConnectionFault(Reply.UNEXPECTED_FRAME, problem)
            elif index in (BASIC_ACK, BASIC_NACK, BASIC_REJECT):
                self._resolve(index, fast_path.delivery_tag(data, start, end), data[end - 1])
            elif not self._call(decode_method(data, start, end), end - start):
                self.backlog.retry(waiting_frame(kind, data[start:end]))
        except Unanswered as unanswered:
            if index != BASIC_PUBLISH:  # The publisher has put its own frames back.
                self.backlog.put_back(waiting_frame(kind, data[start:end]))
            self.backlog.hold()
            unanswered.then(self.release)
        except ChannelError as error:
            self.close(error, index)

    def handle_waiting(self, waiting: Waiting) -> None:
        (kind, payload), channels = waiting.frame, self.amqp.channels
        if channels.get(self.number) is self:
            self.handle(kind, payload, 0, len(payload))
        else:  # The client has closed it, and may have opened its number again.
            self.amqp.route(kind, self.number, payload, 0, len(payload))
            if self.number in channels:
                self.backlog.pass_to(channels[self.number].backlog)

    def publish_waiting(self, waiting: Waiting) -> None:
        kind, payload = waiting.frame
        self.publisher.receive(kind, payload, 0, len(payload))

    # Output.

    def send(self, spec: type[Method], **fields: Any) -> None:
        self.amqp.send(self.number, encode_method(spec, **fields))

    def send_after(self, position: int, spec: type[Method], **fields: Any) -> None:
        """Answer once the log is committed up to `position`, and handle nothing else meanwhile."""
        vhost = self.session.vhost
        payload = encode_method(spec, **fields)
        if position <= vhost.store.committed():
            self._send_answer(payload)
        else:
            self.backlog.hold()
            vhost.scheduler.after_commit(position, partial(self._send_and_release, payload))

    def send_cancel(self, consumer_tag: str) -> None:
        if self._held_cancels is None:
            self.send(commands.Basic.Cancel, consumer_tag=consumer_tag, nowait=True)
        else:
            self._held_cancels.append(consumer_tag)

    def hold_cancels(self) -> None:
        """Until the next `send_after` has sent. kombu fails on one that precedes its delete-ok."""
        self._held_cancels = self._held_cancels or []

    def send_message(self, spec: type[Method], message: Message, **fields: Any) -> None:
        exchange, key = split_address(message.address)
        self.send(spec, exchange=exchange, routing_key=key, **fields)
        self.amqp.writer.content(self.number, message.properties, message.body)

    def write_confirm(self, tag: int, *, accepted: bool, multiple: bool) -> None:
        self.amqp.writer.confirm(self.number, tag, accepted=accepted, multiple=multiple)
        self.amqp.touch()

    def write_return(self, message: Message) -> None:
        reply = Reply.NO_ROUTE
        self.send_message(
            commands.Basic.Return, message, reply_code=int(reply), reply_text=reply.name
        )

    # Its end.

    def close(self, error: AmqpError, cause_index: int) -> None:
        """Close from the broker's side."""
        self.prepare_to_fail()
        if self.is_open:
            peer = self.amqp.peer.name
            log.warning("%s: closing channel %d: %s", peer, self.number, printable(str(error)))
            self.amqp.hub.note_error(peer, self.number, str(error))
            self.shut()
            self.amqp.send(self.number, encode_close(commands.Channel.Close, error, cause_index))
            self.backlog.release_all()

    def fail(self, error: AmqpError) -> None:
        self.close(error, 0)

    def shut(self) -> None:
        self.publisher.stop()
        super().shut()

    def _resolve(self, index: int, tag: int, flags: int) -> None:
        if index == BASIC_REJECT:
            outcome = RETRY if flags & fast_path.REJECT_REQUEUE else REJECT
        elif index == BASIC_NACK:
            outcome = RETURN if flags & fast_path.NACK_REQUEUE else REJECT
        else:
            outcome = ACK
        self.scheduler.budget -= 1 if outcome == ACK else 1 + costs.METHOD
        if index == BASIC_REJECT or not flags & fast_path.MULTIPLE:
            self.deliveries.resolve(tag, outcome)
        elif not self.deliveries.resolve_through(tag, outcome):
            self.backlog.hold()

    def _call(self, method: Method, size_bytes: int) -> bool:
        """False if the method must wait."""
        self.begin_request(size_bytes)
        events = self.session.vhost.shared.events
        events.actor = self.connection.actor
        try:
            self.has_waited = not dispatch(self, method)
        finally:
            events.actor = BROKER
        return not self.has_waited

    def _await_close(self, index: int) -> None:
        self.scheduler.budget -= 1
        if index == CHANNEL_CLOSE:
            self.send(commands.Channel.CloseOk)
        elif index == CHANNEL_CLOSE_OK:
            del self.amqp.channels[self.number]

    def _send_answer(self, payload: bytes) -> None:
        self.amqp.send(self.number, payload)
        held, self._held_cancels = self._held_cancels, None
        for consumer_tag in held or ():
            self.send_cancel(consumer_tag)

    def _send_and_release(self, payload: bytes) -> None:
        if self.is_open:
            self._send_answer(payload)
            self.release()
