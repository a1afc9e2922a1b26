"""Whose series are kept, within a share of the memory limit.

A series is made at its holder's first change, and goes with its holder. When room is short, the
ranks give way in order, and within a rank those that have been quiet and then the newest. So churn
never costs a busy queue its past.
"""

from collections.abc import Container, Sequence
from enum import Enum

from leveret.broker.engine.core.memory import Memory
from leveret.broker.management.monitoring.series import KEPT_MS, Series
from leveret.broker.management.pacing import paced
from leveret.storage.sizes import MIB

_MOST_BYTES = 64 * MIB
_HEADROOM = 1 / 8
"""For the series to grow by in one sample, before any is dropped."""
_QUIET_MS = 600_000
_MOST_WATCHED = 256


class Rank(Enum):
    """The part of the room beyond which no new series of this rank is made."""

    CLIENT = 0.25
    RESOURCE = 0.7
    TOTAL = 1.1
    """That of the node or of a virtual host, or one that somebody has asked for by name."""


class RateHistory:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._series: dict[Rank, dict[object, Series]] = {rank: {} for rank in Rank}
        self._watched: dict[object, Rank | None] = {}  # With the rank that each was raised from.
        self._was_refused = False

    def room_bytes(self) -> int:
        return int(min(self._memory.quarter_bytes // 4, _MOST_BYTES) * (1 - _HEADROOM))

    def get(self, holder: object) -> Series | None:
        for kept in self._series.values():
            if holder in kept:
                return kept[holder]
        return None

    def watch(self, holder: object) -> None:
        """It ranks as a total until many others have been asked for."""
        self._watched[holder] = self._watched.pop(holder, None)
        if len(self._watched) > _MOST_WATCHED:
            oldest = next(iter(self._watched))
            if (rank := self._watched.pop(oldest)) is not None:
                self._move(oldest, Rank.TOTAL, rank)

    def add(
        self,
        holder: object,
        rank: Rank,
        before: tuple[int, Sequence[int]],
        row: tuple[int, int, Sequence[int]],
    ) -> None:
        """`before` is since when its counts had stood, and at what."""
        if holder in self._watched:
            self._move(holder, rank, Rank.TOTAL)
            self._watched[holder], rank = rank, Rank.TOTAL
        kept, memory = self._series[rank], self._memory
        series = kept.get(holder)
        if series is not None:
            memory.rate_bytes -= series.memory_bytes()
        elif memory.rate_bytes < rank.value * self.room_bytes():
            series = kept[holder] = Series(*before)
        else:
            self._was_refused |= rank is not Rank.CLIENT
            return
        series.add(*row)
        memory.rate_bytes += series.memory_bytes()

    async def tidy(self, living: Container[object], now_ms: int) -> None:
        """Call it after each sample, with the holders that have changed and are still there."""
        self._watched = {each: rank for each, rank in self._watched.items() if each in living}
        is_short = self._was_refused or self._memory.rate_bytes > self.room_bytes()
        self._was_refused = False
        for rank, kept in self._series.items():
            patience_ms = _QUIET_MS if is_short and rank is not Rank.TOTAL else KEPT_MS
            async for holder, series in paced(list(kept.items())):
                if holder not in living or series.changed_ms() < now_ms - patience_ms:
                    self._drop(kept, holder)
        for kept in self._series.values():
            if self._memory.rate_bytes > self.room_bytes():
                async for holder in paced(list(reversed(kept))):
                    self._drop(kept, holder)
                    if self._memory.rate_bytes <= self.room_bytes():
                        break

    def clear(self) -> None:
        for kept in self._series.values():
            kept.clear()
        self._memory.rate_bytes = 0

    def _move(self, holder: object, old: Rank, new: Rank) -> None:
        if old is not new and holder in self._series[old]:
            self._series[new][holder] = self._series[old].pop(holder)

    def _drop(self, kept: dict[object, Series], holder: object) -> None:
        if holder in kept:
            self._memory.rate_bytes -= kept.pop(holder).memory_bytes()
