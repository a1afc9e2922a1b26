"""A body left half sent would hold its memory, and perhaps an alarm, for ever."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.timers import Timer
from leveret.protocol.content.errors import ChannelError, precondition_failed

if TYPE_CHECKING:
    from leveret.broker.hub.connection import ClientConnection


@final
class BodyDeadline:
    def __init__(self, connection: ClientConnection, fail: Callable[[ChannelError], None]) -> None:
        self.is_running = False
        """Clearing it ends the wait."""
        self._connection = connection
        self._hub = connection.hub
        self._fail = fail
        self._heard_ms = 0
        self._timer = Timer(self._hub.timers, self._check)

    def await_more(self) -> None:
        self.is_running, self._heard_ms = True, self._hub.now_ms
        self._timer.fire_by(self._heard_ms + self._hub.limits.body_timeout_ms)

    def stop(self) -> None:
        self.is_running = False
        self._timer.cancel()

    def _check(self) -> None:
        if not self.is_running:
            return
        if self._connection.is_held_back():
            self._heard_ms = self._hub.now_ms
        timeout_ms = self._hub.limits.body_timeout_ms
        if self._hub.now_ms < self._heard_ms + timeout_ms:
            self._timer.fire_by(self._heard_ms + timeout_ms)
        else:
            problem = f"no more of a half-sent message body came for {timeout_ms} ms"
            self._fail(precondition_failed(problem))
