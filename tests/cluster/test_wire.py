"""Sending large records without copying them."""

import asyncio
import socket

import pytest

from leveret.broker.cluster import wire
from leveret.storage.sizes import MIB


@pytest.fixture
async def peers():
    streams = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    leader, follower = (wire.PeerConnection(*each) for each in streams)
    await asyncio.gather(
        leader.authenticate(b"key", as_leader=True), follower.authenticate(b"key", as_leader=False)
    )
    yield leader, follower, streams[0][1].transport
    leader.close()
    follower.close()


@pytest.mark.parametrize("size", [0, 1, 300, 70_000])
async def test_records_in_chunks_arrive_as_one(peers, size):
    leader, follower, _ = peers
    body = bytes(size)
    encoded = wire.encode_records(2**40, [b"before", body, b"after"])
    assert any(chunk is body for chunk in encoded)
    leader.send_encoded(encoded)
    assert await follower.receive() == wire.Records(2**40, b"before" + body + b"after")


async def test_a_large_record_goes_to_the_transport_in_parts_and_is_not_overtaken(peers):
    leader, follower, transport = peers
    body = bytes(range(251)) * (30 * MIB // 251)
    leader.send_encoded(wire.encode_records(0, [body]))
    leader.send(wire.Ping(1))
    for _ in range(100):
        await asyncio.sleep(0)
    assert 0 < transport.get_write_buffer_size() < 5 * MIB
    assert leader.unsent_bytes() > 20 * MIB
    assert await follower.receive() == wire.Records(0, body)
    assert await follower.receive() == wire.Ping(1)
    await leader.drain()
    assert leader.unsent_bytes() == 0
