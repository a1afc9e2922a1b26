"""STOMP's receipts and durable subscriptions across a failover."""

import pytest

from support.stomp import SocketClient, connect_frame, frame

pytestmark = pytest.mark.cluster

SUBSCRIPTION = {"destination": "/topic/t", "id": "d", "durable": "true", "auto_delete": "false"}
SEND = {"destination": "/topic/t", "persistent": "true"}


def dial(node):
    return SocketClient(("127.0.0.1", node.port_of("STOMP")))


def test_what_had_a_receipt_holds_on_the_next_leader(make_cluster):
    cluster = make_cluster("--stomp-port", "0").start()
    with dial(leader := cluster.leader()) as client:
        client.ask(connect_frame())
        client.ask(frame("SUBSCRIBE", ack="client", receipt=1, **SUBSCRIPTION))
        done = client.ask(frame("SEND", b"done", **SEND))
        client.ask(frame("ACK", id=done.headers["ack"], receipt=2))
        client.ask(frame("UNSUBSCRIBE", id="d", receipt=3))
        assert client.ask(frame("SEND", b"kept", receipt=4, **SEND)).command == "RECEIPT"
        leader.kill()
    with dial(cluster.leader()) as client:
        client.ask(connect_frame())
        assert client.ask(frame("SUBSCRIBE", **SUBSCRIPTION)).body == b"kept"
