"""The optional parts of a queue. Each is made when first needed, so a plain queue pays for none."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.engine.core.scheduler import Task

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


class Feature(Task):
    """It hears of these three events."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue.scheduler)
        self.queue = queue
        queue.add_feature(self)

    def describe(self) -> str:
        return self.queue.describe()

    def follow_options(self) -> None:
        """A policy may have changed the queue's options."""

    def purge(self) -> None:
        """The queue is about to drop its ready messages."""

    def destroy(self) -> None:
        self.cancel_timer()
