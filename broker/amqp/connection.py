"""One connection: frames in, each to its channel, and the one place where errors are answered.

It stops reading while any of these holds, so that none of its buffers grows without bound:
  - it has used its allowance for this turn, with input left in hand;
  - the disk is behind with what it published;
  - its waiting channels have a full backlog;
  - its client is not reading the replies.
"""

from __future__ import annotations

import logging
from collections import deque
from typing import Final, final

from pamqp import commands

from leveret.broker.amqp.channel import Channel
from leveret.broker.amqp.handshake import Handshake
from leveret.broker.amqp.outbox import Outbox, Transport
from leveret.broker.amqp.watchdog import Watchdog
from leveret.broker.auth.login import Peer
from leveret.broker.engine.node.clients import Client
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import BACKLOG_BYTES, FRAME_MAX, METHOD_COST, READ_ALLOWANCE
from leveret.protocol.amqp.frames import HEARTBEAT, METHOD, PROTOCOL_HEADER, FrameReader
from leveret.protocol.amqp.methods import (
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

log: Final = logging.getLogger("leveret.connection")

GREETING: Final = 0
OPENING: Final = 1
RUNNING: Final = 2
DRAINING: Final = 3
"""The client has asked to close, and its channels are finishing what it sent before."""
CLOSING: Final = 4
"""The broker has asked to close, and ignores all but the answer."""
DEAF: Final = 5
"""Nothing more is read: the stream is broken, or the last word has been said."""
CLOSED: Final = 6


@final
class Connection:
    def __init__(self, hub: Hub, transport: Transport, peer: Peer) -> None:
        self.hub = hub
        self.peer = peer
        self.state = GREETING
        self.since_ms = hub.node.scheduler.now_ms
        self.received_bytes = 0
        self.handshake = Handshake(hub, peer)
        self.outbox = Outbox(transport)
        self.channels: dict[int, Channel] = {}
        self.allowance = READ_ALLOWANCE
        self.method_index = 0
        """The method being handled, which an error names as its cause."""
        self.backlog_bytes = 0
        self.unfinished_bytes = 0
        """What has come of the messages that its channels are still receiving."""
        self.transaction_bytes = 0
        """What its channels' open transactions hold."""
        self.logged = False
        """Whether it has added messages to the log since it was last found to be keeping up."""
        self.fed_queues: list[Queue] | None = None
        self.transport = transport
        self._reader = FrameReader(FRAME_MAX)
        self._greeting = b""
        self._chunks: deque[bytes] = deque()
        self._in_hand = False
        self._released: deque[Channel] = deque()
        self._touched = False
        self._runnable = False
        self._throttled = False
        self._reading = True
        self._watchdog = Watchdog(hub, self)
        hub.connections[self] = None
        hub.node.churn.connection_created += 1

    # What the shell calls.

    def receive(self, data: bytes) -> None:
        self._watchdog.silent_beats = 0
        self.received_bytes += len(data)
        if self.state == GREETING:
            data = self._greet(data)
        if self.state < DEAF and data:
            self.allowance -= len(data) >> 8
            if self._in_hand:
                self._chunks.append(data)
            else:
                self._reader.feed(data)
                self._in_hand = True
                self._work()

    def pause_writing(self) -> None:
        self.outbox.is_full = True

    def resume_writing(self) -> None:
        self.outbox.drained()
        self.touch()

    def lost(self) -> None:
        if self.state == RUNNING:
            log.warning("%s: the client went away without closing", self.peer.name)
        self._release()
        self.state = CLOSED
        self._watchdog.stop()
        self.hub.connections.pop(self, None)
        self.hub.node.churn.connection_closed += 1
        # The cycle collector counts objects, not bytes, so it may leave these for a long time.
        self.outbox.writer.take()
        self._chunks.clear()
        self._reader = FrameReader(FRAME_MAX)

    def close(self, error: AmqpError) -> None:
        """Close from the broker's side, telling the client why if it is far enough along."""
        if self.state >= CLOSING:
            return
        log.warning("%s: closing the connection: %s", self.peer.name, printable(str(error)))
        if error.reply != Reply.CONNECTION_FORCED:
            self.hub.note_error(self.peer.name, 0, str(error))
        shaking = self.handshake
        if self.state == GREETING or (
            error.reply == Reply.ACCESS_REFUSED
            and shaking.user is None
            and not shaking.client_can("authentication_failure_close")
        ):
            self._hang_up()
            return
        self._release()
        self.send(0, encode_close(commands.Connection.Close, error, self.method_index))
        self.state = CLOSING
        self._watchdog.closing()

    def drop(self, reason: str) -> None:
        """End it at once, without a word to the client."""
        if self.state < CLOSING:
            log.warning("%s: dropping the connection: %s", self.peer.name, reason)
        self._release()
        self.state = DEAF
        self.transport.abort()

    # What the hub calls.

    def carry_on(self) -> None:
        self._runnable = False
        self._work()

    def flush(self) -> None:
        self._touched = False
        if self.state >= DEAF:
            self.outbox.send(even_if_full=True)
            return
        self.outbox.send()
        self.allowance = READ_ALLOWANCE
        if not self._throttled:
            self.review_throttle()
        if (self._in_hand or self._released) and self._may_work() and not self._runnable:
            self._runnable = True
            self.hub.runnable.append(self)
        self._update_reading()

    def review_throttle(self) -> None:
        """Pause a publisher that outruns the disk. Under an alarm its channels wait instead."""
        store = self.hub.node.store
        self.logged = self.logged and store.is_log_behind()
        if not (store.is_flush_behind() and any(q.ready_count() for q in self.fed_queues or [])):
            self.fed_queues = None
        behind = self.logged or self.fed_queues is not None
        was_throttled = self._throttled
        self._throttled = behind and not self.hub.alarms.reason and self.state == RUNNING
        if self._throttled:
            self.hub.throttled.append(self)
        elif was_throttled:
            self.touch()

    def unblock(self) -> None:
        if self.handshake.client_can("connection.blocked"):
            self.send(0, encode_method(commands.Connection.Unblocked))
        for channel in self.channels.values():
            channel.unblock()

    # What its channels call.

    def touch(self) -> None:
        if not self._touched:
            self._touched = True
            self.hub.touched.append(self)

    def send(self, channel: int, payload: bytes) -> None:
        self.outbox.writer.method(channel, payload)
        self.touch()

    def block(self) -> None:
        if self not in self.hub.blocked:
            self.hub.blocked[self] = None
            if self.handshake.client_can("connection.blocked"):
                reason = self.hub.alarms.reason
                self.send(0, encode_method(commands.Connection.Blocked, reason=reason))

    def resume(self, channel: Channel) -> None:
        """Go on with a channel's backlog, in this turn or the next."""
        self._released.append(channel)
        self.touch()

    def is_held_back(self) -> bool:
        """Whether its silence may be the broker's doing."""
        return not self._reading and not self.outbox.is_overrun()

    def route(self, kind: int, number: int, data: bytes, start: int, end: int) -> None:
        channel = self.channels.get(number)
        if channel is not None and kind != HEARTBEAT and self.state <= DRAINING:
            channel.receive(kind, data, start, end)
            return
        self.allowance -= METHOD_COST
        self.method_index = method_index(data, start, end) if kind == METHOD else 0
        if self.state == CLOSING:
            if self.method_index == commands.Connection.Close.index:
                self.send(0, encode_method(commands.Connection.CloseOk))
                self._hang_up()
            elif self.method_index == commands.Connection.CloseOk.index:
                self._hang_up()
        elif kind == HEARTBEAT:
            if number != 0:
                raise ConnectionFault(Reply.FRAME_ERROR, f"a heartbeat on channel {number}")
        elif kind != METHOD:
            reply = Reply.CHANNEL_ERROR if number else Reply.UNEXPECTED_FRAME
            raise ConnectionFault(reply, f"content on channel {number}, which is not open for it")
        elif number == 0:
            self._on_method(decode_method(data, start, end))
        elif self.method_index != CHANNEL_CLOSE_OK:  # That follows when two closes cross.
            self._open_channel(number, decode_method(data, start, end))

    def _greet(self, data: bytes) -> bytes:
        """Take the protocol header, and return what follows it."""
        missing = len(PROTOCOL_HEADER) - len(self._greeting)
        self._greeting += data[:missing]
        if self._greeting == PROTOCOL_HEADER:
            self.state = OPENING
            self.send(0, self.handshake.start())
        elif len(self._greeting) == len(PROTOCOL_HEADER):
            problem = f"{self._greeting!r} does not open AMQP 0-9-1"
            log.warning("%s: %s", self.peer.name, problem)
            self.hub.note_error(self.peer.name, 0, problem)
            self.outbox.writer.raw(PROTOCOL_HEADER)
            self._hang_up()
        return data[missing:]

    def _work(self) -> None:
        self.touch()
        while self.state < DEAF:
            try:
                self._handle_input()
                break
            except ConnectionFault as fault:
                self.close(fault)
                if fault.reply == Reply.FRAME_ERROR:
                    self.state = DEAF
            except ChannelError as error:  # Channels answer their own, so no channel is at fault.
                self.close(error)
            except Exception:
                log.exception("%s: internal error", self.peer.name)
                self.close(ConnectionFault(Reply.INTERNAL_ERROR, "see the broker's log"))
                self.state = DEAF
        self.method_index = 0
        if self.state == DRAINING and not self._has_waiting_channels():
            self._release()
            self.send(0, encode_method(commands.Connection.CloseOk))
            self._hang_up()
        self._update_reading()

    def _handle_input(self) -> None:
        while self._released and self.allowance > 0:
            self._released.popleft().catch_up()
        reader = self._reader
        while self._in_hand and self.allowance > 0 and self.state < DEAF:
            self.method_index = 0
            if reader.advance():
                if self.state == DRAINING:  # Whatever follows the client's close is void.
                    self.allowance -= 1
                else:
                    self.route(reader.kind, reader.channel, reader.data, reader.start, reader.end)
            elif self._chunks:
                reader.feed(self._chunks.popleft())
            else:
                self._in_hand = False

    def _has_waiting_channels(self) -> bool:
        return bool(self._released) or any(each.is_waiting() for each in self.channels.values())

    def _may_work(self) -> bool:
        return not self._throttled and not self.outbox.is_overrun()

    def _update_reading(self) -> None:
        if self.state >= CLOSING:
            wanted = self.state == DEAF or not self._in_hand
        else:
            wanted = not self._in_hand and self.backlog_bytes < BACKLOG_BYTES and self._may_work()
        if wanted != self._reading and not self.transport.is_closing():
            self._reading = wanted
            if wanted:
                self.transport.resume_reading()
            else:
                self.transport.pause_reading()

    def _on_method(self, method: Method) -> None:
        if isinstance(method, commands.Connection.Close):
            code, text = method.reply_code, method.reply_text
            log.info("%s: closed by the client: %s %r", self.peer.name, code, text)
            self.state = DRAINING
        elif self.state == OPENING:
            self._shake_hands(method)
        elif isinstance(method, commands.Connection.UpdateSecret):
            # A password does not expire, so as in RabbitMQ there is nothing to update.
            self.send(0, encode_method(commands.Connection.UpdateSecretOk))
        elif not isinstance(method, (commands.Connection.Blocked, commands.Connection.Unblocked)):
            problem = f"unexpected method {method_name(method.index)} on channel 0"
            raise ConnectionFault(Reply.CHANNEL_ERROR, problem)

    def _shake_hands(self, method: Method) -> None:
        shaking = self.handshake
        answer = shaking.receive(method)
        if answer is not None:
            self.send(0, answer)
        self._reader.frame_max = self.outbox.writer.frame_max = shaking.frame_max
        if shaking.session is not None:
            self.state = RUNNING
            client = Client(self._evict, self._review, self._count_channels)
            self.hub.node.clients.add(shaking.session, client)
            self._watchdog.opened(shaking.heartbeat_s)
            user, vhost = shaking.session.access.user.name, shaking.session.vhost.name
            log.info("%s: user %r opened vhost %r", self.peer.name, user, vhost)

    def _evict(self, error: AmqpError) -> None:
        for channel in self.channels.values():
            channel.evicted = True
        self.close(error)

    def _review(self) -> None:
        for channel in self.channels.values():
            channel.review()

    def _count_channels(self) -> int:
        return len(self.channels)

    def _open_channel(self, number: int, method: Method) -> None:
        session, limit = self.handshake.session, self.handshake.channel_max
        if session is None:
            raise ConnectionFault(Reply.CHANNEL_ERROR, "the connection is not open yet")
        if not isinstance(method, commands.Channel.Open):
            raise ConnectionFault(Reply.CHANNEL_ERROR, "expected 'channel.open'")
        if len(self.channels) >= limit:
            raise ConnectionFault(
                Reply.NOT_ALLOWED,
                f"number of channels opened ({len(self.channels)}) has reached "
                f"the negotiated channel_max ({limit})",
            )
        self.hub.node.clients.check_new_channel(session.access.user)
        self.channels[number] = Channel(self, number, session)
        self.send(number, encode_method(commands.Channel.OpenOk))

    def _release(self) -> None:
        """Give back all that it holds in the engine."""
        channels, self.channels = self.channels, {}
        for channel in channels.values():
            channel.abandon()
        self._released.clear()
        self.hub.blocked.pop(self, None)
        if self.handshake.session is not None:
            self.handshake.session.close()

    def _hang_up(self) -> None:
        """Close the socket once what is written has gone."""
        self.state = DEAF
        self.outbox.send(even_if_full=True)
        self.transport.close()
        self._watchdog.closing()
