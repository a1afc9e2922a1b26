"""The management link."""

import pytest

from support.amqp10 import SocklessClient, message


def test_a_queue_is_declared_described_purged_and_deleted(client):
    body = {"arguments": {"x-queue-type": "quorum", "x-max-length": 5}}
    assert [client.request("PUT", "/queues/a%2Fb", body)[0] for _ in "ab"] == [201, 200]
    client.put("/queues/a%2Fb", message(), message())
    found = client.request("GET", "/queues/a%2Fb")[1]
    assert found.items() >= (body | {"name": "a/b", "type": "quorum", "message_count": 2}).items()
    assert client.request("DELETE", "/queues/a%2Fb/messages") == (200, {"message_count": 2})
    assert client.request("DELETE", "/queues/a%2Fb") == (200, {"message_count": 0})


def test_a_declare_is_answered_once_it_is_on_disk(broker, client):
    client.request("GET", "/queues/q")
    broker.stall_disk()
    client.send_request("PUT", "/queues/q", {})
    assert "transfer" not in client.kinds()
    broker.free_disk()
    assert client.delivery().properties.subject == "201"
    broker.crash()
    assert SocklessClient(broker).open().request("GET", "/queues/q")[0] == 200


def test_a_binding_with_arguments_is_found_and_removed_by_its_location(broker, client):
    client.request("PUT", "/exchanges/x", {"type": "headers"})
    ends = {"source": "x", "destination_queue": "q", "binding_key": "k;/"}
    client.declare("q")
    for arguments in ({"colour": "red"}, {}):
        assert client.request("POST", "/bindings", ends | {"arguments": arguments}) == (204, None)
    coloured, plain = client.request("GET", "/bindings?src=x&dstq=q&key=k%3B%2F")[1]
    assert plain["location"] == "/bindings/src=x;dstq=q;key=k%3B%2F;args="
    client.request("DELETE", plain["location"])
    handle, red = client.sender("/exchanges/x"), message(application={"colour": "red"})
    assert [client.publish(handle, each).kind for each in (red, message())] == [
        "accepted",
        "released",
    ]
    client.request("DELETE", coloured["location"])
    assert client.publish(handle, red).kind == "released"


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/queues/missing", None, 404),
        ("PUT", "/queues/q", {"durable": False}, 409),
        ("PUT", "/queues/new", {"arguments": {"x-max-length": "many"}}, 409),
        ("PUT", "/queues/new", {"durable": "yes"}, 400),
        ("PUT", "/queues/new", {"other": True}, 400),
        ("PUT", "/queues/", {}, 400),
        ("PUT", "/queues/a%0Ab", {}, 400),
        ("PUT", "/queues/" + "n" * 256, {}, 400),
        ("PUT", "/queues/amq.mine", {}, 403),
        ("PUT", "/exchanges/x", {"type": "other"}, 400),
        ("DELETE", "/exchanges/amq.topic", None, 403),
        ("DELETE", "/queues/missing/messages", None, 404),
        ("POST", "/bindings", {"source": "missing", "destination_queue": "q"}, 400),
        ("GET", "/bindings?src=x", None, 400),
        ("PATCH", "/queues/q", None, 404),
    ],
)
def test_a_bad_request_gets_its_status_and_a_reason(client, queues, method, path, body, status):
    client.declare("q")
    found, reason = client.request(method, path, body)
    assert (found, type(reason), list(queues)) == (status, str, ["q"])


def test_a_reply_waits_for_room_in_the_window(client):
    client.declare("q")
    client.window = 0
    client.send_request("GET", "/queues/q")
    assert "transfer" not in client.kinds()
    client.window = 1
    client.flow()
    assert client.delivery().body["name"] == "q"
