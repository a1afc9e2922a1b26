"""Deleting a queue that still has dead letters to send.

A message that was rejected, had expired or was pushed out before the deletion belongs to the
dead-letter exchange, though it may not have been read back yet. So the queue lives on without a
name, with its clock stopped, until all those have left. A catalog entry lets a restart carry on.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from librt.strings import BytesWriter

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.messages.x_death import DELIVERY_LIMIT, EXPIRED, MAXLEN, REJECTED
from leveret.broker.engine.queues import expiry
from leveret.broker.engine.queues.delivery import read_listed, take_listed

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue

_REASONS: Final = (REJECTED, EXPIRED, MAXLEN, DELIVERY_LIMIT)


@final
class Deletion:
    def __init__(self, queue: Queue, deleted_ms: int) -> None:
        self.queue = queue
        self.deleted_ms = deleted_ms

    def begin(self) -> None:
        queue = self.queue
        if self._owes_letters():
            queue.host.deleted_queues[queue] = self
            queue.host.save_deletion(self)
            queue.wake()
        else:
            queue.drop_lanes()

    def encode_letters(self) -> bytes:
        """Those that are stored and under way."""
        listed = BytesWriter()
        for letter in self.queue.dead_letters.due if self.queue.dead_letters else ():
            letter.delivery.write(listed, _REASONS.index(letter.reason))
        return listed.getvalue()

    def resume(self, letters: bytes, options: QueueOptions) -> None:
        """After a restart, given what `encode_letters` gave, and the options that those go by."""
        queue, lanes = self.queue, {lane.id: lane for lane in self.queue.lanes}
        queue.host.deleted_queues[queue] = self
        queue.pause()  # None may leave before the bindings are back.
        for lane_id, seq, body_bytes, reason in read_listed(letters):
            if lane_id in lanes and (
                delivery := take_listed(queue, lanes[lane_id], seq, body_bytes)
            ):
                queue.open_dead_letters(options).send(delivery, _REASONS[reason])
        queue.resume()

    def advance(self) -> None:
        if self.queue.options.dead_letter_exchange is not None:
            expiry.drop_dead(self.queue, self.deleted_ms)
        if not self._owes_letters():
            self.finish()

    def finish(self) -> None:
        """Let go of all that is left, dead letters too."""
        queue = self.queue
        if queue.dead_letters is not None:
            queue.dead_letters.drop(refused_only=False)
        queue.drop_lanes()
        del queue.host.deleted_queues[queue]
        queue.host.forget_deletion(self)
        queue.wake()  # For whoever waits for it to catch up.

    def _owes_letters(self) -> bool:
        queue = self.queue
        if queue.dead_letters is not None and queue.dead_letters.count:
            return True
        has_exchange = queue.options.dead_letter_exchange is not None
        return has_exchange and expiry.has_dead(queue, self.deleted_ms)
