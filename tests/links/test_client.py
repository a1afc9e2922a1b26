"""Frames that no sound broker sends, false counts, and dials that are cut short."""

import asyncio
import struct
from unittest.mock import Mock, patch

import pytest
import uvloop
from pamqp.commands import Channel

from leveret.broker.links.client import AmqpClient, LinkError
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


async def count(*answers, round_trip_s=0.001):
    """Each answer is how long the other broker thinks, and the message count that it gives."""
    loop = asyncio.get_running_loop()
    replies = [(0, wire.method_frame(1, "channel.open-ok"))] + [
        (thought_s, wire.method_frame(1, "queue.declare-ok", queue="q", message_count=messages))
        for thought_s, messages in answers
    ]

    def reply(_):
        thought_s, frame = replies.pop(0)
        clock.return_value += round_trip_s + thought_s
        loop.call_soon(client.data_received, frame)

    client = AmqpClient(parse_uris("amqp://", "/")[0], max_message_bytes=100)
    client.connection_made(Mock(writelines=reply, is_closing=lambda: False))
    with patch.object(loop, "time", return_value=loop.time()) as clock:
        await client.call(Channel.Open)
        return (await client.status("q")).message_count


@pytest.mark.parametrize("round_trip_s", [0.001, 0.4])
async def test_zeros_that_come_late_are_not_believed(round_trip_s):
    assert await count((0.25, 0), (0.25, 0), (1, 7), round_trip_s=round_trip_s) == 7
    assert await count((0.01, 0), round_trip_s=round_trip_s) == 0


async def test_a_queue_that_never_counts_in_time_is_not_taken_for_empty():
    with pytest.raises(LinkError, match="too busy to count"):
        await count(*[(0.25, 0)] * 100)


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
