"""Sending large records without copying them, and reading a follower's figures."""

import asyncio
import socket

import msgspec
import pytest

from leveret.broker.cluster import wire
from leveret.broker.hub.limits import Limits
from leveret.broker.management.monitoring.node import follower_stats
from leveret.storage.sizes import MIB
from support.rig import Rig


@pytest.fixture
async def peers():
    connect = asyncio.get_running_loop().create_connection
    leader, follower = [
        (await connect(wire.PeerConnection, sock=e))[1] for e in socket.socketpair()
    ]
    await asyncio.gather(
        leader.authenticate(b"key", as_leader=True), follower.authenticate(b"key", as_leader=False)
    )
    yield leader, follower, leader.stream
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


def test_figures_that_cannot_be_right_are_passed_over():
    stats = follower_stats(Rig().node.store, Limits(), 0)
    assert wire.decode_stats(wire.encode_stats(stats)) == stats

    def changed(**fields):
        return msgspec.msgpack.encode(msgspec.structs.asdict(stats) | fields)

    assert wire.decode_stats(changed(of_a_later_release=1)) == stats
    for data in (
        wire.encode_stats(None),
        wire.encode_stats(stats)[:-1],
        changed(disk_free=-1),
        changed(disk_free=2**63),
        changed(mem_alarm="no"),
        changed(version="1" * 65),
        changed(version="four").replace(b"four", b"\xff" * 4),
        changed(padding=bytes(5000)),
    ):
        assert wire.decode_stats(data) is None
