"""One channel: its frames, in order.

Some methods cannot be answered at once: a durable declare waits for the log, a get for the disk, a
publish for an alarm to clear. The channel is then *held*, and its frames gather in a backlog while
other channels go on. Under an alarm, acknowledgements alone overtake the backlog, since they may
be just what clears it.
"""

from __future__ import annotations

import logging
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any, Final, final

from pamqp import commands

from leveret.broker.amqp.deliveries import Deliveries
from leveret.broker.amqp.handlers import handle
from leveret.broker.amqp.publisher import Publisher
from leveret.broker.amqp.transaction import Transaction
from leveret.broker.auth.users import READ
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.delivery import ACK, REJECT, RETRY
from leveret.broker.hub.limits import METHOD_COST
from leveret.protocol.amqp import fast_path
from leveret.protocol.amqp.frames import BODY, HEADER, METHOD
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
from leveret.protocol.content.strings import printable

if TYPE_CHECKING:
    from leveret.broker.amqp.connection import Connection

log: Final = logging.getLogger("leveret.channel")

_FRAME_OBJECT_BYTES: Final = 100
_TX_SELECT: Final = encode_method(commands.Tx.Select)


@final
class Channel:
    def __init__(self, connection: Connection, number: int, session: Session) -> None:
        self.connection = connection
        self.number = number
        self.session = session
        self.is_open = True
        """False from the moment either side asks to close."""
        self.blocked = False
        """Whether it is an alarm that holds it."""
        self.evicted = False
        """Whether it is closing for its user's loss of a right, which is no message's fault."""
        self.has_waited = False
        """Whether the method in hand is being handled again, after it had to wait."""
        self.last_queue = ""
        """The last one declared, which an empty name stands for."""
        self.transaction: Transaction | None = None
        self._holds = 0  # An alarm is one, and an ack that overtakes under it may add another.
        self._backlog: deque[tuple[int, bytes]] | None = None
        self._overtaken = False
        self._deferred_selects = 0
        self.traffic = Traffic()
        self.publisher = Publisher(self)
        self.deliveries = Deliveries(self)
        session.vhost.node.churn.channel_created += 1

    def receive(self, kind: int, data: bytes, start: int, end: int) -> None:
        if self._holds == 0 and self._backlog is None:
            self._overtaken = False
            self._handle(kind, data, start, end)
            return
        self.connection.allowance -= 1
        if self.blocked and self._may_overtake(kind, data, start, end):
            self._overtaken = True
            self._handle(kind, data, start, end)
        else:
            self._defer(kind, data[start:end], first=False)

    def is_waiting(self) -> bool:
        return self._holds > 0 or self._backlog is not None

    def hold(self) -> None:
        self._holds += 1

    def release(self) -> None:
        self._holds = max(0, self._holds - 1)
        self.connection.resume(self)

    def unblock(self) -> None:
        if self.blocked:
            self.blocked = False
            self.release()

    def catch_up(self) -> None:
        """Handle the backlog, as far as the connection's allowance goes."""
        connection = self.connection
        while self._backlog is not None and self._holds == 0:
            if connection.allowance <= 0:
                connection.resume(self)
                return
            kind, payload = self._next_deferred()
            if connection.channels.get(self.number) is self:
                self._handle(kind, payload, 0, len(payload))
            else:  # The client has closed it, and may have opened its number again.
                connection.route(kind, self.number, payload, 0, len(payload))
                if self.number in connection.channels:
                    self._bequeath(connection.channels[self.number])

    def send(self, spec: type[Method], **fields: Any) -> None:
        self.connection.send(self.number, encode_method(spec, **fields))

    def send_after(self, position: int, spec: type[Method], **fields: Any) -> None:
        """Answer once the log is committed up to `position`, and handle nothing else meanwhile."""
        vhost = self.session.vhost
        payload = encode_method(spec, **fields)
        if position <= vhost.store.committed():
            self.connection.send(self.number, payload)
        else:
            self.hold()
            vhost.scheduler.after_commit(position, partial(self._send_and_release, payload))

    def fail(self, error: AmqpError, cause_index: int) -> None:
        """Close from the broker's side."""
        if self.is_open:
            peer = self.connection.peer.name
            log.warning("%s: closing channel %d: %s", peer, self.number, printable(str(error)))
            self.connection.hub.note_error(peer, self.number, str(error))
            self.shut()
            self.connection.send(
                self.number, encode_close(commands.Channel.Close, error, cause_index)
            )
            self._holds, self.blocked = 0, False
            self.connection.resume(self)

    def shut(self) -> None:
        """Give back all that it holds in the engine."""
        if self.is_open:
            self.publisher.stop()
            self.is_open = False
            self.session.vhost.node.churn.channel_closed += 1
            if self.transaction is not None:
                self.transaction.roll_back()
            self.deliveries.stop(evicted=self.evicted)

    def review(self) -> None:
        """Close if it is in the middle of something that its user may no longer do."""
        if not self.is_open:
            return
        try:
            queues = self.deliveries.queues()
            if self.transaction is not None:
                self.transaction.check_publishes()
                queues |= self.transaction.queues()
            for queue in queues:
                if not queue.deleted:
                    self.session.access.check(READ, "queue", queue.name)
        except ChannelError as error:
            self.evicted = True
            self._publish_overtaken()
            self.fail(error, 0)

    def abandon(self) -> None:
        """The connection is ending."""
        self._publish_overtaken()
        while self._backlog is not None:
            self._next_deferred()
        self.shut()

    def _publish_overtaken(self) -> None:
        """An ack that overtook a publish may have been the receipt for its work.

        So if there was one, the publishes before it go through after all.
        """
        while self._overtaken and self.is_open and self._backlog is not None:
            kind, payload = self._backlog[0]
            if kind == METHOD and method_index(payload, 0, len(payload)) != BASIC_PUBLISH:
                return
            self._next_deferred()
            try:
                self._take_content(kind, payload, 0, len(payload))
            except AmqpError:
                return

    def _handle(self, kind: int, data: bytes, start: int, end: int) -> None:
        connection = self.connection
        index = method_index(data, start, end) if kind == METHOD else BASIC_PUBLISH
        connection.method_index = index
        if not self.is_open:
            self._await_close(index)
            return
        try:
            if index == BASIC_PUBLISH:
                if kind == METHOD and connection.hub.alarms.reason and self._block():
                    self._defer(kind, data[start:end], first=True)
                    self._sift_backlog()
                else:
                    self._take_content(kind, data, start, end)
            elif self.publisher.is_mid_message():
                problem = f"expected content, got method {method_name(index)} instead"
                raise ConnectionFault(Reply.UNEXPECTED_FRAME, problem)
            elif index in (BASIC_ACK, BASIC_NACK, BASIC_REJECT):
                self._resolve(index, fast_path.delivery_tag(data, start, end), data[end - 1])
            elif not self._call(decode_method(data, start, end)):
                self.hold()
                self._defer(kind, data[start:end], first=True)
        except ChannelError as error:
            self.fail(error, index)

    def _take_content(self, kind: int, data: bytes, start: int, end: int) -> None:
        if kind == BODY:
            self.publisher.on_body(data if end - start == len(data) else data[start:end])
        elif kind == HEADER:
            self.publisher.on_header(data, start, end)
        else:
            self.publisher.on_publish(data, start, end)

    def _resolve(self, index: int, tag: int, flags: int) -> None:
        self.connection.allowance -= 1
        if index == BASIC_REJECT:
            outcome = RETRY if flags & fast_path.REJECT_REQUEUE else REJECT
        elif index == BASIC_NACK:
            outcome = RETRY if flags & fast_path.NACK_REQUEUE else REJECT
        else:
            outcome = ACK
        if outcome != ACK:
            self.connection.allowance -= METHOD_COST
        if index == BASIC_REJECT or not flags & fast_path.MULTIPLE:
            self.deliveries.resolve(tag, outcome)
        elif not self.deliveries.resolve_through(tag, outcome):
            self.hold()

    def _call(self, method: Method) -> bool:
        """Let what came before take full effect, then handle a method. False if it must wait."""
        self.connection.allowance -= METHOD_COST
        self.publisher.confirms.run()
        self.session.vhost.scheduler.run_tasks()
        self.has_waited = not handle(self, method)
        return not self.has_waited

    def _block(self) -> bool:
        """Wait out the alarm, unless that would leave a transaction's memory tied up."""
        if self.transaction is not None and not self.transaction.is_empty():
            return False
        self.hold()
        self.blocked = True
        self.connection.block()
        return True

    def _sift_backlog(self) -> None:
        """Let the acknowledgements that were already waiting overtake, before any later ones do."""
        assert self._backlog is not None
        waiting = [self._next_deferred() for _ in range(len(self._backlog))]
        for kind, payload in waiting:
            self.receive(kind, payload, 0, len(payload))

    def _may_overtake(self, kind: int, data: bytes, start: int, end: int) -> bool:
        """An acknowledgement may, unless it belongs to a transaction with what it would pass."""
        if kind != METHOD or self.transaction is not None or self._deferred_selects:
            return False
        return method_index(data, start, end) in (BASIC_ACK, BASIC_NACK, BASIC_REJECT)

    def _await_close(self, index: int) -> None:
        self.connection.allowance -= 1
        if index == CHANNEL_CLOSE:
            self.send(commands.Channel.CloseOk)
        elif index == CHANNEL_CLOSE_OK:
            del self.connection.channels[self.number]

    def _send_and_release(self, payload: bytes) -> None:
        if self.is_open:
            self.connection.send(self.number, payload)
            self.release()

    def _bequeath(self, successor: Channel) -> None:
        successor._backlog, self._backlog = self._backlog, None
        successor._deferred_selects = self._deferred_selects
        self.connection.resume(successor)

    def _defer(self, kind: int, payload: bytes, *, first: bool) -> None:
        if self._backlog is None:
            self._backlog = deque()
        if first:
            self._backlog.appendleft((kind, payload))
        else:
            self._backlog.append((kind, payload))
        self.connection.backlog_bytes += len(payload) + _FRAME_OBJECT_BYTES
        self._deferred_selects += kind == METHOD and payload == _TX_SELECT

    def _next_deferred(self) -> tuple[int, bytes]:
        assert self._backlog is not None
        kind, payload = self._backlog.popleft()
        self.connection.backlog_bytes -= len(payload) + _FRAME_OBJECT_BYTES
        self._deferred_selects -= kind == METHOD and payload == _TX_SELECT
        if not self._backlog:
            self._backlog = None
        return kind, payload
