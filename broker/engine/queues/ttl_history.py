"""The TTLs that a queue had before a policy changed it.

As in RabbitMQ, a message keeps the TTL that its queue had when it came, so a new policy does not
expire a backlog. Messages are shared between queues, so the queue notes where each TTL ended.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, final

from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


class PastTtl(NamedTuple):
    lane_id: int
    end_seq: int
    """Of the lane's first message under the next TTL."""
    ttl_ms: int


@final
class TtlHistory:
    def __init__(self, queue: Queue, past: list[PastTtl]) -> None:
        self.past = past
        """For each lane, oldest first."""
        self._queue = queue

    def ttl_at(self, page: Page, slot: int) -> int:
        """The queue's TTL when the message in this slot came."""
        for each in self.past:
            if each.lane_id == page.lane.id and page.first_seq + slot < each.end_seq:
                return each.ttl_ms
        return self._queue.options.ttl_ms

    def retire(self, ttl_ms: int) -> None:
        """Note that the queue had this TTL until now."""
        lanes = self._queue.lanes
        self.past += [PastTtl(lane.id, lane.next_seq, ttl_ms) for lane in lanes if lane.pages]
        self.trim()

    def trim(self) -> None:
        """Keep those that a message still needs, and store them.

        A restart takes a lane's numbers back to its last stored message, and so their ends with it.
        """
        kept: list[PastTtl] = []
        for lane in self._queue.lanes:
            start_seq = lane.pages[0].first_seq if lane.pages else lane.next_seq
            for each in self.past:
                end_seq = min(each.end_seq, lane.next_seq)
                if each.lane_id == lane.id and start_seq < end_seq:
                    kept.append(PastTtl(lane.id, end_seq, each.ttl_ms))
                    start_seq = end_seq
        self.past = kept
        self._queue.host.save_queue(self._queue)
