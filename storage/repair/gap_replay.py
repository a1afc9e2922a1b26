"""Replaying a log that has holes in it, and estimating what the holes held."""

from collections import Counter
from contextlib import suppress

from leveret.storage.formats.journal import replay
from leveret.storage.formats.message import Message
from leveret.storage.lanes.contents import Contents


class GapReplay:
    """A `journal.ReplayTarget` that passes calls on to `contents`."""

    def __init__(self, contents: Contents, *, overlaps_packs: bool) -> None:
        """`overlaps_packs` says that the log may repeat messages that `contents` has from packs."""
        self._contents = contents
        self._overlaps_packs = overlaps_packs
        self._holes = 0
        self._holes_before: dict[int, int] = {}  # By lane, as of its last message.
        self._skipped: Counter[int] = Counter()
        self._glimpsed = _Tally()

    def skip(self, damaged_records: bytes) -> None:
        """Note a hole. Its bytes are read only to count messages, and never believed further."""
        self._holes += 1
        with suppress(ValueError, IndexError):
            replay(damaged_records, self._glimpsed)

    def estimate_losses(self) -> Counter[int]:
        """Messages by lane. A jump in a lane's numbers counts its transient messages too."""
        return self._skipped | self._glimpsed.messages

    def define(self, key: bytes, value: bytes) -> None:
        self._contents.define(key, value)

    def undefine(self, key: bytes) -> None:
        self._contents.undefine(key)

    def append(self, lane: int, seq: int, message: Message) -> None:
        if seq < self._contents.lane(lane).next_seq:
            if self._overlaps_packs:
                return
            self.drop(lane)  # Its number is in use again, so the record of its end was lost.
        if self._holes_before.get(lane, 0) < self._holes:
            self._holes_before[lane] = self._holes
            self._skipped[lane] += seq - self._contents.lane(lane).next_seq
        self._contents.append(lane, seq, message)

    def settle(self, lane: int, seq: int, count: int) -> None:
        self._contents.settle(lane, seq, count)

    def count(self, lane: int, seq: int, failures: int) -> None:
        self._contents.count(lane, seq, failures)

    def defer(self, lane: int, seq: int, due_ms: int) -> None:
        self._contents.defer(lane, seq, due_ms)

    def drop(self, lane: int) -> None:
        self._contents.drop(lane)
        del self._skipped[lane], self._glimpsed.messages[lane]


class _Tally:
    """A `journal.ReplayTarget` that only counts each lane's messages."""

    def __init__(self) -> None:
        self.messages: Counter[int] = Counter()

    def append(self, lane: int, seq: int, message: Message) -> None:
        self.messages[lane] += 1

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    define = undefine = settle = count = defer = drop = _ignore
