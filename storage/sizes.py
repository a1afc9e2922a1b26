from dataclasses import dataclass
from typing import Final

MIB: Final = 1024 * 1024
NEVER: Final = 1 << 61
"""A time, a position or a count that is never reached."""


@dataclass(frozen=True)
class Sizes:
    """The store's buffers and thresholds. Tests shrink them, to reach every path quickly."""

    page_slots: int = 256
    page_bytes: int = 63 * 1024
    """Its block stays under 64 KiB, above which hashing it would hand over the GIL."""
    discard_pages: int = 4096
    """A purge lets go of this many pages at once, and of as many more at each advance."""
    segment_bytes: int = 16 * MIB
    """The log moves on to a new file after this much."""
    checkpoint_bytes: int = 32 * MIB
    """A checkpoint follows this much log, which is thus about all that a restart replays."""
    unsynced_bytes: int = 8 * MIB
    """Publishers of persistent messages pause while this much waits for the log."""
    unwritten_bytes: int = 40 * MIB
    """Messages go to packs once they take this much memory. At 1.25 times it, publishers pause."""
    part_slots: int = 320_000
    """A flush of more would hold up the event loop, so it goes in parts, with no checkpoint."""
    compaction_pages: int = 8192
    """The most pages that one flush takes from packs, unless a single pack has more."""
    cache_bytes: int = 24 * MIB
    """Memory for pages that were read back."""
    cache_growth_bytes: int = 0
    """The most that the cache adds to that, to have a page for each lane that is being read."""
    garbage_bytes: int = 32 * MIB
    """Packs that are mostly settled are rewritten once they waste this much between them."""
    reserve_bytes: int = 16 * MIB
    """Disk space that is held back, and given up when the disk fills, so that acks still fit."""

    @property
    def backlog_bytes(self) -> int:
        """Backlogs that have no consumer go at this much. At twice it, publishers pause."""
        return self.unwritten_bytes // 16

    @staticmethod
    def within(memory_bytes: int) -> "Sizes":
        """The defaults, or less, so that full buffers alone never reach this memory limit."""
        share = min(32 * MIB, memory_bytes // 6)
        return Sizes(
            segment_bytes=share // 2,
            checkpoint_bytes=share,
            unsynced_bytes=share // 4,
            unwritten_bytes=share * 5 // 4,
            cache_bytes=share * 3 // 4,
            cache_growth_bytes=memory_bytes // 8,
            garbage_bytes=share,
        )
