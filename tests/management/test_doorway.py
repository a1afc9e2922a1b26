"""Accepting HTTP clients while the listener is being shut down."""

import asyncio
import socket

import pytest
import uvloop

from leveret.broker.management.doorway import Doorway
from leveret.broker.management.tasks import Tasks


class Witness(asyncio.Protocol):
    is_connected = False

    def connection_made(self, transport):
        self.is_connected = True

    def connection_lost(self, exc):
        self.is_connected = False


async def shut_down_after(turns):
    tasks, witness = Tasks(), Witness()
    doorway = Doorway(10, tasks.spawn)

    async def protocol():
        return lambda: witness

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        tasks.spawn(doorway.accept(listener, protocol, None, ()))
        for _ in range(turns):
            await asyncio.sleep(0)
        await tasks.cancel()
        doorway.close()
        async with asyncio.timeout(5):
            while witness.is_connected:  # noqa: ASYNC110
                await asyncio.sleep(0)


@pytest.mark.parametrize("turns", range(10))
def test_a_protocol_that_was_given_a_connection_hears_of_its_end(turns):
    """Or else it would answer a request on a transport that is gone, and log a traceback."""
    uvloop.run(shut_down_after(turns))
