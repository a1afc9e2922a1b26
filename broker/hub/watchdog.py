"""A connection's deadlines: the handshake, heartbeats, and saying goodbye."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.timers import Timer
from leveret.broker.hub.limits import CLOSE_TIMEOUT_MS

if TYPE_CHECKING:
    from leveret.broker.hub.connection import ClientConnection
    from leveret.broker.hub.hub import Hub


@final
class Watchdog:
    """It counts silent beats, and does not time them, so a paused broker blames no client."""

    def __init__(self, hub: Hub, connection: ClientConnection) -> None:
        self.silent_beats = 0
        self._hub = hub
        self._connection = connection
        self._client_beat_s = 0
        self._writes_beats = False
        self._pulse_ms = 0
        self._sent_bytes = 0
        self._overdue = "the handshake timed out"
        """What it means if the timer fires. While that is for a beat, nothing."""
        self._timer = Timer(hub.timers, self._fire)
        self.await_handshake()

    def await_handshake(self) -> None:
        self._timer.fire_by(self._hub.now_ms + self._hub.limits.handshake_timeout_ms)

    def await_backend(self) -> None:
        """That is not the client's time, and it has limits of its own."""
        self._timer.cancel()

    def opened(self, client_beat_s: int, own_beat_s: int) -> None:
        self._timer.cancel()
        self._overdue = ""
        self._client_beat_s, self._writes_beats = client_beat_s, own_beat_s > 0
        if client_beat_s or own_beat_s:
            shorter_s = min(client_beat_s or own_beat_s, own_beat_s)
            self._pulse_ms = 500 * shorter_s or 125 * client_beat_s
            self._timer.fire_by(self._hub.now_ms + self._pulse_ms)

    def closing(self) -> None:
        if not self._overdue:
            self._timer.cancel()
        self._overdue = "the client did not finish closing"
        self._timer.fire_by(self._hub.now_ms + CLOSE_TIMEOUT_MS)

    def stop(self) -> None:
        self._timer.cancel()

    def _fire(self) -> None:
        if self._overdue:
            self._connection.drop(self._overdue)
        else:
            self._beat()

    def _beat(self) -> None:
        connection, now_ms = self._connection, self._hub.now_ms
        self.silent_beats += 1
        limit_ms = connection.silence_limit_ms(self._client_beat_s)
        # Its heartbeats may be in the socket, unread, or it may be stuck in a blocked publish.
        if connection.is_held_back() or connection in self._hub.blocked:
            self.silent_beats = 0
        elif 0 < limit_ms <= (self.silent_beats - 1) * self._pulse_ms:
            problem = f"missed heartbeats from client, timeout: {self._client_beat_s}s"
            self._hub.note_error(connection.peer.name, 0, problem)
            connection.write_silence_notice(problem)
            connection.drop(problem)
            return
        outbox = connection.outbox
        if self._writes_beats and outbox.sent_bytes == self._sent_bytes and not outbox.is_full:
            connection.write_heartbeat()
            outbox.send()
        self._sent_bytes = outbox.sent_bytes
        self._timer.fire_by(now_ms + self._pulse_ms)
