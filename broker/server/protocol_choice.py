"""Two protocols on one port, which the first bytes from a client tell apart."""

from collections.abc import Callable, Mapping
from typing import Final

from leveret.broker.auth.login import Peer
from leveret.broker.hub.connection import OPENING, ClientConnection
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.outbox import Transport

Connect = Callable[[Hub, Transport, Peer], ClientConnection]

_HEADER_BYTES: Final = 8


class ProtocolChoice:
    """Until the header has come, a connection of the usual kind counts the client and times it."""

    def __init__(
        self,
        usual: Connect,
        others: Mapping[bytes, Connect],
        hub: Hub,
        transport: Transport,
        peer: Peer,
    ) -> None:
        self.connection = usual(hub, transport, peer)
        self.on_chosen: Callable[[ClientConnection], None] = lambda _: None
        """Whoever then calls the connection itself pays nothing more for the choice."""
        self._others = others
        self._header: bytes | None = b""

    def receive(self, data: bytes) -> None:
        if self._header is not None:
            data = self._header = self._header + data
            if len(data) < _HEADER_BYTES:
                return
            self._choose(self._others.get(data[:_HEADER_BYTES]))
        self.connection.receive(data)

    def pause_writing(self) -> None:
        self.connection.pause_writing()

    def resume_writing(self) -> None:
        self.connection.resume_writing()

    def lost(self) -> None:
        self.connection.lost()

    def _choose(self, other: Connect | None) -> None:
        usual, self._header = self.connection, None
        if other is not None and usual.state == OPENING:
            usual.withdraw()
            self.connection = other(usual.hub, usual.transport, usual.peer)
        self.on_chosen(self.connection)
