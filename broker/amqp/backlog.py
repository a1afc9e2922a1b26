"""The frames of a channel that has to wait, while the connection's other channels go on.

Some methods cannot be answered at once: a durable declare waits for the log, a get for the disk, a
publish for an alarm to clear, and any for a backend to confirm a right. The channel is then in the
first of these states that applies:

    State        When                           A new frame         The waiting frames
    BLOCKED      a publish met an alarm         waits, unless an    wait
                                                acknowledgement
    HELD         `hold` is not yet `release`d   waits               wait
    CATCHING_UP  frames are left from those     waits               are handled, in order
    FLOWING      otherwise                      is handled at once  (there are none)

Acknowledgements overtake under an alarm since they may be just what clears it.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final, final

from pamqp import commands

from leveret.protocol.amqp.frames import METHOD
from leveret.protocol.amqp.methods import (
    BASIC_ACK,
    BASIC_NACK,
    BASIC_PUBLISH,
    BASIC_REJECT,
    encode_method,
    method_index,
)
from leveret.protocol.content.errors import AmqpError

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel
    from leveret.broker.amqp.connection import Connection

FLOWING: Final = 0
CATCHING_UP: Final = 1
HELD: Final = 2
BLOCKED: Final = 3

_FRAME_OBJECT_BYTES: Final = 100
_TX_SELECT: Final = encode_method(commands.Tx.Select)


@final
class Backlog:
    def __init__(self, connection: Connection, channel: Channel) -> None:
        self.state = FLOWING
        self._connection = connection
        self._channel = channel
        self._is_blocked = False
        self._holds = 0
        self._frames: deque[tuple[int, bytes]] | None = None  # An empty one takes 600 bytes.
        self._was_overtaken = False
        self._selects = 0  # How many of the frames are a tx.select.
        self._acknowledgements = 0

    def add(self, kind: int, payload: bytes) -> None:
        """Take a frame that came in any state but FLOWING."""
        self._connection.scheduler.budget -= 1
        if self.state == BLOCKED and self._may_overtake(kind, payload):
            self._was_overtaken = True
            self._channel.handle(kind, payload, 0, len(payload))
        else:
            self._count(kind, payload, 1).append((kind, payload))

    def hold(self) -> None:
        self._holds += 1
        self._update()

    def put_back(self, kind: int, payload: bytes) -> None:
        """Make it the next frame to be handled."""
        self._count(kind, payload, 1).appendleft((kind, payload))

    def retry(self, method: bytes) -> None:
        """Hold, and handle this method again upon release."""
        self.put_back(METHOD, method)
        self.hold()

    def block(self, publish: bytes) -> None:
        """Acknowledgements that were already waiting overtake now, before any later ones do."""
        self.put_back(METHOD, publish)
        may_sift = self._acknowledgements > 0 and self._channel.transaction is None
        waiting = [self._pop() for _ in range(len(self._frames or ()) if may_sift else 0)]
        self._is_blocked = True
        self._update()
        self._connection.block()
        for kind, payload in waiting:
            self.add(kind, payload)

    def release(self) -> None:
        self._holds = max(0, self._holds - 1)
        self._resume()

    def unblock(self) -> None:
        if self._is_blocked:
            self._is_blocked = False
            self._resume()

    def release_all(self) -> None:
        self._holds, self._is_blocked = 0, False
        self._resume()

    def catch_up(self) -> None:
        connection, channel = self._connection, self._channel
        while self.state == CATCHING_UP:
            if connection.scheduler.budget <= 0:
                connection.resume(channel)
                return
            kind, payload = self._pop()
            try:
                if connection.channels.get(channel.number) is channel:
                    channel.handle(kind, payload, 0, len(payload))
                else:  # The client has closed it, and may have opened its number again.
                    connection.route(kind, channel.number, payload, 0, len(payload))
                    if channel.number in connection.channels:
                        self._pass_to(connection.channels[channel.number].backlog)
            finally:
                self._update()

    def publish_overtaken(self) -> None:
        """Before a close. An ack that overtook a publish may have been the receipt for its work.

        So if there was one, the publishes before it go through after all.
        """
        while self._was_overtaken and self._channel.is_open and self._frames:
            kind, payload = self._frames[0]
            if kind == METHOD and method_index(payload, 0, len(payload)) != BASIC_PUBLISH:
                return
            self._pop()
            try:
                self._channel.publisher.receive(kind, payload, 0, len(payload))
            except AmqpError:
                return

    def clear(self) -> None:
        while self._frames:
            self._pop()
        self._update()

    def _may_overtake(self, kind: int, payload: bytes) -> bool:
        """An acknowledgement may, unless it belongs to a transaction with what it would pass.

        Nor may it where `publish_overtaken` might have to wait for a backend.
        """
        if self._channel.session.access.user.is_asked:
            return False
        is_transactional = self._channel.transaction is not None or self._selects > 0
        return _is_acknowledgement(kind, payload) and not is_transactional

    def _pass_to(self, successor: Backlog) -> None:
        successor._frames, self._frames = self._frames, None
        successor._selects, successor._acknowledgements = self._selects, self._acknowledgements
        successor._resume()

    def _resume(self) -> None:
        self._update()
        self._connection.resume(self._channel)

    def _update(self) -> None:
        if self._is_blocked:
            self.state = BLOCKED
        elif self._holds:
            self.state = HELD
        elif self._frames:
            self.state = CATCHING_UP
        else:
            self.state, self._frames, self._was_overtaken = FLOWING, None, False

    def _pop(self) -> tuple[int, bytes]:
        assert self._frames is not None
        kind, payload = self._frames.popleft()
        self._count(kind, payload, -1)
        return kind, payload

    def _count(self, kind: int, payload: bytes, change: int) -> deque[tuple[int, bytes]]:
        """Account for a frame that comes or goes, and return the frames."""
        size = change * (len(payload) + _FRAME_OBJECT_BYTES)
        self._connection.backlog_bytes += size
        self._connection.memory.held_bytes += size
        if _is_acknowledgement(kind, payload):
            self._acknowledgements += change
        if kind == METHOD and payload == _TX_SELECT:
            self._selects += change
        if self._frames is None:
            self._frames = deque()
        return self._frames


def _is_acknowledgement(kind: int, payload: bytes) -> bool:
    index = int.from_bytes(payload[:4], "big") if kind == METHOD else 0
    return index in (BASIC_ACK, BASIC_NACK, BASIC_REJECT)
