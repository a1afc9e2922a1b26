"""A history is mirrored like any message."""

import pytest

from support.amqp_client import eventually

pytestmark = pytest.mark.cluster


def test_a_purge_is_undone_after_a_failover(cluster):
    first, bodies = cluster.leader(), [str(number) for number in range(300)]
    channel = first.connect().channel(confirm=True)
    channel.queue({"x-history-age": "1h"}, name="q", durable=True)
    for body in bodies:
        channel.publish("", "q", body, message_id=body, delivery_mode=2)
    channel.ack([channel.fetch("q") for _ in range(100)][-1], multiple=True)
    channel.call("queue.purge", queue="q")
    first.kill()

    second = cluster.leader()
    found = second.api.get("history/%2F?message_id=7")
    assert [each["event"] for each in found["events"]] == ["enqueued", "delivered", "acked"]
    assert [gap["reason"] for gap in found["gaps"]] == [
        "the broker crashed, failed over or was restored"
    ]
    job = second.api.post("queues/%2F/q/rewind", {"since": "1h"})
    eventually(lambda: second.api.get(f"jobs/{job['id']}")["state"] == "done", "the rewind")
    assert second.connect().channel().drain("q") == bodies
