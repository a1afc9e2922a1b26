"""A connection whose protocol has no channels. It has one of its own, from its login on."""

from __future__ import annotations

from leveret.broker.auth.login import Peer
from leveret.broker.hub.body_deadline import BodyDeadline
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.hub.connection import RUNNING, ClientConnection
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import LARGE_BODY_BYTES
from leveret.broker.hub.outbox import Transport
from leveret.protocol.content.buffer import OutputBuffer


class OneChannelConnection(ClientConnection):
    def __init__(self, hub: Hub, transport: Transport, peer: Peer, output: OutputBuffer) -> None:
        super().__init__(hub, transport, peer, output)
        self.is_in_frame = False
        """From `await_rest` until `end_frame`."""
        self._deadline: BodyDeadline | None = None
        self._expected_bytes = 0  # The size of the frame that is arriving, if that is large.

    def only_channel(self) -> ClientChannel | None:
        raise NotImplementedError

    def forget_channel(self) -> None:
        raise NotImplementedError

    def list_channels(self) -> list[ClientChannel]:
        channel = self.only_channel()
        return [] if channel is None else [channel]

    def count_channels(self) -> int:
        return 0 if self.only_channel() is None else 1

    def reads_ahead(self) -> bool:
        """A client may send and close, awaiting nothing. Only its acks in an alarm are urgent."""
        channel = self.only_channel()
        return self.state == RUNNING and channel is not None and channel.is_blocked()

    def abandon_channels(self) -> None:
        channel = self.only_channel()
        self.forget_channel()
        if channel is not None:
            channel.abandon()
        self.end_frame()
        if self._deadline is not None:
            self._deadline.stop()

    def await_rest(self, size_bytes: int) -> None:
        """The input has run out within a frame, whose body may be this large."""
        self.is_in_frame = True
        self._deadline = self._deadline or BodyDeadline(self, self.close)
        self._deadline.await_more()
        if size_bytes > LARGE_BODY_BYTES and not self._expected_bytes:
            self._expected_bytes = size_bytes
            self.expect_body(size_bytes)

    def end_frame(self) -> None:
        self.is_in_frame = False
        if self._deadline is not None:
            self._deadline.is_running = False
        if self._expected_bytes:
            self.end_body(self._expected_bytes)
            self._expected_bytes = 0
