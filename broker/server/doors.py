"""The ways into a broker for clients that something else has accepted, such as another node."""

import asyncio
from collections.abc import Awaitable, Callable

from leveret.broker.auth.login import Peer

Door = Callable[[asyncio.Transport, Peer, bytes], Awaitable[None]]
"""Takes over a client's stream, with what has already been read from it. Reading is paused."""

CONTROL = "control"
"""The door of the control socket. Each of the others has its listener's name."""
OWNER = Peer("the control socket", is_loopback=True)


def adopt(stream: asyncio.Transport, protocol: asyncio.BaseProtocol) -> bool:
    """Give a stream whose reading is paused to another protocol, unless it has ended."""
    if stream.is_closing():
        return False
    stream.set_protocol(protocol)
    stream.resume_reading()
    protocol.connection_made(stream)
    return True
