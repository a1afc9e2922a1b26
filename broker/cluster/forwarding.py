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

from leveret.broker.cluster import wire
from leveret.broker.cluster.registry import Leader
from leveret.broker.cluster.splice import LeaderLeg, Leg, Legs
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.server.doors import Door, adopt
from leveret.broker.server.tasks import first_of, within

log = logging.getLogger("leveret.cluster")

Dial = Callable[[str, int], Awaitable[PeerConnection]]
Service = Callable[[PeerConnection, bytes], Awaitable[None]]
"""Answers a `Call` with this body. It refuses by returning without a word."""

_RETRY_S = 0.2
_LOADING_S = 1.0
_FEW_STREAMS = 64
_DIALS_AT_ONCE = 4
"""The cluster port has room for few that have yet to prove the secret."""


class Forwarder:
    def __init__(self, dial: Dial, legs: Legs, patience_s: float) -> None:
        self.legs = legs
        self.patience_s = patience_s
        self.leader: Leader | None = None
        self.doors: dict[str, Door] | None = None
        """This process's own, while it leads."""
        self.services: dict[str, Service] = {}
        self._dial = dial
        self._dials = asyncio.Semaphore(_DIALS_AT_ONCE)
        self._changed = asyncio.Event()
        self._streams: list[asyncio.Transport] = []  # To the leader. Some may have closed.
        self._most_streams = _FEW_STREAMS
        self._lost_s = math.inf  # Since when no leader has been reached.

    def follow(self, leader: Leader | None, doors: dict[str, Door] | None = None) -> None:
        """The clients of any other leader are cut off, as it may be frozen or deposed."""
        if leader != self.leader or doors is not self.doors:
            self.leader, self.doors = leader, doors
            if leader is not None or doors is not None:
                self._lost_s = math.inf
            while self._streams:
                self._streams.pop().abort()
            self._changed.set()
            self._changed = asyncio.Event()

    async def forward(
        self,
        client: Leg,
        request: wire.Forward | wire.Call,
        patience_s: float = 0,
        shortcut: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Says whether a leader has taken the client, perhaps by the caller's `shortcut`."""

        async def attempt() -> bool:
            if self.doors is not None and isinstance(request, wire.Forward):
                await self.doors[request.door](client.release(), request.peer(), client.early)
                return True
            if (client.has_ended and not client.early) or shortcut():
                client.close()
                return True
            return await self._connect(request, partial(_join, client, LeaderLeg(self.legs)))

        return await self._persist(attempt, patience_s)

    async def call(
        self, request: wire.Forward | wire.Call, patience_s: float = 0
    ) -> PeerConnection:
        """A connection on which the leader has taken the request. Raises ConnectionError."""
        taken: list[PeerConnection] = []
        if not await self._persist(partial(self._connect, request, taken.append), patience_s):
            for each in taken:
                each.close()
            raise ConnectionRefusedError("it has no leader that answers")
        return taken[0]

    async def admit(self, caller: PeerConnection, request: wire.Forward | wire.Call) -> None:
        """Take another node's request, if this one leads. Raises PeerError or OSError."""
        if self.doors is None:  # It may have been elected, and still be loading.
            await self._await_change(_LOADING_S)
        if self.doors is None:
            return
        if isinstance(request, wire.Call):
            if request.service in self.services:
                await self.services[request.service](caller, request.body)
        elif request.door in self.doors:
            await self.doors[request.door](take(caller), request.peer(), b"")
        else:
            raise PeerError(f"it has a listener for {request.door!r}, and this node has none")

    async def _persist(self, attempt: Callable[[], Awaitable[bool]], patience_s: float) -> bool:
        """Unless it is given a patience of its own, only while an election may be under way.

        The clients of a node that is cut off can then go on to the next of their addresses.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s or self.patience_s):
                while not await attempt():
                    if not patience_s and self._has_waited():
                        return False
                    await self._await_change(_RETRY_S)
                self._lost_s = math.inf
                return True
        return False

    async def _connect(self, request: object, use: Callable[[PeerConnection], None]) -> bool:
        if self.leader is None:
            return False
        asking = self._ask(self.leader, request, use)
        return await first_of(None, asking, _give_up_at(self._changed))

    async def _ask(
        self, leader: Leader, request: object, use: Callable[[PeerConnection], None]
    ) -> bool:
        with ExitStack() as on_failure:
            try:
                async with self._dials:
                    taker = await self._dial(leader.host, leader.port)
                on_failure.callback(taker.close)
                taker.send(request)
                if not isinstance(await taker.receive(), wire.Taken) or leader != self.leader:
                    return False
                use(taker)
            except (PeerError, OSError) as error:
                log.debug("cannot reach the leader, %s: %s", leader.name, error)
                return False
            on_failure.pop_all()
        if len(self._streams) >= self._most_streams:
            self._streams = [each for each in self._streams if not each.is_closing()]
            self._most_streams = _FEW_STREAMS + 2 * len(self._streams)
        self._streams.append(taker.stream)
        return True

    def _has_waited(self) -> bool:
        now_s = asyncio.get_running_loop().time()
        self._lost_s = min(self._lost_s, now_s)
        return now_s - self._lost_s > self.patience_s

    async def _await_change(self, most_s: float) -> None:
        await within(most_s, self._changed.wait())


def take(caller: PeerConnection) -> asyncio.Transport:
    """Accept a request after which only a client's own bytes follow. Raises PeerError."""
    stream = caller.release()
    caller.send(wire.Taken())
    return stream


def _join(client: Leg, upstream: Leg, taker: PeerConnection) -> None:
    adopt(taker.release(), upstream)
    client.join(upstream)


async def _give_up_at(change: asyncio.Event) -> bool:
    await change.wait()
    return False
