"""A WebSocket, which is a connection to the shell and a transport to the protocol inside it.

The connection exists from the start, so its limits and its handshake's deadline cover the upgrade
too. Payloads pass through as they arrive, and no frame is ever gathered here. So the only limits
on size are the protocol's own, and the most that this holds is one read.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Any, cast

from wsproto.connection import Connection, ConnectionType
from wsproto.events import CloseConnection, Message, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from leveret.broker.auth.login import Peer
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import WEBSOCKET_BYTES
from leveret.broker.engine.core.timers import Timer
from leveret.broker.hub.connection import ClientConnection
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.outbox import Transport
from leveret.broker.websocket.framer import Framer
from leveret.broker.websocket.upgrade import Endpoint, Refusal, accept, request_size

log = logging.getLogger("leveret.connection")

_ONLY_BINARY = "this protocol takes only binary frames"
_GOODBYES = (CloseReason.NORMAL_CLOSURE, CloseReason.GOING_AWAY, CloseReason.NO_STATUS_RCVD)


class WebSocket:
    def __init__(
        self,
        endpoint: Endpoint,
        connection_type: Callable[[Hub, Transport, Peer], ClientConnection],
        hub: Hub,
        socket: Transport,
        peer: Peer,
    ) -> None:
        self._endpoint = endpoint
        self._hub = hub
        self._socket = socket
        self._request = bytearray()
        self._frames: Connection | None = None  # Once it is upgraded.
        self._held_bytes = 0  # Of reads that are not yet used up.
        self._farewell: CloseConnection | None = None  # Due once all before it has been handled.
        self._ping: Ping | None = None  # Only the latest needs an answer.
        self._is_wanted = True  # Whether the connection takes input.
        self._is_reading = True
        self._is_full = False
        self._next_slice = Timer(hub.timers, self._unwrap)
        hub.node.memory.client_bytes += WEBSOCKET_BYTES
        self.connection = connection_type(hub, self, peer._replace(is_websocket=True))
        self._framer = Framer(self.connection.outbox.buffer, prefers_text=endpoint.prefers_text)

    # What the shell calls.

    def receive(self, data: bytes) -> None:
        if self._socket.is_closing() or self._farewell is not None:
            return
        self._hold(self._held_bytes + len(data))
        if self._frames is None:
            self._upgrade(data)
        else:
            self._frames.receive_data(data)
            self._unwrap()

    def pause_writing(self) -> None:
        self._is_full = True
        self.connection.pause_writing()

    def resume_writing(self) -> None:
        self._is_full = False
        self.connection.resume_writing()
        self._answer_ping()

    def lost(self) -> None:
        self.connection.lost()
        self._next_slice.cancel()
        self._request.clear()
        self._frames = None
        self._hold(0)
        self._hub.node.memory.client_bytes -= WEBSOCKET_BYTES

    # What the connection calls.

    def writelines(self, chunks: Iterable[bytes | memoryview], /) -> None:
        if self._frames is not None:
            self._socket.writelines(self._framer.wrap(chunks))

    def pause_reading(self) -> None:
        self._is_wanted = False
        self._update_reading()

    def resume_reading(self) -> None:
        self._is_wanted = True
        self._update_reading()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def close(self) -> None:
        if self._frames is not None and not self._socket.is_closing():
            farewell = self._farewell or CloseConnection(CloseReason.NORMAL_CLOSURE)
            self._socket.writelines([self._frames.send(farewell)])
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def get_extra_info(self, name: str) -> Any:
        return cast("asyncio.Transport", self._socket).get_extra_info(name)

    def _upgrade(self, data: bytes) -> None:
        request = self._request
        request += data
        try:
            if not (size := request_size(request, len(data))):
                return
            head, peer = bytes(request[:size]), self.connection.peer
            response, self.connection.peer = accept(self._endpoint, head, peer)
        except Refusal as refusal:
            self._socket.writelines([refusal.response()])
            self._complain(str(refusal))
            self.connection.hang_up()
            return
        self._socket.writelines([response])
        self._frames = Connection(ConnectionType.SERVER, trailing_data=bytes(request[size:]))
        request.clear()
        self._unwrap()

    def _unwrap(self) -> None:
        """Give the connection as many frames as its allowance pays for, all in one read."""
        if self._is_wanted and self._farewell is None:
            payload = self._take_payload()
            self._answer_ping()
            self.connection.receive(payload)  # Even a ping alone shows that the client is alive.
        if self._is_wanted and self._farewell is not None:
            self.connection.hang_up()
        self._update_reading()

    def _take_payload(self) -> bytes:
        assert self._frames is not None
        hub, pieces = self._hub, []
        allowance = min(hub.read_share, hub.allowance(is_quiet=False))
        for event in self._frames.events():
            if isinstance(event, TextMessage) and not self._endpoint.takes_text:
                self._farewell = CloseConnection(CloseReason.UNSUPPORTED_DATA, _ONLY_BINARY)
                self._complain(_ONLY_BINARY)
                break
            if isinstance(event, Message):
                pieces.append(event.data.encode() if isinstance(event.data, str) else event.data)
            elif isinstance(event, Ping):
                self._ping = event
            elif isinstance(event, CloseConnection):  # The client's, or one for its bad frame.
                self._farewell = event.response()
                if event.code not in _GOODBYES:
                    self._complain(f"the WebSocket ended with code {event.code}: {event.reason!r}")
                break
            hub.read_budget -= costs.WEBSOCKET_FRAME
            allowance -= costs.WEBSOCKET_FRAME
            if allowance <= 0:
                break
        else:
            self._hold(0)
        return b"".join(pieces)

    def _answer_ping(self) -> None:
        can_write = not (self._is_full or self._farewell or self._socket.is_closing())
        if self._ping is not None and self._frames is not None and can_write:
            ping, self._ping = self._ping, None
            self._socket.writelines([self._frames.send(ping.response())])

    def _update_reading(self) -> None:
        if self._socket.is_closing():
            return
        has_more = self._frames is not None and self._held_bytes > 0
        if has_more and self._is_wanted:
            self._next_slice.fire_by(self._hub.now_ms + 1)
        if (wanted := self._is_wanted and not has_more) != self._is_reading:
            self._is_reading = wanted
            if wanted:
                self._socket.resume_reading()
            else:
                self._socket.pause_reading()

    def _hold(self, size_bytes: int) -> None:
        self._hub.node.memory.input_bytes += size_bytes - self._held_bytes
        self._held_bytes = size_bytes

    def _complain(self, problem: str) -> None:
        log.warning("%s: %s", self.connection.peer.name, problem)
        self._hub.note_error(self.connection.peer.name, 0, problem)
