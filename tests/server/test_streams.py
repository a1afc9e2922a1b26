"""The end of a stream between nodes or shards."""

import asyncio
import gc

import pytest

from leveret.broker.cluster.wire import PeerConnection


async def test_a_reset_reaches_the_reader_and_not_the_log(monkeypatch, caplog):
    # As when the collector finalises what the protocol holds before the protocol.
    monkeypatch.delattr(asyncio.StreamReaderProtocol, "__del__")
    peer = PeerConnection()
    peer.connection_lost(ConnectionResetError("by the peer"))
    with pytest.raises(ConnectionResetError, match="by the peer"):
        await peer.receive()
    del peer
    gc.collect()
    assert "by the peer" not in caplog.text
