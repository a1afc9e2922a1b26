"""Deleting a queue that still has dead letters to send.

A message that was rejected, had expired or was pushed out before the deletion belongs to the
dead-letter exchange, though it may not have been read back yet. So the queue lives on without a
name, with its clock stopped, until all those have left. A catalog entry lets a restart carry on.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any, Final

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.arguments.rules import queue_type
from leveret.broker.engine.messages.x_death import DELIVERY_LIMIT, EXPIRED, MAXLEN, REJECTED
from leveret.broker.engine.queues import expiry
from leveret.broker.engine.queues.dead_letters import DeadLetters, Letter
from leveret.broker.engine.queues.delivery import Delivery
from leveret.protocol.content.tables import Table, encode_table
from leveret.storage.lanes.page import DURABLE, READY

if TYPE_CHECKING:
    from leveret.broker.engine.queues.queue import Queue

_LETTER: Final = struct.Struct("<QQIB")  # lane, sequence number, body size, reason
_REASONS: Final = (REJECTED, EXPIRED, MAXLEN, DELIVERY_LIMIT)


def begin_deletion(queue: Queue) -> None:
    vhost, letters = queue.vhost, queue.dead_letters
    queue.deleted_ms = queue.scheduler.now_ms
    if letters is not None:
        letters.drop(refused_only=True)
    if not _owes_letters(queue):
        finish_deletion(queue)
        return
    target = queue_type(queue.arguments)
    arguments = vhost.policies.effective_arguments(queue.name, target, queue.arguments)
    entry: Table = {"arguments": encode_table(arguments), "deleted_ms": queue.deleted_ms}
    if letters is not None:
        entry["letters"] = b"".join([_encode(letter) for letter in letters.due])
        entry["exchange"] = letters.options.dead_letter_exchange
        entry["routing_key"] = letters.options.dead_letter_key
    vhost.catalog.save_deleted_queue(queue, entry)
    vhost.deleted_queues[queue] = None
    queue.wake()


def resume_deletion(queue: Queue, entry: dict[str, Any]) -> None:
    """After a restart, given what `begin_deletion` stored."""
    queue.deleted, queue.deleted_ms = True, entry["deleted_ms"]
    queue.vhost.deleted_queues[queue] = None
    queue.recover()
    if "letters" not in entry:
        return
    target = {
        "x-dead-letter-exchange": entry["exchange"],
        "x-dead-letter-routing-key": entry["routing_key"],
    }
    letters = queue.dead_letters = DeadLetters(queue, QueueOptions(target))
    lanes = {lane.id: lane for lane in queue.lanes}
    queue.pauses += 1  # None may leave before the bindings are back.
    for lane_id, seq, body_bytes, reason in _LETTER.iter_unpack(entry["letters"]):
        lane = lanes.get(lane_id)
        if lane is not None and lane.state(seq) & READY:
            page = lane.pages[lane.find(seq)]
            page.thaw()
            delivery = Delivery(queue, page, seq - page.first_seq, body_bytes)
            lane.take(page, delivery.slot, body_bytes)
            letters.send(delivery, _REASONS[reason])
    queue.pauses -= 1


def continue_deletion(queue: Queue) -> None:
    if queue in queue.vhost.deleted_queues:
        if queue.options.dead_letter_exchange is not None:
            expiry.drop_dead(queue, queue.deleted_ms)
        if not _owes_letters(queue):
            finish_deletion(queue)


def finish_deletion(queue: Queue) -> None:
    """Let go of all that is left, dead letters too."""
    vhost = queue.vhost
    if queue.dead_letters is not None:
        queue.dead_letters.drop(refused_only=False)
    for lane in queue.lanes:
        vhost.store.drop(lane)
    if queue in vhost.deleted_queues:
        del vhost.deleted_queues[queue]
        vhost.catalog.forget_deleted_queue(queue)


def _owes_letters(queue: Queue) -> bool:
    if queue.dead_letters is not None and queue.dead_letters.count:
        return True
    has_exchange = queue.options.dead_letter_exchange is not None
    return has_exchange and expiry.has_dead(queue, queue.deleted_ms)


def _encode(letter: Letter) -> bytes:
    page, slot = letter.delivery.page, letter.delivery.slot
    if not page.states[slot] & DURABLE:
        return b""
    reason = _REASONS.index(letter.reason)
    return _LETTER.pack(page.lane.id, page.first_seq + slot, letter.delivery.body_bytes, reason)
