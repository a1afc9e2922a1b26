"""Large request bodies take turns when memory is short."""

import json
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection

from support.amqp_client import TIMEOUT, eventually
from support.management import Management

PUBLISH = "exchanges/%2F/amq.default/publish"
LARGE = json.dumps({"routing_key": "q", "payload": "x" * 5_000_000}).encode()


def test_a_large_body_waits_for_another_and_a_small_one_does_not(make_daemon):
    daemon = make_daemon("--memory-limit=32MiB", "--body-timeout=1500", management=True).start()
    api = Management(daemon.management_port)
    api.put("queues/%2F/q")

    def begin():
        connection = HTTPConnection(api.host, api.port, timeout=TIMEOUT)
        connection.putrequest("POST", f"/api/{PUBLISH}")
        connection.putheader("Authorization", f"Basic {b64encode(b'guest:guest').decode()}")
        connection.putheader("Content-Length", len(LARGE))
        connection.endheaders(LARGE[:10])
        assert api.post(PUBLISH, {"routing_key": "q", "payload": "small"}) == {"routed": True}
        return closing(connection)

    with begin() as stalled:
        assert api.post(PUBLISH, LARGE) == {"routed": True}
        stalled.sock.setblocking(False)  # Its answer must have come first.
        assert b" 408 " in stalled.sock.recv(100)


def test_a_get_ends_early_when_memory_is_short_and_gives_its_share_back(make_daemon):
    daemon = make_daemon("--memory-limit=32MiB", management=True).start()
    api, channel = Management(daemon.management_port), daemon.connect().channel(confirm=True)
    queue = channel.queue()
    channel.put(queue, *[bytes(1_000_000)] * 10)
    wanted = {"count": 10, "ackmode": "ack_requeue_false", "truncate": 1}
    assert [len(api.post(f"queues/%2F/{queue}/get", wanted)) for _ in range(2)] == [6, 4]
    eventually(lambda: api.get("nodes")[0]["mem_used"] < 1_000_000, "the memory to come back")
