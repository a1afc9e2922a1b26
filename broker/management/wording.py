"""Counts and names as they read in a sentence."""

from collections.abc import Sequence
from datetime import UTC, datetime

_MOST_NAMES = 5


def counted(count: int, noun: str) -> str:
    plural = "policies" if noun == "policy" else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def joined(phrases: Sequence[str]) -> str:
    *first, last = phrases
    return f"{', '.join(first)} and {last}" if first else last


def named(noun: str, names: Sequence[str]) -> str:
    """Such as "queues 'a' and 'b'". A long list ends with a count."""
    shown = [f"'{name}'" for name in names[:_MOST_NAMES]]
    rest = [f"{len(names) - len(shown):,} more"] if len(names) > len(shown) else []
    return f"{noun}{'' if len(names) == 1 else 's'} {joined(shown + rest)}"


def utc_time(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def duration(ms: int) -> str:
    """In the largest unit that it is a whole number of."""
    for unit, unit_ms in (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000)):
        if ms and ms % unit_ms == 0:
            return counted(ms // unit_ms, unit)
    return f"{ms:,} ms" if ms % 1000 else counted(ms // 1000, "second")
