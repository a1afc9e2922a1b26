"""A node's control socket leads to the leader's API, by the cluster port if that is another node.

A request is sent only to a node that has said that it leads, and only once. So a client that comes
during a failover waits, and one whose leader is lost in mid-request finds its connection closed.
"""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress

from leveret.broker.cluster import wire
from leveret.broker.cluster.registry import Leader
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.server.control import Accept
from leveret.broker.server.tasks import first_of

log = logging.getLogger("leveret.cluster")

_PATIENCE_S = 30.0
_POLL_S = 0.1
_CHUNK_BYTES = 1 << 16


class ControlRouter:
    def __init__(self, dial: Callable[[str, int], Awaitable[PeerConnection]]) -> None:
        self.api: Accept | None = None
        """This node's own, while it leads."""
        self.leader: Leader | None = None
        self._dial = dial

    async def accept(self, stream: socket.socket) -> None:
        """Take a client of this node's socket."""
        with stream:
            loop = asyncio.get_running_loop()
            deadline = loop.time() + _PATIENCE_S
            while self.api is None:
                if (leader := self.leader) and await self._forward(stream, leader):
                    return
                if loop.time() > deadline:
                    log.warning("no leader has answered for a client of the control socket")
                    return
                await asyncio.sleep(_POLL_S)
            await self.api(stream.dup())

    async def serve(self, peer: PeerConnection) -> None:
        """Take a client of another node's socket."""
        if self.api is not None:
            near, far = socket.socketpair()
            with near:
                await self.api(far)
                peer.send(wire.Control())
                await _relay(near, peer)

    async def _forward(self, stream: socket.socket, leader: Leader) -> bool:
        """Says whether the leader took the client."""
        with ExitStack() as stack:
            try:
                peer = stack.enter_context(closing(await self._dial(leader.host, leader.port)))
                peer.send(wire.Control())
                if not await first_of(None, _is_taken(peer), self._await_change(leader)):
                    return False
            except (PeerError, OSError):
                return False
            await first_of(None, _relay(stream, peer), self._await_change(leader))
            return True

    async def _await_change(self, leader: Leader) -> None:
        while self.leader == leader:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)


async def _is_taken(peer: PeerConnection) -> bool:
    return isinstance(await peer.receive(), wire.Control)


async def _relay(stream: socket.socket, peer: PeerConnection) -> None:
    """The end that hears of the other's close hangs up, so that nothing unsent is dropped."""
    loop = asyncio.get_running_loop()
    stream.setblocking(False)

    async def send() -> None:
        while data := await loop.sock_recv(stream, _CHUNK_BYTES):
            peer.send(wire.Control(data))
            await peer.drain()
        peer.send(wire.Control())
        await loop.create_future()

    async def receive() -> None:
        while isinstance(message := await peer.receive(), wire.Control) and message.data:
            await loop.sock_sendall(stream, message.data)

    with suppress(PeerError, OSError):
        await first_of(None, send(), receive())
