"""What queues and exchanges need of their surroundings, so that they need not know those."""

from typing import Final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import IDS, Catalog, make_key
from leveret.broker.engine.core.counters import BodySizes, Churn, Octets, Traffic
from leveret.broker.engine.core.events import Events
from leveret.broker.engine.core.memory import Memory
from leveret.broker.engine.core.scheduler import Scheduler
from leveret.protocol.content.tables import encode_table
from leveret.storage.store import Store

_IDS_PER_RECORD: Final = 4096
IDS_PER_SHARD: Final = 1 << 42
"""Each shard gives out its own, so a virtual host keeps its ids wherever it moves."""


class NodeScope:
    """What all virtual hosts share. `Node` extends it."""

    def __init__(self, store: Store, now_ms: int, shard: int) -> None:
        self.store = store
        self.shard = shard
        self.scheduler = Scheduler(store, now_ms)
        self.memory = Memory(store)
        self.catalog = Catalog(store)
        self.churn = Churn()
        self.events = Events()
        self.body_sizes = BodySizes()
        self.stopping = False
        """While set, consumers leave only because the broker does."""
        self.commit_budget: int = costs.TURN_BUDGET
        """A transaction or a deletion that costs more is applied in slices. Tests lower it."""
        self.fanout_width = 2048
        """A message that reaches more queues does so in slices. Tests lower it."""
        # By the time, as those of a folder that was deleted may live on in other shards.
        self._last_id = shard * IDS_PER_SHARD + now_ms if shard else 0
        self._reserved_id = 0

    def new_id(self) -> int:
        """One that no earlier start gave out. Nobody waits for the record of that, since
        whatever is stored under the id comes after it in the log.
        """
        self._last_id += 1
        if self._last_id > self._reserved_id:
            self._reserved_id = self._last_id + _IDS_PER_RECORD
            self.store.define(make_key(IDS), encode_table({"reserved": self._reserved_id}))
        return self._last_id

    def note_id(self, number: int) -> None:
        """It is in use from before the start."""
        if number // IDS_PER_SHARD == self.shard:
            self._last_id = max(self._last_id, number)


class Scope:
    """What the queues and exchanges of one virtual host share. `VirtualHost` extends it."""

    def __init__(self, shared: NodeScope, name: str) -> None:
        self.shared = shared
        self.name = name
        self.store = shared.store
        self.scheduler = shared.scheduler
        self.memory = shared.memory
        self.catalog = shared.catalog
        self.traffic = Traffic()
        self.past_octets = Octets()
        """Those of its connections that have closed."""
        self.is_being_deleted = False
        self.is_closed = False
        """While it is on its way between two shards, nobody is let in."""
        self.requests = 0
        """How many HTTP requests that may change it are under way."""

    def is_stopping(self) -> bool:
        """If so, its clients leave, and stay away, through no choice of their own."""
        return self.shared.stopping or self.is_closed
