"""A day of one thing's counts, in a few kilobytes.

A row says that the counts moved to its values between two times. Before that they stood at the
values of the row before, so a quiet spell takes no room. Rows are merged as they age, and a count
that has always been zero has no column.
"""

import sys
from array import array
from bisect import bisect_left
from collections.abc import Sequence

_MINUTE_MS = 60_000
_RESOLUTIONS = ((2 * _MINUTE_MS, 1), (11 * _MINUTE_MS, 10_000), (62 * _MINUTE_MS, _MINUTE_MS))
"""Up to each age, one row is kept for each step of this length."""
_COARSEST_MS = 10 * _MINUTE_MS
KEPT_MS = 25 * 60 * _MINUTE_MS
"""A span is rounded to its steps, so that of a day reaches back a little further."""

_MERGE_EVERY = 32
_TIMES = 2
_OBJECT_BYTES = 300
"""Its own, and its place in a dictionary."""

Columns = dict[int, list[int]]
"""Values at some times, by the place of their count. Those that are missing are zero."""


class Series:
    __slots__ = ("_added", "_columns", "_rows")

    def __init__(self, since_ms: int, counts: Sequence[int]) -> None:
        self._columns = bytes(place for place, count in enumerate(counts) if count)
        self._rows = array("q", [since_ms, since_ms, *filter(None, counts)])
        self._added = 0

    def since_ms(self) -> int:
        """Nothing is known of the time before."""
        return self._rows[1]

    def changed_ms(self) -> int:
        return self._rows[1 - self._width()]

    def memory_bytes(self) -> int:
        return _OBJECT_BYTES + sys.getsizeof(self._rows)

    def add(self, from_ms: int, to_ms: int, counts: Sequence[int]) -> None:
        values = [counts[place] for place in self._columns]
        if sum(values) != sum(counts):  # None is negative, so another has begun to move.
            self._widen(counts)
            values = [counts[place] for place in self._columns]
        self._rows.fromlist([from_ms, to_ms, *values])
        self._added += 1
        if self._added == _MERGE_EVERY:
            self._added = 0
            self._merge(to_ms)

    def at(self, times: Sequence[int]) -> Columns:
        """Within a row, a count is taken to have moved evenly."""
        width = self._width()
        starts, ends = self._rows[0::width], self._rows[1::width]
        places = []
        for time_ms in times:
            row = min(bisect_left(ends, time_ms), len(ends) - 1)
            length_ms = max(1, ends[row] - starts[row])
            done = min(1, max(0, (time_ms - starts[row]) / length_ms))
            places.append((max(0, row - 1), row, done))
        found = {}
        for index, place in enumerate(self._columns, _TIMES):
            values = self._rows[index::width]
            found[place] = [between(values[old], values[new], done) for old, new, done in places]
        return found

    def _width(self) -> int:
        return _TIMES + len(self._columns)

    def _split(self) -> list["array[int]"]:
        width = self._width()
        return [self._rows[start : start + width] for start in range(0, len(self._rows), width)]

    def _widen(self, counts: Sequence[int]) -> None:
        new = [place for place, count in enumerate(counts) if count and place not in self._columns]
        rows, zeros = self._split(), array("q", [0] * len(new))
        self._columns += bytes(new)
        self._rows = array("q", b"".join(row + zeros for row in rows))

    def _merge(self, now_ms: int) -> None:
        """The first row only gives the values to start from, and so is merged with no other."""
        first, *rest = self._split()
        kept, last_step = [first], None
        for row in rest:
            step = _step_of(row[1], now_ms)
            if row[1] < now_ms - KEPT_MS:
                kept[0] = row
            elif step == last_step:
                row[0] = kept[-1][0]
                kept[-1] = row
            else:
                kept.append(row)
                last_step = step
        self._rows = array("q", b"".join(kept))


def between(old: int, new: int, done: float) -> int:
    return old + round((new - old) * done)


def _step_of(time_ms: int, now_ms: int) -> tuple[int, int]:
    for age_ms, step_ms in _RESOLUTIONS:
        if now_ms - time_ms < age_ms:
            return step_ms, time_ms // step_ms
    return _COARSEST_MS, time_ms // _COARSEST_MS
