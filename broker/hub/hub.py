"""What connections share, and the order in which a turn of the event loop serves them.

The shell sets the clocks, hands each read to its connection, and then calls `turn` once. So a
queue runs once, the log gets one batch, and a socket one write, for all that those reads brought.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final, final

from leveret.broker.auth.attempts import LoginAttempts
from leveret.broker.auth.login import Authenticator
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.incidents import KEPT, ProtocolError
from leveret.broker.engine.core.timers import Timer, Timers
from leveret.broker.engine.node.node import Node
from leveret.broker.hub.alarms import Alarms
from leveret.broker.hub.census import Census
from leveret.broker.hub.faults import Faults
from leveret.broker.hub.limits import Limits
from leveret.broker.hub.relief import Relief
from leveret.protocol.content.tables import Table

if TYPE_CHECKING:
    from leveret.broker.hub.connection import ClientConnection
    from leveret.broker.hub.deliveries import Deliveries

_TICK_MS: Final = 1000
_MEMORY_POLL_MS: Final = 10
_TIMERS_PER_TURN: Final = 1024


@final
class Hub:
    def __init__(self, node: Node, limits: Limits, identity: Table, now_ms: int) -> None:
        self.node = node
        self.limits = limits
        self.identity = identity
        """The server properties, other than capabilities."""
        node.memory.set_limit(limits.memory_bytes)
        if limits.mqtt_session_expiry_s is not None:
            node.mqtt.most_expiry_s = limits.mqtt_session_expiry_s
        self.alarms = Alarms(node.store, node.memory, limits, node.events, node.histories)
        self.read_budget: int = costs.ALL_READS
        """What is left for all connections' input, until the next turn."""
        self.read_share: int = costs.READ_ALLOWANCE
        """What one may use of that. It is less when there are many `readers`."""
        self.readers = 0
        self.now_ms = now_ms
        """A monotonic clock, for heartbeats and timeouts. Messages age by the scheduler's."""
        self.timers = Timers()
        self.connections: dict[ClientConnection, None] = {}
        self.census = Census()
        self.touched: list[ClientConnection] = []
        """Those with something to write, or that have read during this turn."""
        self.runnable: deque[ClientConnection] = deque()
        """Those with input in hand that they can now go on with."""
        self.throttled: list[ClientConnection] = []
        """Those that wait for the disk to catch up with what they published."""
        self.blocked: dict[ClientConnection, None] = {}
        """Those that tried to publish during an alarm."""
        self.short_of_memory: dict[Deliveries, None] = {}
        """Channels that get no more until they, or others, have fewer unacknowledged."""
        self.errors: deque[ProtocolError] = deque(maxlen=KEPT)
        self.authenticator = Authenticator(node.users, limits.logins)
        self.login_attempts = LoginAttempts()
        self.faults: Faults | None = None
        self._relief = Relief(self)
        self._ticker = Timer(self.timers, self._tick)
        self._ticker.fire_by(now_ms + _TICK_MS)
        self.alarms.update(now_ms)

    def set_clocks(self, now_ms: int, wall_ms: int) -> None:
        self.now_ms = now_ms
        self.node.scheduler.now_ms = wall_ms

    def cluster_name(self) -> str:
        name = self.node.global_parameters.values.get("cluster_name")
        return name if isinstance(name, str) else str(self.identity.get("cluster_name", ""))

    def note_error(self, peer: str, channel: int, text: str) -> None:
        self.errors.append(ProtocolError(self.node.scheduler.now_ms, peer, channel, text))

    def block_awaiting_publishers(self) -> None:
        """Others hear of an alarm when they next publish, but these await a confirm first."""
        self.alarms.update(self.now_ms)
        for connection in self.connections:
            if any(
                each.confirms and each.confirms.unconfirmed() for each in connection.list_channels()
            ):
                connection.block()

    def is_memory_awaited(self) -> bool:
        """By a large body that is yet to be read, from a client or from the disk."""
        if self.throttled and any(each.awaits_memory() for each in self.throttled):
            return True
        return self.node.store.pager.is_short_of_memory()

    def allowance(self, *, is_quiet: bool) -> int:
        """The most that one connection may spend on its input just now."""
        if self.read_budget > 0:
            return max(self.read_budget, costs.LEAST_ALLOWANCE)
        return costs.LEAST_ALLOWANCE if is_quiet and self.read_budget > -costs.ALL_READS else 0

    def turn(self) -> int:
        """Do a bounded amount of work, and return how many milliseconds may pass until the next."""
        scheduler, store = self.node.scheduler, self.node.store
        for _ in range(_TIMERS_PER_TURN):
            if not self.timers.fire_next(self.now_ms):
                break
        self.alarms.update(self.now_ms)
        self._release_publishers()
        self._release_consumers()
        scheduler.release_committed()
        self.read_budget = costs.ALL_READS
        while self.runnable and self.read_budget > 0:
            self.runnable.popleft().carry_on()
        share = 2 * costs.ALL_READS // max(1, self.readers + len(self.runnable))
        self.read_budget, self.readers = costs.ALL_READS, 0
        scheduler.turn()
        store.advance(self.now_ms)
        self.read_share = max(costs.LEAST_ALLOWANCE, min(share, self._most_share()))
        while self.touched:
            touched, self.touched = self.touched, []
            for connection in touched:
                connection.flush()

        scheduler.budget = costs.TURN_BUDGET
        if self.runnable or scheduler.has_work():
            return 0
        due_ms = min(self.timers.next_ms(), store.due_ms())
        if self.is_memory_awaited():
            due_ms = min(due_ms, self.now_ms + _MEMORY_POLL_MS)
        return max(0, min(due_ms - self.now_ms, scheduler.timers.next_ms() - scheduler.now_ms))

    def _most_share(self) -> int:
        """A write costs about as much for many messages as for one.

        So when a turn writes to many sockets, the next takes in more, and the writes grow.
        """
        earned = len(self.touched) * costs.ALLOWANCE_PER_WRITE
        return max(costs.READ_ALLOWANCE, min(earned, costs.ALL_READS))

    def _release_publishers(self) -> None:
        if self.blocked and not self.alarms.reason:
            blocked, self.blocked = self.blocked, {}
            for connection in blocked:
                connection.unblock()
        if self.throttled:
            throttled, self.throttled = self.throttled, []
            for connection in throttled:
                connection.review_throttle()

    def _release_consumers(self) -> None:
        if self.short_of_memory:
            for deliveries in list(self.short_of_memory):
                if self.node.memory.may_deliver(len(deliveries.unacked)):
                    del self.short_of_memory[deliveries]
                    deliveries.resume_consumers()

    def _tick(self) -> None:
        self._relief.tick()
        self.node.store.tick(short_of_space=bool(self.alarms.reason))
        self._ticker.fire_by(self.now_ms + _TICK_MS)
