"""What all of a node's histories share: their clock, their gaps, and the room that is left."""

import logging
from collections.abc import Iterator
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import HISTORY_GAPS, Entry, make_key
from leveret.broker.engine.core.memory import HISTORY_BYTES
from leveret.broker.engine.core.scope import NodeScope, Scope
from leveret.broker.engine.history.events import STAMP_BITS
from leveret.broker.engine.history.history import History
from leveret.storage.sizes import MIB, NEVER

log: Final = logging.getLogger("leveret.history")

SHORT_OF_DISK: Final = "the disk was short of room"
SHORT_OF_MEMORY: Final = "memory was short"
INTERRUPTED: Final = "the broker crashed, failed over or was restored"
REPAIRED: Final = "the data folder was repaired"
RESTORED: Final = "the data folder was restored from a backup"

_MARGIN_BYTES: Final = 256 * MIB
"""Histories leave twice the room that they take, up to this, as a flush needs room too."""
_SHRINK_EVERY_MS: Final = 250
_FREEING_MS: Final = 3000
"""How long the store may take to delete the files of what was given up."""
_WARN_EVERY_MS: Final = 60_000
_GAPS_KEPT: Final = 32


@final
class Histories:
    def __init__(self, shared: NodeScope) -> None:
        self.gaps: list[tuple[int, int, str]] = []
        """Spans of time from which any history may lack events, each with its reason."""
        self.size_bytes = 0
        self._shared = shared
        self._scheduler = shared.scheduler
        self._all: dict[int, History] = {}  # By first lane id, oldest first.
        self._by_vhost: dict[Scope, dict[History, None]] = {}
        self._starved: dict[History, None] = {}  # Those that have given up their bodies.
        self._next_stamp = 0
        self._is_running = False  # As the catalog has it.
        self._shrink_ms = 0
        self._warn_ms = 0
        self._freeing: list[tuple[int, int]] = []  # Until when, and how many bytes.

    def stamp(self, count: int) -> int:
        """The first of so many stamps."""
        stamp = max(self._next_stamp, self._scheduler.now_ms << STAMP_BITS)
        self._next_stamp = stamp + count
        return stamp

    def of(self, vhost: Scope) -> list[History]:
        """Those of deleted queues too. Of one name, the oldest comes first."""
        return list(self._by_vhost.get(vhost, {}))

    def find(self, first_lane_id: int) -> History | None:
        return self._all.get(first_lane_id)

    def add(
        self, vhost: Scope, name: str, first_lane_id: int, priorities: int, *, stored: bool
    ) -> History:
        history = History(self, vhost, name, first_lane_id, priorities, stored=stored)
        self._all[first_lane_id] = history
        self._by_vhost.setdefault(vhost, {})[history] = None
        self._shared.memory.index_bytes += HISTORY_BYTES
        if stored and not self._is_running:
            self._save(is_running=True)
        return history

    def remove(self, history: History) -> None:
        del self._all[history.first_lane_id], self._by_vhost[history.vhost][history]
        if not self._by_vhost[history.vhost]:
            del self._by_vhost[history.vhost]
        self._starved.pop(history, None)
        self._shared.memory.index_bytes -= HISTORY_BYTES
        self.size_bytes -= history.counted_bytes

    def recount(self, history: History) -> None:
        self.size_bytes += history.size_bytes() - history.counted_bytes
        history.counted_bytes = history.size_bytes()

    # Stops and starts. Events are logged with what they tell of, but a delivery awaits no sync.

    def note_stop(self) -> None:
        if self._is_running:
            for history in self._all.values():
                history.save()
            self._save(is_running=False)

    def restore(self, vhost: Scope, entry: Entry) -> None:
        self._is_running = True  # So that the gaps are not saved before they are read.
        history = self.add(vhost, entry["name"], entry["lane"], entry["priorities"], stored=True)
        history.restore(entry)

    def note_start(self, entry: Entry) -> None:
        """Once all are restored, given the catalog's entry for gaps."""
        now_ms = self._scheduler.now_ms
        last = max([0] + [history.events.last_stamp for history in self._all.values()])
        if last >> STAMP_BITS < now_ms + _FREEING_MS:  # Else the clock has been put right.
            self._next_stamp = last + 1
        self.gaps = _read_gaps(entry)
        if entry.get("repaired"):
            self.gaps.append((0, now_ms, REPAIRED))
        elif entry.get("running"):
            began_ms = min([now_ms] + [history.began_ms for history in self._all.values()])
            reason = RESTORED if entry.get("restored") else INTERRUPTED
            self.gaps.append((max(began_ms, last >> STAMP_BITS), now_ms, reason))
        self._bound_gaps()
        if self._all:
            self._save(is_running=True)
        else:
            self.gaps = []
            self._shared.catalog.forget(make_key(HISTORY_GAPS))

    def gaps_entry(self) -> Entry:
        return {"gaps": [list(gap) for gap in self.gaps]}

    def note_arrival(self, entry: Entry) -> None:
        """Some have come from another shard, with its gaps. Its clock may have been ahead."""
        last = max([history.events.last_stamp for history in self._all.values()])
        self._next_stamp = max(self._next_stamp, last + 1)
        self.gaps = sorted({*self.gaps, *_read_gaps(entry)})
        self._bound_gaps()
        self._save(is_running=True)

    def _bound_gaps(self) -> None:
        while len(self.gaps) > _GAPS_KEPT:
            first, second = self.gaps[0], self.gaps[1]
            self.gaps[:2] = [(first[0], max(first[1], second[1]), second[2])]

    def _save(self, *, is_running: bool) -> None:
        self._is_running = is_running
        entry = {"running": is_running, **self.gaps_entry()}
        self._shared.catalog.save(make_key(HISTORY_GAPS), entry)

    # Room.

    def make_room(self, disk_bytes: int, now_ms: int) -> int:
        """Given how far the disk is from its alarm. Returns how much is about to be freed."""
        if self._all and now_ms >= self._shrink_ms:
            self._shrink_ms = now_ms + _SHRINK_EVERY_MS
            self._review(disk_bytes, now_ms)
        if self._freeing:
            self._freeing = [each for each in self._freeing if each[0] > now_ms]
            return sum([size_bytes for _, size_bytes in self._freeing])
        return 0

    def _review(self, disk_bytes: int, now_ms: int) -> None:
        memory, room_bytes, reason = self._shared.memory, disk_bytes, SHORT_OF_DISK
        if self._shared.store.has_files_in_memory():
            room_bytes = memory.limit_bytes * 3 // 4 - memory.used_bytes()
            reason = SHORT_OF_MEMORY
        excess_bytes = min(2 * self.size_bytes, _MARGIN_BYTES) - room_bytes
        if room_bytes < _MARGIN_BYTES:
            self._starve(room_bytes + self.size_bytes, reason)
        if excess_bytes > 0:
            self._freeing.append((now_ms + _FREEING_MS, min(excess_bytes, self.size_bytes)))
            self._shrink(excess_bytes, reason, now_ms)
        elif self._starved:
            self._feed(-excess_bytes)
        self._bound_memory(now_ms)

    def _bound_memory(self, now_ms: int) -> None:
        """Each history takes some, and so does each of its pages on disk."""
        share_bytes = self._shared.memory.quarter_bytes // 2
        if (excess := len(self._all) - share_bytes // HISTORY_BYTES) > 0:
            ended = [history for history in self._all.values() if history.is_ended]
            self._scheduler.start(self.discard(ended[:excess]))
        pager = self._shared.store.pager
        if pager.index_bytes() > share_bytes:
            pages = sum([history.page_count() for history in self._all.values()])
            if 4 * pages > pager.written_pages:
                self._shrink(self.size_bytes // 16, SHORT_OF_MEMORY, now_ms)

    def discard(self, histories: list[History]) -> Iterator[None]:
        """A job."""
        for history in self._scheduler.each(histories, costs.DEFINITION):
            if history is None:
                yield
            elif not history.is_discarded:
                history.discard()

    def _shrink(self, excess_bytes: int, reason: str, now_ms: int) -> None:
        """The largest give up their oldest, down to one size."""
        largest = sorted(self._all.values(), key=_counted_bytes, reverse=True)
        total_bytes, level_bytes = 0, NEVER
        for count, history in enumerate(largest, 1):
            if history.counted_bytes == 0 or (count > 1 and history.counted_bytes <= level_bytes):
                break
            total_bytes += history.counted_bytes
            level_bytes = max(0, total_bytes - excess_bytes) // count
        for history in largest:
            if history.counted_bytes > level_bytes:
                history.shrink_to(level_bytes, reason)
        if total_bytes and now_ms >= self._warn_ms:
            self._warn_ms = now_ms + _WARN_EVERY_MS
            log.warning("giving up the oldest history of the largest queues, as %s", reason)

    def _starve(self, room_bytes: int, reason: str) -> None:
        """The bodies of queued messages go last, as they share their bytes unless copied late."""
        for history in self._all.values():
            bodies = history.bodies
            needed_bytes = bodies.backlog_bytes() if bodies.is_copying else 0
            if needed_bytes > room_bytes and not bodies.is_suspended:
                history.give_up_bodies(reason)
                self._starved[history] = None

    def _feed(self, room_bytes: int) -> None:
        for history in list(self._starved):
            room_bytes -= 2 * history.bodies.backlog_bytes()
            if room_bytes < MIB:
                return
            del self._starved[history]
            if not history.is_ended:
                history.take_up_bodies()


def _read_gaps(entry: Entry) -> list[tuple[int, int, str]]:
    return [(gap[0], gap[1], gap[2]) for gap in entry.get("gaps", [])]


def _counted_bytes(history: History) -> int:
    return history.counted_bytes
