"""Deadlines, on a clock that the owner moves."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import final

from leveret.storage.sizes import NEVER


@final
class Timers:
    def __init__(self) -> None:
        # A timer that is moved or cancelled leaves its old entry behind, with a stale ticket.
        self._heap: list[tuple[int, int, Timer]] = []
        self._tickets = 0
        self._armed = 0
        self._next_ms: int = NEVER
        self._is_next_known = True  # Every turn asks for it, and few change it.

    def next_ms(self) -> int:
        if not self._is_next_known:
            while self._heap and self._heap[0][1] != self._heap[0][2].ticket:
                heapq.heappop(self._heap)
            self._next_ms = self._heap[0][0] if self._heap else NEVER
            self._is_next_known = True
        return self._next_ms

    def fire_next(self, now_ms: int) -> bool:
        """Fire the earliest timer, if it is due."""
        if self.next_ms() > now_ms:
            return False
        timer = self._heap[0][2]
        self.disarm(timer)
        timer.action()
        return True

    def arm(self, timer: Timer, due_ms: int) -> None:
        self.disarm(timer)
        self._tickets += 1
        self._armed += 1
        self._is_next_known = False
        timer.ticket = self._tickets
        timer.due_ms = due_ms
        heapq.heappush(self._heap, (due_ms, timer.ticket, timer))

    def disarm(self, timer: Timer) -> None:
        if timer.ticket:
            timer.ticket = 0
            timer.due_ms = NEVER
            self._armed -= 1
            self._is_next_known = False
            if len(self._heap) > 2 * self._armed + 64:
                self._heap = [entry for entry in self._heap if entry[1] == entry[2].ticket]
                heapq.heapify(self._heap)


@final
class Timer:
    def __init__(self, timers: Timers, action: Callable[[], None]) -> None:
        self.action = action
        self.due_ms = NEVER
        self.ticket = 0
        self._timers = timers

    def fire_by(self, due_ms: int) -> None:
        """Fire at this time, unless already set to fire earlier."""
        if due_ms < self.due_ms:
            self._timers.arm(self, due_ms)

    def cancel(self) -> None:
        self._timers.disarm(self)
