"""Frames that no sound broker sends, and dials that are cut short."""

import asyncio
import struct
from unittest.mock import Mock

import uvloop

from leveret.broker.links.client import AmqpClient
from leveret.broker.links.dialing import Dialer
from leveret.broker.links.uris import parse_uris
from leveret.broker.server.settings import Settings
from leveret.broker.serving import serve
from support import amqp_wire as wire


async def test_messages_that_never_end_are_not_piled_up():
    client = AmqpClient(parse_uris("amqp://", "/")[0], max_message_bytes=100)
    client.connection_made(transport := Mock())
    header = wire.frame(wire.HEADER, 1, struct.pack(">HHQH", 60, 0, 100, 0))
    client.data_received((header + wire.frame(wire.BODY, 1, bytes(99))) * 2)
    assert "does not speak AMQP" in str(client.failure.result())
    transport.abort.assert_called_once()


def test_a_dial_that_is_cancelled_at_any_step_leaves_no_connection_behind():
    async def dial(dialer):
        async with dialer.connect(parse_uris("amqp://", "/")):
            pass

    async def run():
        async with serve(Settings(port=0, data_dir=None, management=False)) as server:
            hub = server.runtime.hub
            for steps in range(30):
                task = asyncio.create_task(dial(Dialer(server.runtime, "link", "guest")))
                for _ in range(steps):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
            for _ in range(100):
                await asyncio.sleep(0)
            left = list(hub.connections)
            hub.connections.clear()  # Or the broker would wait for them for ever.
            assert left == []

    uvloop.run(run())
