"""The figures of a queue that take a look at its pages, or a read from the disk."""

import asyncio
import time
from dataclasses import dataclass

from leveret.broker.engine.core.memory import DELIVERY_BYTES, QUEUE_BYTES
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.management.pacing import paced
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import within
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.states import DURABLE, READY, SETTLED
from leveret.storage.lanes.page import Page

_ONLY_DURABLE = bytes(state & DURABLE for state in range(256))
_PATIENCE_S = 1.0
_MAX_REMEMBERED = 65_536

Remembered = dict[tuple[int, int, int], int | None]
"""Timestamps from disk, by lane, the time its queue began, and sequence number."""


@dataclass
class Census:
    """Where a queue's messages are, under RabbitMQ's names."""

    memory: int = 0
    messages_ram: int = 0
    messages_ready_ram: int = 0
    messages_unacknowledged_ram: int = 0
    message_bytes_ram: int = 0
    messages_paged_out: int = 0
    message_bytes_paged_out: int = 0
    messages_persistent: int = 0
    message_bytes_persistent: int = 0

    def add(self, page: Page) -> None:
        size = page.ready_bytes + page.out_bytes
        count, ready, held_bytes = _in_memory(page)
        self.memory += page.footprint_bytes()
        self.messages_ram += count
        self.messages_ready_ram += ready
        self.messages_unacknowledged_ram += count - ready
        self.message_bytes_ram += held_bytes
        self.messages_paged_out += page.live - count
        self.message_bytes_paged_out += size - held_bytes
        durable = page.copy_states().translate(_ONLY_DURABLE).count(DURABLE)
        self.messages_persistent += durable
        if 0 < durable < page.live and page.is_resident():
            slots = zip(page.messages, page.states, strict=True)
            self.message_bytes_persistent += sum(len(m.body) for m, s in slots if m and s & DURABLE)
        else:  # Exact, unless both kinds share a page that is on disk.
            self.message_bytes_persistent += size * durable // page.live


async def census_of(queue: Queue) -> Census:
    census = Census(memory=QUEUE_BYTES + DELIVERY_BYTES * queue.unacked)
    async for page in paced([page for lane in queue.lanes for page in lane.pages]):
        if page.live:
            census.add(page)
    return census


def oldest_age_ms(queue: Queue) -> int | None:
    """How long the oldest of its priorities' first messages, ready or not, has been there.

    It reads nothing. For a message on disk it goes by the earliest time in its page.
    """
    times = [_first_time_ms(lane.pages[0]) for lane in queue.lanes if lane.pages]
    return max(0, queue.scheduler.now_ms - min(times)) if times else None


def _first_time_ms(page: Page) -> int:
    slot = _first_slot(page)
    return page.message(slot).time_ms if page.has(slot) else page.first_ms


def _in_memory(page: Page) -> tuple[int, int, int]:
    """How many of its messages are, how many of those are ready, and the size of their bodies."""
    if page.is_resident():
        return page.live, page.ready, page.ready_bytes + page.out_bytes
    held = [(slot, message) for slot, message in enumerate(page.messages) if message is not None]
    ready = sum(1 for slot, _ in held if page.state(slot) & READY)
    return len(held), ready, sum(len(message.body) for _, message in held)


class Heads:
    """The timestamps of queues' oldest messages, for one request.

    Monitoring must answer even while the disk is slow, so a request waits only so long for it in
    all. What it has read is remembered, and the next request goes on from there.
    """

    def __init__(self, runtime: Runtime, remembered: Remembered) -> None:
        self._runtime = runtime
        self._remembered = remembered
        self._patience_s = _PATIENCE_S

    async def timestamp(self, queue: Queue) -> int | None:
        """The earliest among the first messages of its priorities, ready or not, in seconds."""
        fronts = [lane.pages[0] for lane in queue.lanes if lane.pages]
        stamps = [await self._of_first(queue, page) for page in fronts]
        return min((stamp for stamp in stamps if stamp is not None), default=None)

    async def _of_first(self, queue: Queue, page: Page) -> int | None:
        if not page.live:
            return None
        slot = _first_slot(page)
        key = page.lane.id, queue.since_ms, page.first_seq + slot
        if page.has(slot):
            return _timestamp(page)
        pager, read = self._runtime.store.pager, asyncio.Event()

        def remember() -> None:  # At once, as the page may leave memory again in this turn.
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            if page.live and page.is_resident():
                self._remembered[key] = _timestamp(page)
            read.set()

        if key not in self._remembered and self._patience_s > 0 and not pager.is_short_of_memory():
            began_s = time.monotonic()
            self._runtime.run(pager.load, page, remember)
            await within(self._patience_s, read.wait())
            self._patience_s -= time.monotonic() - began_s
        return self._remembered.get(key)


def _first_slot(page: Page) -> int:
    return page.slots() - len(page.copy_states().lstrip(bytes([SETTLED])))


def _timestamp(page: Page) -> int | None:
    stamp = Properties(page.message(_first_slot(page)).properties).get("timestamp")
    return stamp if isinstance(stamp, int) else None
