"""The account of memory. Whatever grows with clients' input is entered here, or in the store's.

Each kind has a share of the limit, and its own answer to having used that up:

    Kind         What                                   Share   Past it
    definitions  queues, exchanges, bindings, sessions  1/2     more are refused
    clients      connections, channels, consumers       3/4     more are refused (with the above)
    deliveries   unacknowledged, retrying or dead       1/4     whoever has many gets no more
    held         input that waits in a backlog          1/4     it is read no further
    output       what clients have yet to read          1/4     less is written, or read from disk
    retained     the topics of retained messages        1/4     more topics are refused
    routes       the route caches                       1/16    they are emptied
    unrouted     the properties of unroutable publishes 1/16    more are not kept
    rights       grants, and backends' answers          1/16    they are checked or asked anew
    rates        a day of rates and depths              1/16    the least wanted are dropped
    hashes       the work of slow password hashes       1/4     they take turns
    input        unfinished messages and transactions   -       large ones take turns, or spool
    indexes      de-duplication keys, histories         -       histories give up their oldest

If the sum passes the limit even so, the alarm blocks publishers.
"""

from typing import Final, final

from leveret.protocol.content.errors import ConnectionFault, Reply, precondition_failed
from leveret.storage.sizes import MIB, NEVER
from leveret.storage.store import Store

# What the objects take, as measured.
QUEUE_BYTES: Final = 1500
LANE_BYTES: Final = 700
"""With its entry in the checkpoint. A queue has one for each priority that it has been sent."""
EXCHANGE_BYTES: Final = 1100
BINDING_BYTES: Final = 700
INDEX_NODE_BYTES: Final = 300
ARGUMENT_BYTES: Final = 120
HISTORY_BYTES: Final = 3000
ROUTE_BYTES: Final = 400
CONNECTION_BYTES: Final = 6000
TLS_BYTES: Final = 80_000
WEBSOCKET_BYTES: Final = 3000
CHANNEL_BYTES: Final = 2000
CONSUMER_BYTES: Final = 600
LINK_BYTES: Final = 1000
DELIVERY_BYTES: Final = 200
RETRY_BYTES: Final = 300
IN_LINE_BYTES: Final = 32

_FEW_DELIVERIES: Final = 100
_LEAST_SHARED_BYTES: Final = 32 * MIB
"""A smaller limit is shared out as if it were this, so that it refuses nothing ordinary."""
_MOST_HELD_BYTES: Final = 48 * MIB


def table_bytes(value: object) -> int:
    """For arguments, or any part of them. They are kept decoded, and encoded up to twice."""
    if isinstance(value, dict):
        return sum([3 * len(key) + ARGUMENT_BYTES + table_bytes(v) for key, v in value.items()])
    if isinstance(value, list):
        return sum([ARGUMENT_BYTES // 2 + table_bytes(item) for item in value])
    return 3 * len(value) if isinstance(value, (str, bytes)) else 0


@final
class Memory:
    def __init__(self, store: Store) -> None:
        self.limit_bytes: int = NEVER
        self.definition_bytes = 0
        self.possible_lanes = 0
        """Those that the queues could come to have. Room is kept, as no purge gives one back."""
        self.client_bytes = 0
        self.delivery_bytes = 0
        self.held_bytes = 0
        self.output_bytes = 0
        self.retained_bytes = 0
        self.route_bytes = 0
        self.unrouted_bytes = 0
        self.right_bytes = 0
        self.rate_bytes = 0
        self.sample_bytes = 0
        """The last counts of all that has any, from which the next rates are worked out."""
        self.hash_bytes = 0
        self.input_bytes = 0
        self.index_bytes = 0
        self.quarter_bytes: int = NEVER
        self._store = store
        self._announced_bytes = 0  # Of the large bodies that are arriving.
        self._pins: dict[int, int] = {}  # By a body's id, how many outboxes hold it.
        store.pager.may_read = self._may_read

    def set_limit(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.quarter_bytes = max(limit_bytes, _LEAST_SHARED_BYTES) // 4

    def used_bytes(self) -> int:
        objects = self.definition_bytes + self.client_bytes + self.route_bytes + self.index_bytes
        traffic = self.delivery_bytes + self.held_bytes + self.input_bytes + self.output_bytes
        kept = self.unrouted_bytes + self.right_bytes + self.rate_bytes + self.sample_bytes
        stored = self._store.memory_bytes() + self.lane_bytes() + self.retained_bytes
        return stored + objects + traffic + kept + self.hash_bytes

    def lane_bytes(self) -> int:
        return LANE_BYTES * len(self._store.contents.lanes)

    def object_bytes(self) -> int:
        """The part that is many small objects, all in use."""
        kept = self.definition_bytes + self.client_bytes + self.delivery_bytes
        return kept + self.lane_bytes() + self._store.pager.index_bytes()

    def may_define(self) -> bool:
        return self.definition_bytes + LANE_BYTES * self.possible_lanes <= 2 * self.quarter_bytes

    def check_definition(self, what: str) -> None:
        if not self.may_define():
            problem = "queues, exchanges and bindings have used their half of memory_limit"
            raise precondition_failed(f"cannot add {what}: {problem}")

    def check_client(self, what: str) -> None:
        if self.definition_bytes + self.lane_bytes() + self.client_bytes > 3 * self.quarter_bytes:
            problem = "definitions and clients have used their three quarters of memory_limit"
            raise ConnectionFault(Reply.RESOURCE_ERROR, f"cannot add {what}: {problem}")

    def may_deliver(self, outstanding: int) -> bool:
        """To a channel, or from a queue, that has this many deliveries in memory already."""
        return outstanding < _FEW_DELIVERIES or self.delivery_bytes < self.quarter_bytes

    def may_line_up(self, waiting: int) -> bool:
        """For a delayed exchange that has this many messages waiting for full queues."""
        return 2 * waiting * IN_LINE_BYTES < self.quarter_bytes

    def may_retain(self) -> bool:
        """A message under a new topic."""
        return self.retained_bytes < self.quarter_bytes

    def may_keep_unrouted(self, size_bytes: int) -> bool:
        return self.unrouted_bytes + size_bytes <= self.quarter_bytes // 4

    def may_keep_rights(self) -> bool:
        return self.right_bytes <= self.quarter_bytes // 4

    def is_output_high(self) -> bool:
        return 2 * self.output_bytes > self.quarter_bytes

    def room_to_hold(self) -> float:
        """The part of its share that held input has not used."""
        return 1 - self.held_bytes / min(self.quarter_bytes, _MOST_HELD_BYTES)

    def admit_body(self, size_bytes: int, *, must: bool) -> bool:
        """Whether a large body may start to arrive. If so, call `note_body_end` in the end."""
        if must or self._has_room_for(size_bytes):
            self._announced_bytes += size_bytes
            return True
        return False

    def note_body_end(self, size_bytes: int) -> None:
        self._announced_bytes -= size_bytes

    def pin(self, body: bytes) -> None:
        """Count a body as output, once however many outboxes hold it."""
        pins = self._pins[id(body)] = self._pins.get(id(body), 0) + 1
        if pins == 1:
            self.output_bytes += len(body)

    def unpin(self, body: bytes) -> None:
        self._pins[id(body)] -= 1
        if not self._pins[id(body)]:
            del self._pins[id(body)]
            self.output_bytes -= len(body)

    def _may_read(self, size_bytes: int) -> bool:
        """Consumers go on under an alarm, unless it is what they have yet to read that fills it."""
        is_ordinary = size_bytes <= MIB and self.output_bytes < self.quarter_bytes
        return is_ordinary or self._has_room_for(size_bytes)

    def _has_room_for(self, size_bytes: int) -> bool:
        """A message that would never fit has to pass even so, when it has no such company."""
        messages = self._store.message_bytes() + self.output_bytes + self._announced_bytes
        if messages < 2 * self.quarter_bytes:
            return True
        used_bytes = max(self.used_bytes() + self._announced_bytes, messages)
        return used_bytes + size_bytes <= 3 * self.quarter_bytes
