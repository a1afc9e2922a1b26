"""The TTLs that a queue had before a policy changed it.

As in RabbitMQ, a message keeps the TTL that its queue had when it came, so a new policy does not
expire a backlog. Messages are shared between queues, so the queue notes where each TTL ended.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue


class PastTtl(NamedTuple):
    lane_id: int
    end_seq: int
    """Of the lane's first message under the next TTL."""
    ttl_ms: int


def ttl_at(queue: Queue, page: Page, slot: int) -> int:
    """The queue's TTL when the message in this slot came."""
    for past in queue.past_ttls:
        if past.lane_id == page.lane.id and page.first_seq + slot < past.end_seq:
            return past.ttl_ms
    return queue.options.ttl_ms


def retire_ttl(queue: Queue) -> None:
    """Call just before the queue's TTL changes."""
    ttl_ms = queue.options.ttl_ms
    ended = [PastTtl(lane.id, lane.next_seq, ttl_ms) for lane in queue.lanes if lane.pages]
    queue.past_ttls += ended
    trim_ttls(queue)


def trim_ttls(queue: Queue) -> None:
    """Keep those that a message still needs, and store them.

    A restart takes a lane's numbers back to its last stored message, and so their ends with it.
    """
    if not queue.past_ttls:
        return
    kept: list[PastTtl] = []
    for lane in queue.lanes:
        start_seq = lane.pages[0].first_seq if lane.pages else lane.next_seq
        for past in queue.past_ttls:
            end_seq = min(past.end_seq, lane.next_seq)
            if past.lane_id == lane.id and start_seq < end_seq:
                kept.append(PastTtl(lane.id, end_seq, past.ttl_ms))
                start_seq = end_seq
    queue.past_ttls = kept
    queue.vhost.catalog.save_queue(queue)
