"""Whether memory, disk or a cluster's nodes are so short that publishers must be held back."""

import logging
from typing import Final, final

from leveret.broker.engine.core.events import Events
from leveret.broker.engine.core.memory import Memory
from leveret.broker.engine.history.histories import Histories
from leveret.broker.hub.limits import Limits
from leveret.storage.store import Store

log: Final = logging.getLogger("leveret.alarms")

_MEASURE_EVERY_MS: Final = 20
_TOO_FEW_NODES: Final = "too few cluster nodes are in sync"


@final
class Alarms:
    """Memory is what the broker accounts for. Its resident size may not fall when that is freed."""

    def __init__(
        self, store: Store, memory: Memory, limits: Limits, events: Events, histories: Histories
    ) -> None:
        self.memory = False
        self.disk = False
        self.cluster = False
        self.reason = ""
        """What connection.blocked tells clients, or empty while all is well."""
        self.excess_file_bytes = 0
        """How much smaller the store's files must get for an alarm of their making to clear."""
        self._store = store
        self._memory = memory
        self._limits = limits
        self._events = events
        self._histories = histories
        self._measure_ms = 0
        self._imposed = ""
        self._most_index_bytes = 0

    def impose(self, reason: str) -> None:
        """Hold publishers back from the next update on, with nothing short. Empty lifts that."""
        self._imposed = reason
        self._measure_ms = 0

    def note_cluster(self, *, is_short: bool) -> None:
        if is_short != self.cluster:
            news = (
                f"{_TOO_FEW_NODES}: publishers are blocked"
                if is_short
                else "enough nodes are in sync"
            )
            log.warning("%s", news)
            self.cluster = is_short
            self._measure_ms = 0

    def names(self) -> list[str]:
        """Of those that are raised."""
        states = {"memory": self.memory, "disk": self.disk, "cluster": self.cluster}
        return [name for name, is_set in states.items() if is_set]

    def update(self, now_ms: int) -> None:
        space = self._store.space
        if now_ms < self._measure_ms and (self.disk or not space.full):
            return
        self._measure_ms = now_ms + _MEASURE_EVERY_MS
        space.measure()
        # An alarm clears with some room to spare, so that it does not flutter.
        floor = self._limits.disk_free_bytes * (11 if self.disk else 10) // 10
        ceiling = self._limits.memory_bytes * (9 if self.memory else 10) // 10
        room_bytes = min(space.free_bytes - floor, -1) if space.full else space.free_bytes - floor
        freeing_bytes = self._histories.make_room(room_bytes, now_ms)
        disk = space.full or room_bytes + (0 if self.disk else freeing_bytes) < 0
        used_bytes = self._memory.used_bytes()
        memory = used_bytes - self._memory.held_bytes > ceiling  # Held input waits for its end.
        if disk != self.disk:
            _announce(self._events, "Disk", disk, f"{space.free_bytes} bytes are free")
        if memory != self.memory:
            _announce(self._events, "Memory", memory, f"{used_bytes} bytes are in use")
        self._watch_index(is_lasting=memory and self.memory)
        self.disk, self.memory = disk, memory
        pager = self._store.pager
        pager.is_memory_low = 2 * (used_bytes - pager.read_bytes()) > self._limits.memory_bytes
        self.excess_file_bytes = max(0, floor - space.free_bytes)
        if memory and self._store.has_files_in_memory():
            self.excess_file_bytes = used_bytes - self._memory.held_bytes - ceiling
        short = [name for name, is_short in (("disk", disk), ("memory", memory)) if is_short]
        other = _TOO_FEW_NODES if self.cluster else self._imposed
        self.reason = "low on " + " & ".join(short) if short else other

    def _watch_index(self, *, is_lasting: bool) -> None:
        """Under an alarm only the broker's own fan-out adds pages, and draining makes up for it."""
        index_bytes = self._store.pager.index_bytes()
        if not is_lasting:
            self._most_index_bytes = index_bytes + self._limits.memory_bytes // 16
        self._store.is_index_full = index_bytes > self._most_index_bytes


def _announce(events: Events, resource: str, is_set: bool, detail: str) -> None:
    events.emit("alarm.set" if is_set else "alarm.cleared", {"source": resource.lower()})
    if is_set:
        log.warning("%s alarm set, and publishers are blocked: %s", resource, detail)
    else:
        log.warning("%s alarm cleared: %s", resource, detail)
