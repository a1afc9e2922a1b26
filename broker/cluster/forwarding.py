"""The way to the leader for a node's clients: a door of this process, or another's cluster port.

Each forwarded client has a connection of its own there, so the kernel carries back-pressure both
ways. A client's bytes go only to a node that has said that it leads, and only once. So a client
that comes during an election waits, and one whose leader is lost finds its connection closed.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial

from leveret.broker.auth.login import Peer
from leveret.broker.cluster import wire
from leveret.broker.cluster.registry import Leader
from leveret.broker.cluster.splice import LeaderLeg, Leg, Legs
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.server.doors import Door, adopt
from leveret.broker.server.tasks import first_of

log = logging.getLogger("leveret.cluster")

Dial = Callable[[str, int], Awaitable[PeerConnection]]

_RETRY_S = 0.2
_LOADING_S = 1.0
_DIALS_AT_ONCE = 4
"""The cluster port has room for few that have yet to prove the secret."""


class Forwarder:
    def __init__(self, dial: Dial, legs: Legs, patience_s: float) -> None:
        self.legs = legs
        self.leader: Leader | None = None
        self.doors: dict[str, Door] | None = None
        """This process's own, while it leads."""
        self._dial = dial
        self._patience_s = patience_s
        self._dials = asyncio.Semaphore(_DIALS_AT_ONCE)
        self._changed = asyncio.Event()
        self._forwarded: set[Leg] = set()
        self._lost_s = math.inf  # Since when no leader has been reached.

    def follow(self, leader: Leader | None, doors: dict[str, Door] | None = None) -> None:
        """The clients of any other leader are cut off, as it may be frozen or deposed."""
        if leader != self.leader or doors is not self.doors:
            self.leader, self.doors = leader, doors
            if leader is not None or doors is not None:
                self._lost_s = math.inf
            for leg in list(self._forwarded):
                leg.stream.abort()
            self._changed.set()
            self._changed = asyncio.Event()

    async def forward(self, client: Leg, door: str, peer: Peer, patience_s: float = 0) -> bool:
        """Says whether a leader has taken the client.

        Unless it is given a patience of its own, it waits only while an election may be under way.
        Clients of a node that is cut off can then go on to the next of their addresses.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s or self._patience_s):
                while client.early or not client.has_ended:
                    if await self._try(client, door, peer):
                        return True
                    if self._has_waited() and not patience_s:
                        break
                    await self._await_change(_RETRY_S)
        return False

    async def admit(self, caller: PeerConnection, forward: wire.Forward) -> None:
        """Take a client of another node. Raises PeerError or OSError."""
        if self.doors is None:  # This one may have been elected, and still be loading.
            await self._await_change(_LOADING_S)
        if self.doors is None:
            caller.close()
        elif forward.door not in self.doors:
            raise PeerError(f"it has a listener for {forward.door!r}, and this node has none")
        else:
            stream = caller.release()
            caller.send(wire.Taken())
            await self.doors[forward.door](stream, forward.peer(), b"")

    async def _try(self, client: Leg, door: str, peer: Peer) -> bool:
        if self.doors is not None:
            await self.doors[door](client.release(), peer, client.early)
            return True
        if self.leader is None:
            return False
        joining = self._join(client, self.leader, wire.Forward.of(door, peer))
        return await first_of(None, joining, _give_up_at(self._changed))

    async def _join(self, client: Leg, leader: Leader, forward: wire.Forward) -> bool:
        with ExitStack() as on_failure:
            try:
                async with self._dials:
                    taker = await self._dial(leader.host, leader.port)
                on_failure.callback(taker.close)
                taker.send(forward)
                if not isinstance(await taker.receive(), wire.Taken) or leader != self.leader:
                    return False
                stream = taker.release()
            except (PeerError, OSError) as error:
                log.debug("cannot forward %s to %s: %s", forward.name, leader.name, error)
                return False
            on_failure.pop_all()
        adopt(stream, upstream := LeaderLeg(self.legs))
        upstream.on_news = partial(self._forwarded.discard, upstream)
        self._forwarded.add(upstream)
        self._lost_s = math.inf
        client.join(upstream)
        return True

    def _has_waited(self) -> bool:
        now_s = asyncio.get_running_loop().time()
        self._lost_s = min(self._lost_s, now_s)
        return now_s - self._lost_s > self._patience_s

    async def _await_change(self, most_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), most_s)


async def _give_up_at(change: asyncio.Event) -> bool:
    await change.wait()
    return False
