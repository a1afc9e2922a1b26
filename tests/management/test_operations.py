"""The routes that RabbitMQ lacks: browse, move, replay, jobs, explain and unroutable."""

import json
from base64 import b64encode
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import pytest

from support.amqp_client import eventually

QUEUE = "queues/%2F/a"


def request(embedded, user, method, path, body=None):
    login = b64encode(f"{user}:{user}".encode()).decode()
    headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", embedded.management_port)) as connection:
        connection.request(method, f"/api/{path}", body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


@pytest.fixture
def guest(embedded):
    guest = partial(request, embedded, "guest")
    for name in "ab":
        assert guest("PUT", f"queues/%2F/{name}")[0] == 201
    return guest


def publish(guest, key, payload="body", exchange="amq.default", **properties):
    message = {"routing_key": key, "payload": payload, "payload_encoding": "string"}
    message["properties"] = {"delivery_mode": 2, **properties}
    assert guest("POST", f"exchanges/%2F/{exchange}/publish", message)[0] == 200


def add_user(embedded, guest, name, vhost="%2F", **rights):
    guest("PUT", f"vhosts/{vhost}")
    guest("PUT", f"users/{name}", {"password": name, "tags": "management"})
    everything = dict.fromkeys(("configure", "write", "read"), ".*")
    guest("PUT", f"permissions/{vhost}/{name}", everything | rights)
    return partial(request, embedded, name)


def finish(guest, job):
    eventually(lambda: guest("GET", f"jobs/{job['id']}")[1]["state"] != "running", "the job")
    return guest("GET", f"jobs/{job['id']}")[1]


def test_browsing_leaves_no_trace(guest):
    for number in range(3):
        publish(guest, "a", f"前端{number}")
    _, page = guest("GET", f"{QUEUE}/messages?offset=1&limit=1&truncate=4")
    [message] = page.pop("messages")
    assert page == {"total": 3, "offset": 1}
    assert (message["position"], message["payload"], message["truncated"]) == (1, "前", True)
    assert guest("GET", f"{QUEUE}/messages?offset=3")[1]["messages"] == []

    order = {"count": 5, "ackmode": "ack_requeue_false", "encoding": "auto"}
    taken = [(m["payload"], m["redelivered"]) for m in guest("POST", f"{QUEUE}/get", order)[1]]
    assert taken == [(f"前端{number}", False) for number in range(3)]


def test_a_page_of_large_messages_ends_early(guest):
    for _ in range(4):
        publish(guest, "a", "x" * 3_000_000)
    assert len(guest("GET", f"{QUEUE}/messages?truncate=9999999")[1]["messages"]) == 3


def test_bad_input_is_refused_and_moves_nothing(guest):
    publish(guest, "a")
    for status, method, path, body in [
        (400, "GET", f"{QUEUE}/messages?offset=-1", None),
        (400, "GET", f"{QUEUE}/messages?limit=1001", None),
        (400, "POST", f"{QUEUE}/move", None),
        (400, "POST", f"{QUEUE}/move", {"destination": "a"}),
        (400, "POST", f"{QUEUE}/move", {"destination": "b", "count": 0}),
        (400, "POST", f"{QUEUE}/move", {"destination": "b", "cuont": 1}),
        (404, "POST", f"{QUEUE}/move", {"destination": "missing"}),
        (404, "POST", "queues/%2F/missing/replay", None),
        (404, "DELETE", "jobs/missing", None),
        (404, "POST", "exchanges/%2F/missing/explain", None),
        (400, "POST", "exchanges/%2F/amq.topic/explain", {"routing_key": "k" * 256}),
        (400, "POST", "exchanges/%2F/amq.topic/explain", {"headers": {"CC": "not a list"}}),
    ]:
        answer = guest(method, path, body)
        fields = {"error", "reason", "detail"} if status == 404 else {"error", "reason"}
        assert (answer[0], set(answer[1])) == (status, fields), (path, body)
    assert (guest("GET", "jobs")[1], guest("GET", f"{QUEUE}/messages")[1]["total"]) == ([], 1)


def test_a_stream_can_be_moved_into_but_not_out_of(guest):
    guest("PUT", "queues/%2F/s", {"arguments": {"x-queue-type": "stream"}})
    publish(guest, "a")
    assert finish(guest, guest("POST", f"{QUEUE}/move", {"destination": "s"})[1])["moved"] == 1
    assert guest("POST", "queues/%2F/s/move", {"destination": "a"})[0] == 400
    assert guest("GET", "queues/%2F/s/messages")[1]["total"] == 1


def test_messages_are_reached_only_with_permission(embedded, guest):
    blind = add_user(embedded, guest, "blind", read="^$")
    assert blind("GET", f"{QUEUE}/messages")[0] == 401
    assert blind("POST", f"{QUEUE}/move", {"destination": "b"})[0] == 401
    assert add_user(embedded, guest, "mute", write="^$")("POST", f"{QUEUE}/replay")[0] == 401


def test_jobs_and_unroutable_publishes_stay_within_their_virtual_host(embedded, guest):
    colleague = add_user(embedded, guest, "colleague")
    stranger = add_user(embedded, guest, "stranger", "other")
    publish(guest, "first")
    publish(guest, "second")
    status, job = guest("POST", f"{QUEUE}/replay")
    assert status == 202
    assert [each["routing_key"] for each in colleague("GET", "unroutable")[1]] == [
        "second",
        "first",
    ]
    assert colleague("GET", f"jobs/{job['id']}")[0] == 200
    assert colleague("DELETE", f"jobs/{job['id']}")[0] == 401
    assert stranger("GET", "jobs") == stranger("GET", "unroutable") == (200, [])
    assert stranger("GET", f"jobs/{job['id']}")[0] == 404


def test_a_user_runs_a_bounded_number_of_jobs(embedded, guest):
    publish(guest, "a")
    embedded.block_publishers()  # No move ends under an alarm.
    answers = [guest("POST", f"{QUEUE}/move", {"destination": "b"}) for _ in range(17)]
    assert [status for status, _ in answers] == [202] * 16 + [429]
    assert guest("DELETE", f"jobs/{answers[0][1]['id']}")[0] == 204
    assert finish(guest, answers[0][1])["state"] == "cancelled"
    assert guest("POST", f"{QUEUE}/replay")[0] == 202


def test_a_delayed_message_is_explained_as_it_will_be_released(guest):
    declaration = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}
    assert guest("PUT", "exchanges/%2F/later", declaration)[0] == 201
    guest("POST", "bindings/%2F/e/later/q/a", {"routing_key": "k"})
    question = {"routing_key": "k", "headers": {"x-delay": 5000}}
    assert guest("POST", "exchanges/%2F/later/explain", question)[1]["queues"] == ["a"]
