"""A STOMP connection: frames in, to the handshake and then to its one channel."""

from __future__ import annotations

from typing import Final, final

from leveret.broker.auth.login import Peer
from leveret.broker.engine.core import costs
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.hub.connection import DRAINING, OPENING, RUNNING, Negotiated
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import LARGE_BODY_BYTES
from leveret.broker.hub.one_channel import OneChannelConnection
from leveret.broker.hub.outbox import Transport
from leveret.broker.stomp.channel import Channel
from leveret.broker.stomp.handshake import Handshake
from leveret.broker.stomp.options import Options
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.strings import to_bytes
from leveret.protocol.stomp.frames import (
    CONNECT,
    DISCONNECT,
    NAMES,
    STOMP,
    UNANNOUNCED,
    Frame,
    FrameReader,
    Headers,
    invalid,
)
from leveret.protocol.stomp.writer import VERSIONS, FrameWriter

_STRANGERS_BODY_BYTES: Final = 64 * 1024


@final
class Connection(OneChannelConnection):
    def __init__(self, options: Options, hub: Hub, transport: Transport, peer: Peer) -> None:
        self.writer = FrameWriter()
        self.writer.marks_ends = peer.is_websocket  # Many clients read one frame from a message.
        super().__init__(hub, transport, peer, self.writer)
        self.options = options
        self.handshake = Handshake(self, options)
        self.receipt: bytes | None = None
        """That which the frame in hand asks for, and which an error names as its cause."""
        self._channel: Channel | None = None
        self._reader = FrameReader(min(_STRANGERS_BODY_BYTES, hub.limits.max_message_bytes))
        self._unfinished: Frame | None = None  # It had to wait for a backend.

    def describe(self) -> Negotiated:
        return self.handshake.negotiated()

    def protocol_name(self) -> str:
        return "stomp"

    def only_channel(self) -> ClientChannel | None:
        return self._channel

    def forget_channel(self) -> None:
        self._channel = None

    # Output.

    def send(self, command: bytes, headers: Headers, body: bytes = b"") -> None:
        self.writer.frame(command, headers, body)
        self.touch()

    def send_error(self, summary: str, detail: str, headers: Headers) -> None:
        usual = {b"content-type": b"text/plain", b"version": b",".join(VERSIONS)}
        self.send(b"ERROR", {b"message": summary.encode()} | usual | headers, to_bytes(detail))

    def write_close(self, error: AmqpError) -> bool:
        """A client that is still writing gets time to read this, as a close would reset it."""
        summary = "Bad CONNECT" if self.state == OPENING else error.reply.name.lower()
        cause = {} if self.receipt is None else {b"receipt-id": self.receipt}
        self.send_error(summary, error.reason, cause)
        return self._reader.has_more()

    def write_heartbeat(self) -> None:
        self.writer.heartbeat()

    # Input.

    def feed(self, chunk: bytes) -> None:
        self._reader.feed(chunk)

    def partial_bytes(self) -> int:
        kept_bytes = 0 if self._channel is None else self._channel.receipts.uncommitted_bytes
        return self._reader.partial_bytes() + kept_bytes

    def discard_input(self) -> None:
        self._reader = FrameReader(0)

    def handle_input(self) -> bool:
        if self.state > RUNNING:  # Whatever follows the end is void.
            self.discard_input()
            return True
        if self._unfinished is not None and self.may_handle():
            self._open(self._unfinished)
        while self.state <= RUNNING and self.may_handle():
            frame = self._reader.advance()
            if frame is None:
                if self._reader.is_in_body():
                    self.await_rest(self._most_body_bytes())
                return True
            if self.is_in_frame:
                self.end_frame()
            self.scheduler.budget -= costs.STOMP_FRAME + frame.header_count
            self.scheduler.budget -= frame.head_bytes // costs.SOCKET_BYTES_PER_UNIT
            if self._channel is None:
                self._open(frame)
            else:
                self._route(self._channel, frame)
        return self.state > RUNNING

    def _route(self, channel: Channel, frame: Frame) -> None:
        channel.receive(frame)
        if frame.command == DISCONNECT and self.state == RUNNING:
            self.state = DRAINING

    def _open(self, frame: Frame) -> None:
        is_explicit = frame.command in (CONNECT, STOMP)
        if not (is_explicit or self.options.implicit_connect):
            raise invalid(f"expected CONNECT, got {NAMES[frame.command]}")
        self.scheduler.budget -= costs.METHOD
        answer = self.handshake.connect(frame.headers if is_explicit else {})
        self._unfinished = frame if answer is None else None
        if answer is None:
            return
        assert self.session is not None
        self.hub.node.clients.check_new_channel(self.session.access.user)
        self._channel = Channel(self, self.session)
        self._reader.max_body_bytes = self.hub.limits.max_message_bytes
        self._reader.has_escapes = self.handshake.version != b"1.0"
        if is_explicit:
            self.send(b"CONNECTED", answer)
        self.writer.version = self.handshake.version
        if not is_explicit:
            self._route(self._channel, frame)

    def _most_body_bytes(self) -> int:
        """A large body that does not say how large may be as large as any."""
        reader = self._reader
        if reader.body_bytes == UNANNOUNCED and reader.partial_bytes() > LARGE_BODY_BYTES:
            return reader.max_body_bytes
        return reader.body_bytes
