"""x-expires: deleting a queue that nobody has used for a while."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.timers import NEVER

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


@final
class IdleExpiry:
    """It runs while the queue has no consumer.

    Nobody can use a queue while the broker is stopping, down or loading. So a lease is not stored,
    and one that is not renewed starts with the next turn.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._timer = queue.scheduler.timer(self._check)
        self._timer.fire_by(queue.scheduler.now_ms)
        self._end_ms: int | None = None

    def renew(self) -> None:
        queue = self._queue
        expires_ms = queue.options.expires_ms
        idle = expires_ms > 0 and not queue.consumers.all
        self._end_ms = end_ms = queue.scheduler.now_ms + expires_ms if idle else NEVER
        self._timer.fire_by(end_ms)

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        if self._end_ms is None:
            self.renew()
        elif self._end_ms > self._queue.scheduler.now_ms:
            self._timer.fire_by(self._end_ms)
        elif not self._queue.vhost.node.stopping:
            self._queue.vhost.delete_queue(self._queue)
