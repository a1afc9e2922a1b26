"""The prefetch limit that all of a channel's consumers share.

Queues that find it used up wait in line. As room comes, the first is called to deliver one message,
and goes to the back if it has more. Within a queue, its consumers take their usual turns.

While the line is not empty, either the first queue has found no room, or this task is awake. It
runs after the queue that was called, and calls the next, also if that one had nothing to deliver.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.scheduler import Scheduler, Task
from leveret.broker.engine.queues.queue import Queue

if TYPE_CHECKING:
    from leveret.broker.hub.consumer import ClientConsumer


@final
class GlobalPrefetch(Task):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self.count = 0
        self.is_set = False
        self._size_bytes = 0
        self._held = 0
        self._held_bytes = 0
        self._line: dict[Queue, dict[ClientConsumer, None]] = {}
        self._called: Queue | None = None
        self._is_full = False

    def describe(self) -> str:
        return "a channel's global prefetch"

    def set_limits(self, count: int, size_bytes: int) -> None:
        self.count, self._size_bytes = count, size_bytes
        self.is_set = count > 0 or size_bytes > 0
        self._note_room()

    def admits(self, consumer: ClientConsumer, body_bytes: int) -> bool:
        """If not, the consumer is resumed in its queue's turn."""
        queue, fits = consumer.queue, self._fits(body_bytes)
        if fits and (queue is self._called or not self._line):
            self._end_call()
            return True
        self._line.setdefault(queue, {})[consumer] = None
        consumer.is_in_line = True
        if not fits and queue is next(iter(self._line)):
            self._called, self._is_full = None, True
        return False

    def take(self, body_bytes: int) -> None:
        self._held += 1
        self._held_bytes += body_bytes

    def free(self, body_bytes: int) -> None:
        self._held -= 1
        self._held_bytes -= body_bytes
        if self._is_full:
            self._note_room()

    def forget(self, consumer: ClientConsumer) -> None:
        if consumer.is_in_line:
            waiting = self._line[consumer.queue]
            del waiting[consumer]
            if not waiting:
                del self._line[consumer.queue]
            self._note_room()

    def run(self) -> None:
        self._end_call()
        self._call_first()

    def _fits(self, body_bytes: int) -> bool:
        if 0 < self.count <= self._held:
            return False
        return self._held == 0 or not 0 < self._size_bytes < self._held_bytes + body_bytes

    def _note_room(self) -> None:
        self._is_full = False
        if not self.awake:
            self._call_first()

    def _call_first(self) -> None:
        """It keeps its place until it has delivered, in case its message is too large as yet."""
        if self._line and not self._is_full:
            self._called = queue = next(iter(self._line))
            waiting, self._line[queue] = self._line[queue], {}
            for consumer in waiting:
                consumer.is_in_line = False
                consumer.resume()
            self.wake()

    def _end_call(self) -> None:
        if self._called is not None:
            del self._line[self._called]
            self._called = None
