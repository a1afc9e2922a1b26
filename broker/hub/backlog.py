"""The frames of a channel that has to wait, while the connection's other channels go on.

Some frames cannot be answered at once: a durable declare waits for the log, a get for the disk, a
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
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, final

from leveret.protocol.content.errors import AmqpError

if TYPE_CHECKING:
    from leveret.broker.hub.channel import ClientChannel

FLOWING: Final = 0
CATCHING_UP: Final = 1
HELD: Final = 2
BLOCKED: Final = 3

# What a frame is to those that might overtake it.
OTHER: Final = 0
PUBLISH: Final = 1
ACKNOWLEDGEMENT: Final = 2
TRANSACTION_START: Final = 3
"""All that follows it belongs to a transaction."""
CONSUMING: Final = 4
"""It may overtake like an acknowledgement, but never one of those, and is no receipt for work."""

_OBJECT_BYTES: Final = 150


@final
class Waiting:
    """`frame` is in whatever form its protocol likes."""

    def __init__(self, frame: Any, size_bytes: int, role: int) -> None:
        self.frame = frame
        self.size_bytes = size_bytes + _OBJECT_BYTES
        self.role = role


@final
class Backlog:
    def __init__(self, channel: ClientChannel) -> None:
        self.state = FLOWING
        self._connection = channel.connection
        self._channel = channel
        self._is_blocked = False
        self._holds = 0
        self._frames: deque[Waiting] | None = None  # An empty one takes 600 bytes.
        self._was_overtaken = False
        self._transaction_starts = 0
        self._acknowledgements = 0
        self._others = 0  # All but publishes.
        self._is_obstructed = False  # Whether a publish may be behind one of those.

    def add(self, waiting: Waiting) -> None:
        """Take a frame that came in any state but FLOWING."""
        self._connection.scheduler.budget -= 1
        if self.state == BLOCKED and self._may_overtake(waiting):
            self._was_overtaken |= waiting.role == ACKNOWLEDGEMENT
            self._channel.handle_waiting(waiting)
        else:
            self._is_obstructed |= waiting.role == PUBLISH and self._others > 0
            self._count(waiting, 1).append(waiting)

    def hold(self) -> None:
        self._holds += 1
        self._update()

    def put_back(self, waiting: Waiting) -> None:
        """Make it the next frame to be handled."""
        self._count(waiting, 1).appendleft(waiting)

    def retry(self, waiting: Waiting) -> None:
        """Hold, and handle this frame again upon release."""
        self.put_back(waiting)
        self.hold()

    def block(self, publish: Waiting) -> None:
        """Acknowledgements that were already waiting overtake now, before any later ones do."""
        self.put_back(publish)
        may_sift = self._others > 0 and self._channel.transaction is None
        frames = [self._pop() for _ in range(len(self._frames or ()) if may_sift else 0)]
        self._is_blocked = True
        self._update()
        self._connection.block()
        for waiting in frames:
            self.add(waiting)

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
        """Handle the frames that waited, as far as the connection's allowance goes."""
        while self.state == CATCHING_UP:
            if self._connection.scheduler.budget <= 0:
                self._connection.resume(self._channel)
                return
            try:
                self._channel.handle_waiting(self._pop())
            finally:
                self._update()

    def publish_overtaken(self) -> None:
        """Before a close. An ack that overtook a publish may have been the receipt for its work.

        So if there was one, the publishes before it go through after all. Each is tried once, as
        nothing can be waited for here. None follows one that fails, as it would take its confirm.
        """
        frames: list[Waiting] = []
        while self._was_overtaken and self._frames and self._frames[0].role in (PUBLISH, CONSUMING):
            frames.append(self._pop())
        self._was_overtaken = False
        with suppress(AmqpError):
            for waiting in frames:
                if waiting.role == PUBLISH and self._channel.is_open:
                    self._channel.publish_waiting(waiting)

    def clear(self) -> None:
        while self._frames:
            self._pop()
        self._update()

    def pass_to(self, successor: Backlog) -> None:
        successor._frames, self._frames = self._frames, None
        successor._transaction_starts = self._transaction_starts
        successor._acknowledgements = self._acknowledgements
        successor._others, successor._is_obstructed = self._others, self._is_obstructed
        successor._resume()

    def _may_overtake(self, waiting: Waiting) -> bool:
        """An acknowledgement may, unless it belongs to a transaction with what it would pass.

        Nor may it where `publish_overtaken` might have to wait for a backend, or would stop short.
        """
        if self._channel.session.access.user.is_asked:
            return False
        if self._channel.transaction is not None or self._transaction_starts > 0:
            return False
        if waiting.role == CONSUMING:
            return self._acknowledgements == 0
        return waiting.role == ACKNOWLEDGEMENT and not self._is_obstructed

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

    def _pop(self) -> Waiting:
        assert self._frames is not None
        waiting = self._frames.popleft()
        self._count(waiting, -1)
        return waiting

    def _count(self, waiting: Waiting, change: int) -> deque[Waiting]:
        """Account for a frame that comes or goes, and return the frames."""
        self._connection.backlog_bytes += change * waiting.size_bytes
        self._connection.memory.held_bytes += change * waiting.size_bytes
        if waiting.role != PUBLISH:
            self._others += change
            self._is_obstructed &= self._others > 0
        if waiting.role == ACKNOWLEDGEMENT:
            self._acknowledgements += change
        elif waiting.role == TRANSACTION_START:
            self._transaction_starts += change
        if self._frames is None:
            self._frames = deque()
        return self._frames
