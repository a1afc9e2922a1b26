"""What a node's front and its shards say to each other, and shards among themselves.

Names go as bytes, since a client may choose one that is not UTF-8.
"""

from typing import NamedTuple

from msgspec import Struct

from leveret.broker.cluster.registry import Leader
from leveret.broker.cluster.wire import Forward
from leveret.broker.engine.node.clients import Usage
from leveret.broker.server.proxies import Address
from leveret.broker.server.settings import Settings

REFUSED_SETTINGS = 78
"""The exit status of a shard that would fail in the same way if it were started again."""
MOST_HANDED_BYTES = 64 * 1024


class Start(NamedTuple):
    """A shard's standard input. The last three are descriptors."""

    settings: Settings
    number: int
    addresses: dict[str, list[Address]]
    link: int
    clients: int
    """Datagrams, each with a client's socket."""
    census: int


class Status(Struct, frozen=True):
    """A shard's news for its front."""

    port: int = 0
    is_leading: bool = False
    is_in_touch: bool = False
    is_in_sync: bool = False
    shards_in_use: int = 0
    """Only the leader of shard 0 knows."""


class Seat(Struct, frozen=True):
    """The front's news for its shards, of each of them."""

    leader: Leader | None = None
    holders: tuple[str, ...] = ()
    preferred: str | None = None
    """The node that ought to lead it."""


class Greet(Struct):
    """A call to take a client through its handshake. Both ends then send `Said`."""

    client: Forward


class Said(Struct, tag=True):
    data: bytes
    """Nothing stands for the end of the client's input."""


class Placed(Struct, tag=True):
    vhost: bytes
    shard: int


class Serve(Struct):
    """A call to take a client that has been greeted. Its bytes come again from the first."""

    client: Forward
    vhost: bytes


class Handed(Struct):
    """What comes with a socket from the front."""

    client: Forward
    vhost: bytes | None = None
    """That of a client that has been greeted. Any other has come for this shard's metrics."""
    early: bytes = b""


class Subscribe(Struct):
    """A call to shard 0, which then sends `Update`s, and gets `Report`s."""

    shard: int


class Outcome(NamedTuple):
    """A shard has done its part for the placement with this stamp, or has failed to."""

    stamp: int
    error: str | None = None


class Report(Struct):
    time_s: float
    """On the shard's own clock."""
    version: int
    """That of the last update that it has applied."""
    outcomes: list[tuple[bytes, Outcome]]
    strays: list[bytes]
    """The virtual hosts that it holds, though no placement says so."""
    alarms: list[str]
    usage: list[tuple[bytes, Usage]]


class Update(Struct):
    heard_s: float
    """The time in the last report."""
    version: int
    entries: dict[bytes, bytes | None]
    """Those that have changed. The first update has all that there are."""
    usage: list[tuple[bytes, Usage]]


class Fetch(Struct):
    """A call for an image of a virtual host. `Contents`, its lanes' parts and `Sent` follow."""

    vhost: bytes
    stamp: int


class Contents(Struct, tag=True, array_like=True):
    stored: dict[bytes, bytes]
    transient: dict[bytes, bytes]
    lanes: list[int]
    is_traced: bool


class Sent(Struct, tag=True, array_like=True):
    error: str | None = None


class AskType(Struct):
    """A call for the name of a queue's type, which is None if there is no such queue."""

    vhost: bytes
    queue: bytes


class Announce(Struct):
    """A call to the shard that has the event exchange. Lists of encoded events follow."""
