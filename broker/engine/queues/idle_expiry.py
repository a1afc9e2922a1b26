"""x-expires: deleting a queue that nobody has used for a while."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.queues.feature import Feature
from leveret.storage.sizes import NEVER

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


@final
class IdleExpiry(Feature):
    """Its lease runs while the queue has no consumer.

    Nobody can use a queue while the broker is stopping, down or loading. So a lease is not stored,
    and one that is not renewed starts with the next turn.
    """

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue)
        self._end_ms: int | None = None
        self.wake()

    def renew(self) -> None:
        expires_ms = self.queue.options.expires_ms
        is_idle = expires_ms > 0 and not self.queue.consumers.all
        self._end_ms = end_ms = self.scheduler.now_ms + expires_ms if is_idle else NEVER
        self.wake_by(end_ms)

    def run(self) -> None:
        if self.queue.deleted or self.queue.host.shared.stopping:
            return
        if self._end_ms is None or self.queue.host.is_closed:
            self.renew()
        elif self._end_ms > self.scheduler.now_ms:
            self.wake_by(self._end_ms)
        else:
            self.queue.host.delete_queue(self.queue)
