"""What a broker that is one of several shards can ask of the others. `broker/shards/` has it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from leveret.broker.auth.login import Peer

PART = "part"
"""The door by which shard 0 asks a shard for its part of an HTTP request."""


class LinkEnd(NamedTuple):
    """One that is local, but in a virtual host of another shard. Names need not be UTF-8."""

    name: str
    vhost: bytes
    author: bytes
    only_queue: bytes | None


class Shard(ABC):
    """Whatever reaches for another shard waits briefly for that, and then raises OSError."""

    number: int
    count: int

    @abstractmethod
    def holders(self, number: int) -> list[str]:
        """The names of the nodes that are to have a shard."""

    @abstractmethod
    async def reach(self, number: int, peer: Peer, protocol: asyncio.Protocol) -> asyncio.Transport:
        """A connection to the door `PART`, for this client."""

    @abstractmethod
    async def reach_vhost(self, end: LinkEnd, protocol: asyncio.Protocol) -> asyncio.Transport: ...

    @abstractmethod
    async def queue_type(self, vhost: str, queue: str) -> str | None:
        """None if there is no such queue."""

    @abstractmethod
    def director(self) -> "Director | None":
        """None on all but shard 0."""


class Director(ABC):
    """Shard 0's say over the others. A refusal is a ChannelError."""

    @abstractmethod
    def absent(self) -> list[int]:
        """The shards that are out of touch."""

    @abstractmethod
    def alarms(self) -> set[str]:
        """Those of the others."""

    @abstractmethod
    async def await_others(self) -> None:
        """Until each has the directory as it is now, or takes no more logins."""

    @abstractmethod
    def steady(self, vhost: str | None = None) -> AbstractAsyncContextManager[None]:
        """For a block during which this virtual host does not move, or by default none does."""

    @abstractmethod
    def place(self, vhosts: Iterable[str], shard: int | None = None) -> None:
        """Send new virtual hosts on their way, by default each to the shard with the fewest."""

    @abstractmethod
    def move(self, vhost: str, shard: int) -> None:
        """Begin a move. Naming its owner calls off one that is under way."""

    @abstractmethod
    def delete(self, vhost: str) -> None:
        """Begin to delete one that another shard owns."""

    @abstractmethod
    def failure(self, vhost: str) -> str | None:
        """Why its last move was called off."""
