"""The source's half of a relay: one consumer, its acks, and its end.

A message that is delivered and not wanted must go back, and that counts towards a delivery limit.
So the consumer is cancelled before the connection closes, and acks are kept back while they would
let the source send more than a quota, and for a moment before a pause.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any

from pamqp.commands import Basic

from leveret.broker.links.client import AmqpClient
from leveret.broker.links.definitions import AckMode

_MAX_PREFETCH = 65535
_IDLE_S = 1.0
_PAUSE_S = 0.2
"""Long enough for a quorum queue to send what the last acks allowed. A cancel would return that."""


class Intake:
    def __init__(
        self, source: AmqpClient, ack_mode: AckMode, prefetch: int, quota: float = math.inf
    ) -> None:
        self.source = source
        self.ack_mode = ack_mode
        self.is_cancelled = False
        self.on_idle: Callable[[], None] = self._stop_rationing
        """Called when a source has stopped sending, short of the quota."""
        self._quota = quota
        if quota != math.inf:
            prefetch = int(min(prefetch or _MAX_PREFETCH, quota))
        self._prefetch = prefetch
        self._acks_left = quota - prefetch
        self._is_pausing = False
        self._unacked: dict[int, None] = {}
        self._settled: set[int] = set()
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return not self.source.failure.done()

    @property
    def has_ended(self) -> bool:
        """Whether nothing more will come."""
        return not self.is_open or (self.is_cancelled and not self.source.consumer_tag)

    async def consume(self, **fields: Any) -> None:
        await self.source.call(Basic.Qos, prefetch_count=self._prefetch)
        self._watch_for_idleness(math.inf)
        await self.source.consume(no_ack=self.ack_mode == "no-ack", **fields)

    async def pause(self, unless: Callable[[], Awaitable[object]], *, cancels: bool = True) -> bool:
        """Stop the flow. Says whether it had to cancel the consumer, or else `unless` returned."""
        self._is_pausing = True
        try:
            async with asyncio.timeout(_PAUSE_S if cancels else None):
                await unless()
        except TimeoutError:
            self.source.cancel()
            return True
        finally:
            self._is_pausing = False
            self.source.on_activity()
        return False

    def take(self, tag: int) -> bool:
        """Says whether a delivery is within the quota."""
        if self.ack_mode != "no-ack":
            self._unacked[tag] = None
        self._quota -= 1
        if self._quota == 0:
            self.cancel()
        return self._quota >= 0

    def settle(self, tag: int) -> None:
        """Let a delivery be acked, unless it has been."""
        if tag in self._unacked:
            self._settled.add(tag)

    def cancel(self) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            self.source.cancel()
            self._stop_rationing()
        if self._idle_timer is not None:
            self._idle_timer.cancel()

    def flush(self) -> int:
        """Send the acks that are due, and say how many messages they cover."""
        tags = [] if self._is_pausing else sorted(self._settled)
        if len(tags) > self._acks_left:
            del tags[int(self._acks_left) :]
        self._acks_left -= len(tags)
        self._settled.difference_update(tags)
        for tag in tags:
            del self._unacked[tag]
        # One ack covers all that are older than the oldest that stays.
        oldest = next(iter(self._unacked), math.inf)
        if covered := [tag for tag in tags if tag < oldest]:
            self.source.ack(covered[-1], multiple=True)
        for tag in tags[len(covered) :]:
            self.source.ack(tag, multiple=False)
        self.source.flush()
        return len(tags)

    def _stop_rationing(self) -> None:
        self._acks_left = math.inf

    def _watch_for_idleness(self, quota_before: float) -> None:
        if self._quota == math.inf or self.is_cancelled:
            return
        has_room = len(self._unacked) < self._prefetch and not self.source.is_paused
        if self._quota == quota_before and has_room:
            self.on_idle()
            self.source.on_activity()
        else:
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(_IDLE_S, self._watch_for_idleness, self._quota)
