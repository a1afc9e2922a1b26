"""An AMQP 0-9-1 connection: frames in, each to its channel."""

from __future__ import annotations

import logging
from typing import Final, final

from mypy_extensions import i64
from pamqp import commands

from leveret.broker.amqp.channel import Channel
from leveret.broker.amqp.handshake import Handshake
from leveret.broker.auth.login import Peer
from leveret.broker.engine.core import costs
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.hub.connection import CLOSING, DRAINING, OPENING, ClientConnection, Negotiated
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.outbox import Transport
from leveret.protocol.amqp.frames import (
    ANNEX_FRAME_MAX,
    FRAME_MAX,
    HEARTBEAT,
    METHOD,
    PROTOCOL_HEADER,
    FrameReader,
)
from leveret.protocol.amqp.methods import (
    CHANNEL_CLOSE_OK,
    Method,
    decode_method,
    encode_close,
    encode_method,
    method_index,
    method_name,
)
from leveret.protocol.amqp.writer import FrameWriter
from leveret.protocol.content.errors import AmqpError, ConnectionFault, Reply
from leveret.protocol.content.properties import ANNEX_CAPABILITY

log: Final = logging.getLogger("leveret.connection")


@final
class Connection(ClientConnection):
    def __init__(self, hub: Hub, transport: Transport, peer: Peer) -> None:
        self.writer = FrameWriter(FRAME_MAX)
        super().__init__(hub, transport, peer, self.writer)
        self.handshake = Handshake(self)
        self.channels: dict[int, Channel] = {}
        self._last_channel: Channel | None = None  # Frames mostly come in runs for one.
        self.method_index = 0
        """The method being handled, which an error names as its cause."""
        self._reader = FrameReader(FRAME_MAX)
        self._greeting = b""
        self._is_greeted = False
        self._unfinished: Method | None = None  # It had to wait for a backend.

    def describe(self) -> Negotiated:
        return self.handshake.negotiated()

    def protocol_name(self) -> str:
        return "amqp"

    def list_channels(self) -> list[ClientChannel]:
        return list(self.channels.values())

    def count_channels(self) -> int:
        return len(self.channels)

    def abandon_channels(self) -> None:
        channels, self.channels, self._last_channel = self.channels, {}, None
        for channel in channels.values():
            channel.abandon()

    # Output.

    def send(self, channel: int, payload: bytes) -> None:
        self.writer.method(channel, payload)
        self.touch()

    def write_close(self, error: AmqpError) -> bool:
        is_login = error.reply == Reply.ACCESS_REFUSED and self.authentication.principal is None
        if not self._is_greeted or (
            is_login and not self.handshake.client_can("authentication_failure_close")
        ):
            return False
        self.send(0, encode_close(commands.Connection.Close, error, self.method_index))
        return True

    def write_close_ok(self) -> None:
        self.send(0, encode_method(commands.Connection.CloseOk))

    def write_heartbeat(self) -> None:
        self.writer.heartbeat()

    def write_blocked(self, reason: str) -> None:
        if not self.handshake.client_can("connection.blocked"):
            return
        if reason:
            self.send(0, encode_method(commands.Connection.Blocked, reason=reason))
        else:
            self.send(0, encode_method(commands.Connection.Unblocked))

    # Input.

    def feed(self, chunk: bytes) -> None:
        self._reader.feed(chunk if self._is_greeted else self._greet(chunk))

    def partial_bytes(self) -> int:
        return self._reader.partial_bytes()

    def discard_input(self) -> None:
        self._reader = FrameReader(FRAME_MAX)

    def handle_input(self) -> bool:
        reader = self._reader
        if self._unfinished is not None and self.may_handle():
            self._finish(self._unfinished)
        self.method_index = 0
        while self.may_handle():
            if not reader.advance():
                return True
            if self.state == DRAINING:  # Whatever follows the client's close is void.
                self.scheduler.budget -= 1
            else:
                self.route(reader.kind, reader.channel, reader.data, reader.start, reader.end)
            self.method_index = 0
        return False

    def route(self, kind: i64, number: int, data: bytes, start: i64, end: i64) -> None:
        channel = self._last_channel
        if channel is None or channel.number != number or not channel.is_open:
            channel = self._last_channel = self.channels.get(number)
        if channel is not None and kind != HEARTBEAT and self.state <= DRAINING:
            channel.receive(kind, data, start, end)
            return
        self.scheduler.budget -= costs.METHOD
        self.method_index = method_index(data, start, end) if kind == METHOD else 0
        if self.state == CLOSING:
            if self.method_index == commands.Connection.Close.index:
                self.answer_close()
            elif self.method_index == commands.Connection.CloseOk.index:
                self.hang_up()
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
            self._is_greeted = True
            self.send(0, self.handshake.start())
        elif len(self._greeting) == len(PROTOCOL_HEADER):
            problem = f"{self._greeting!r} does not open AMQP 0-9-1"
            log.warning("%s: %s", self.peer.name, problem)
            self.hub.note_error(self.peer.name, 0, problem)
            self.writer.raw(PROTOCOL_HEADER)
            self.hang_up()
        return data[missing:]

    def _finish(self, method: Method) -> None:
        self._unfinished, self.method_index = None, method.index
        if self.state < CLOSING:
            self._on_method(method)

    def _on_method(self, method: Method) -> None:
        if isinstance(method, commands.Connection.Close):
            code, text = method.reply_code, method.reply_text
            log.info("%s: closed by the client: %s %r", self.peer.name, code, text)
            self.state = DRAINING
        elif self.state == OPENING:
            self._shake_hands(method)
        elif isinstance(method, commands.Connection.UpdateSecret):
            if self.authentication.renew(method.new_secret or "") and self.state < CLOSING:
                self.send(0, encode_method(commands.Connection.UpdateSecretOk))
        elif not isinstance(method, (commands.Connection.Blocked, commands.Connection.Unblocked)):
            problem = f"unexpected method {method_name(method.index)} on channel 0"
            raise ConnectionFault(Reply.CHANNEL_ERROR, problem)
        if self.is_authenticating:
            self._unfinished = method

    def _shake_hands(self, method: Method) -> None:
        answer = self.handshake.receive(method)
        if answer is not None:
            self.send(0, answer)
        self._reader.frame_max = self.writer.frame_max = self.handshake.frame_max
        if self.handshake.client_can(ANNEX_CAPABILITY):
            self._reader.frame_max = ANNEX_FRAME_MAX

    def _open_channel(self, number: int, method: Method) -> None:
        session, limit = self.session, self.handshake.channel_max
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
