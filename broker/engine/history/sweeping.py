"""Dropping the old events that lie behind a message that is still kept.

Events usually go unread, from the front. But a message's later events are found through its
introduction, so one that stays would hold up all after it. A sweep reads the blocks that are past
the age, and drops each that introduces no message that is kept.
"""

from collections.abc import Callable
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.history.bodies import Bodies
from leveret.broker.engine.history.event_log import EventLog
from leveret.broker.engine.history.events import STAMP_BITS, BlockReader
from leveret.broker.engine.history.reading import Stepper, Steps, walk
from leveret.storage.formats.message import Message
from leveret.storage.lanes.cursor import LaneCursor

_SWEEPS_PER_AGE: Final = 8
_LEAST_PAUSE_MS: Final = 1000
_REREAD_BYTES_PER_MS: Final = 1024
"""Each sweep reads again what the last one kept, so a long backlog is swept less often."""


@final
class Sweeper(Stepper):
    def __init__(
        self, vhost: Scope, events: EventLog, bodies: Bodies, swept: Callable[[], None]
    ) -> None:
        super().__init__(vhost.scheduler, vhost.store)
        self._events = events
        self._bodies = bodies
        self._swept = swept
        self._age_ms = 0
        self._last_ms = 0
        self._kept_bytes = 0
        self._is_wanted = False

    def describe(self) -> str:
        return f"the sweeping of old events from lane {self._events.lane.id}"

    def plan(self, age_ms: int) -> None:
        """Call it when events have come, or bodies have gone."""
        self._age_ms, self._is_wanted = age_ms, True
        self._set_timer()

    def steps(self) -> Steps:
        self._is_wanted, self._kept_bytes = False, 0
        yield from walk(self.scheduler, LaneCursor(self._events.lane), self._sweep)
        yield from self._events.sweep_index(self._horizon_ms())
        self._last_ms = self.scheduler.now_ms
        self.cancel_timer()
        self._set_timer()
        self._swept()

    def _set_timer(self) -> None:
        pages = self._events.lane.pages
        if self._is_wanted and pages:
            pause_ms = max(_LEAST_PAUSE_MS, self._age_ms // _SWEEPS_PER_AGE)
            start_ms = max(pages[0].first_ms + self._age_ms, self._last_ms)
            self.wake_by(start_ms + pause_ms + self._kept_bytes // _REREAD_BYTES_PER_MS)

    def _sweep(self, seq: int, block: Message) -> bool:
        """Says whether to go on."""
        self.scheduler.budget -= len(block.body) // costs.EVENT_BYTES_PER_UNIT
        reader, is_needed, horizon_ms = BlockReader(block.body), False, self._horizon_ms()
        while reader.advance():
            # While a backlog is being copied, the bodies do not show all that is queued.
            if reader.stamp >> STAMP_BITS >= horizon_ms or self._bodies.is_copying:
                self._is_wanted = True
                return False
            is_needed = is_needed or (reader.is_introduction() and self._bodies.holds(reader.key))
        if is_needed:
            self._kept_bytes += len(block.body)
        else:
            self._events.lane.settle_run(seq, 1)
        return True

    def _horizon_ms(self) -> int:
        return self.scheduler.now_ms - self._age_ms + 1
