"""An AMQP 1.0 connection: frames in, to the handshake and then each to its session."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from typing import Final, final

from leveret.broker.amqp10.channel import Channel
from leveret.broker.amqp10.handshake import Handshake
from leveret.broker.auth.login import CredentialExpired, Peer
from leveret.broker.engine.core import costs
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.hub.connection import (
    CLOSING,
    DRAINING,
    OPENING,
    RUNNING,
    ClientConnection,
    Negotiated,
)
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.outbox import Transport
from leveret.protocol.amqp10 import descriptors, encoding
from leveret.protocol.amqp10.errors import (
    ILLEGAL_STATE,
    RESOURCE_LIMIT_EXCEEDED,
    UNAUTHORIZED_ACCESS,
    Fault,
)
from leveret.protocol.amqp10.frames import AMQP, FrameReader, framing_error
from leveret.protocol.amqp10.performatives import Begin, encode_error
from leveret.protocol.amqp10.values import Values
from leveret.protocol.amqp10.writer import FrameWriter
from leveret.protocol.content.errors import AmqpError

log: Final = logging.getLogger("leveret.connection")


@final
class Connection(ClientConnection):
    def __init__(self, hub: Hub, transport: Transport, peer: Peer) -> None:
        self.writer = FrameWriter()
        super().__init__(hub, transport, peer, self.writer)
        self.handshake = Handshake(self, self.writer)
        self.channels: dict[int, Channel] = {}
        self._reader = FrameReader()
        self._renewals: deque[tuple[str, Callable[[], None]]] | None = None

    def describe(self) -> Negotiated:
        return self.handshake.negotiated()

    def protocol_name(self) -> str:
        return "amqp10"

    def list_channels(self) -> list[ClientChannel]:
        return list(self.channels.values())

    def count_channels(self) -> int:
        return len(self.channels)

    def abandon_channels(self) -> None:
        channels, self.channels, self._renewals = self.channels, {}, None
        for channel in channels.values():
            channel.abandon()

    def memory_bytes(self) -> int:
        unsent_bytes = sum([each.outflow.unsent_bytes() for each in self.channels.values()])
        return super().memory_bytes() + unsent_bytes

    # Tokens.

    def renew(self, token: str, done: Callable[[], None]) -> None:
        """If the token is refused, the connection closes instead."""
        self._renewals = self._renewals or deque()
        self._renewals.append((token, done))
        self._renew_next()

    def end_authenticating(self) -> None:
        super().end_authenticating()
        self._renew_next()

    def _renew_next(self) -> None:
        try:
            while self._renewals and not self.is_authenticating:
                if self.authentication.renew(self._renewals[0][0]) and self._renewals:
                    self._renewals.popleft()[1]()
        except AmqpError as error:
            self.close(Fault(UNAUTHORIZED_ACCESS, error.reason))

    # Output.

    def send(self, channel: int, descriptor: int, *fields: bytes) -> None:
        self.writer.frame(channel, encoding.composite(descriptor, *fields))
        self.touch()

    def resume_writing(self) -> None:
        super().resume_writing()
        for channel in self.channels.values():
            channel.outflow.carry_on()

    def write_close(self, error: AmqpError) -> bool:
        if not self.handshake.refuse():
            return False
        if isinstance(error, CredentialExpired):
            error = Fault(UNAUTHORIZED_ACCESS, error.reason)
        self.send(0, descriptors.CLOSE, encode_error(error))
        return True

    def write_close_ok(self) -> None:
        self.send(0, descriptors.CLOSE)

    def write_heartbeat(self) -> None:
        self.writer.frame(0, b"")

    def write_silence_notice(self, problem: str) -> None:
        self.write_close(Fault(RESOURCE_LIMIT_EXCEEDED, problem))
        self.outbox.send()

    # Input.

    def feed(self, chunk: bytes) -> None:
        self._reader.feed(chunk)

    def partial_bytes(self) -> int:
        return self._reader.partial_bytes()

    def discard_input(self) -> None:
        self._reader = FrameReader()

    def handle_input(self) -> bool:
        reader = self._reader
        if self.state == OPENING and self.may_handle():
            self.handshake.carry_on()
        while self.may_handle():
            if not reader.advance():
                return True
            self.scheduler.budget -= 1
            if self.state == OPENING:
                self.handshake.receive(reader.kind, reader.data, reader.start, reader.end)
            elif reader.kind != AMQP:
                raise framing_error("an open connection takes only frames of type 0")
            elif reader.start < reader.end and self.state != DRAINING:
                self.route(reader.channel, reader.data, reader.start, reader.end)
        return False

    def route(self, number: int, data: bytes, start: int, end: int) -> None:
        frame = Values(data, start, end)
        frame.advance()
        channel = self.channels.get(number)
        if frame.descriptor == descriptors.CLOSE:
            self._on_close()
        elif channel is not None:
            channel.receive(frame, end)
        elif self.state != CLOSING:
            self._begin(number, frame)

    def _on_close(self) -> None:
        if self.state == RUNNING:
            log.info("%s: closed by the client", self.peer.name)
            self.state = DRAINING
        else:
            self.hang_up()

    def _begin(self, number: int, frame: Values) -> None:
        assert self.session is not None
        self.scheduler.budget -= costs.METHOD
        if number > self.handshake.channel_max:
            raise framing_error(
                f"channel {number} exceeds channel-max {self.handshake.channel_max}"
            )
        if frame.descriptor != descriptors.BEGIN:
            raise Fault(ILLEGAL_STATE, f"no session has begun on channel {number}")
        begin = Begin(frame.items())
        self.hub.node.clients.check_new_channel(self.session.access.user)
        self.channels[number] = Channel(self, number, self.session, begin)
