"""What the routes do, checked against AMQP clients."""

import base64
from urllib.parse import quote

import pytest

from support.amqp_client import ConnectionClosedError, eventually
from support.management import Management
from support.pressure import open_publisher, publish_until_blocked

PUBLISH = "exchanges/%2F/amq.default/publish"
AWKWARD = "订单 {a}/b?c#d%20~"


def get(api, ackmode, count=9, queue="q", **more):
    return api.post(f"queues/%2F/{queue}/get", {"count": count, "ackmode": ackmode, **more})


def test_counts_follow_the_messages(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    queue = channel.queue(name="q")
    channel.put(queue, *"abcde")
    channel.publish("amq.direct", "nowhere")
    channel.fetch(queue, no_ack=True)
    channel.reject(channel.fetch(queue), requeue=True)
    channel.qos(2)
    channel.consume(queue)
    first, _ = channel.deliveries(2)
    channel.ack(first)
    channel.delivery()

    shown = api.get("queues/%2F/q")
    depths = "messages", "messages_ready", "messages_unacknowledged", "message_bytes", "consumers"
    assert [shown[name] for name in depths] == [3, 1, 2, 3, 1]
    expected = {"get": 1, "get_no_ack": 1, "deliver": 3, "deliver_get": 5, "redeliver": 1, "ack": 1}
    assert (expected | {"publish": 5}).items() <= shown["message_stats"].items()
    expected |= {"publish": 6, "confirm": 6, "drop_unroutable": 1}
    for whole in (api.get("overview"), api.get("channels")[0], api.get("vhosts/%2F")):
        assert expected.items() <= whole["message_stats"].items()
    routed = api.get("exchanges/%2F/amq.direct")["message_stats"]
    assert (routed["publish_in"], routed["publish_out"]) == (1, 0)

    channel.close()
    assert api.get("overview")["queue_totals"]["messages_ready"] == 3
    assert api.get("queues/%2F/q")["messages_unacknowledged"] == 0


def test_delayed_messages_are_counted_apart(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    channel.exchange("x-delayed-message", {"x-delayed-type": "fanout"}, name="later")
    channel.bind(channel.queue({"x-retry-delay": 60_000}, name="q"), "later")
    channel.publish("later", "", headers={"x-delay": 60_000})
    channel.put("q", "a")
    channel.reject(channel.fetch("q"), requeue=True)
    channel.sync()
    assert api.get("exchanges/%2F/later")["messages_delayed"] == 1
    shown = api.get("queues/%2F/q?columns=messages,messages_retrying")
    assert shown == {"messages": 0, "messages_retrying": 1}


def test_a_rate_rises_and_falls_back_to_zero(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="q"), *"abc")

    def rates():
        shown = api.get("queues/%2F/q")
        return shown["message_stats"]["publish_details"]["rate"], shown["messages_details"]["rate"]

    eventually(lambda: min(rates()) > 0, "a rate")
    eventually(lambda: rates() == (0, 0), "quiet")


def test_publish_and_get_keep_content(daemon, api):
    api.put("queues/%2F/q")
    properties = {"delivery_mode": 2, "timestamp": 5, "headers": {"a": [1, {"b": "二"}]}}
    binary = {"payload": base64.b64encode(b"\xff\0").decode(), "payload_encoding": "base64"}
    assert api.post(PUBLISH, {"routing_key": "q", "properties": properties, **binary})["routed"]
    assert not api.post(PUBLISH, {"routing_key": "nowhere", "payload": ""})["routed"]
    daemon.kill()
    daemon.start()
    (message,) = get(api, "ack_requeue_false")
    assert (binary | {"properties": properties}).items() <= message.items()
    daemon.kill()
    daemon.start()
    assert get(api, "ack_requeue_false") == []


def test_each_ackmode(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    dead = channel.queue(name="dead")
    channel.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}, name="q")
    channel.put("q", "一二", "b", "c")
    assert [m["payload"] for m in get(api, "ack_requeue_true", truncate=4)] == ["一", "b", "c"]
    assert [m["message_count"] for m in get(api, "reject_requeue_true", 2)] == [2, 1]
    assert get(api, "ack_requeue_false", 1)[0]["redelivered"]
    get(api, "reject_requeue_false", 1)
    assert (channel.drain("q"), channel.drain(dead)) == (["c"], ["b"])


def test_a_get_reads_back_a_backlog_from_disk(make_daemon):
    daemon = make_daemon("--memory-limit", "4MiB", management=True).start()
    channel, api = daemon.connect().channel(), Management(daemon.management_port)
    bodies = [f"{number:0500}" for number in range(6000)]
    channel.put(channel.queue(name="q", durable=True), *bodies, delivery_mode=2)
    channel.sync()
    daemon.restart()
    assert [m["payload"] for m in get(api, "ack_requeue_false", 10_000)] == bodies
    assert api.get("queues/%2F/q")["messages"] == 0


def test_any_name_works_in_a_path(api):
    name = quote(AWKWARD, safe="")
    api.put(f"vhosts/{name}")
    api.put(f"queues/{name}/{name}")
    api.put(f"exchanges/{name}/{name}", {"type": "headers"})
    bindings = f"bindings/{name}/e/{name}/q/{name}"
    for binding in ({}, {"routing_key": AWKWARD}, {"routing_key": AWKWARD, "arguments": {"a": 1}}):
        key = api.request("POST", bindings, binding).headers["Location"].rpartition("/")[2]
        assert binding.items() <= api.get(f"{bindings}/{key}").items()
    for left, binding in zip((2, 1, 0), api.get(bindings), strict=True):
        api.delete(f"{bindings}/{quote(binding['properties_key'], safe='')}")
        assert len(api.get(bindings)) == left
    assert [queue["name"] for queue in api.get(f"queues/{name}/")] == [AWKWARD]


def test_filters_paging_sorting_and_columns(api):
    for name in ("b.2", "a.1", "B.3", "bx4"):
        api.put(f"queues/%2F/{name}")
    api.post(PUBLISH, {"routing_key": "b.2", "payload": ""})

    def names(query):
        return [queue["name"] for queue in api.get(f"queues?{query}")]

    assert names("name=b.") == ["B.3", "b.2"]
    assert names("name=^b.[24]$&use_regex=true") == ["b.2", "bx4"]
    assert names("sort=message_stats.publish&sort_reverse=true")[0] == "b.2"
    assert api.get("queues?page=2&page_size=2&name=b&columns=name,messages_details.rate") == {
        "items": [{"name": "bx4", "messages_details": {"rate": 0}}],
        "item_count": 1,
        "filtered_count": 3,
        "total_count": 4,
        "page": 2,
        "page_size": 2,
        "page_count": 2,
    }
    api.put(f"queues/%2F/{'a' * 200}!")
    assert names("name=^(a%2B)%2B$&use_regex=true") == []  # Backtracking would never finish.


def test_closing_a_connection_tells_the_client_and_the_log(daemon, api):
    connection = daemon.connect()
    path = f"connections/{quote(api.get('connections')[0]['name'])}"
    assert api.request("DELETE", path, headers={"X-Reason": "maintenance"}).status == 204
    with pytest.raises(ConnectionClosedError, match="320 CONNECTION_FORCED - maintenance"):
        connection.channel()
    assert "CONNECTION_FORCED - maintenance" in daemon.log


def test_a_policy_reaches_a_live_queue(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="q"), *"abc")
    api.put("policies/%2F/p", {"pattern": "^q$", "definition": {"max-length": 2}})
    api.put("operator-policies/%2F/o", {"pattern": "", "definition": {"max-length": 1}})
    shown = api.get("queues/%2F/q")
    assert (shown["policy"], shown["operator_policy"]) == ("p", "o")
    assert shown["effective_policy_definition"] == {"max-length": 1}
    assert channel.drain("q") == ["c"]


def test_changes_are_on_disk_before_they_are_answered(daemon, api):
    api.put("vhosts/v")
    api.add_user("u", "management", "v")
    api.put("queues/v/q")
    api.put("vhost-limits/v/max-queues", {"value": 1})
    api.put("user-limits/u/max-channels", {"value": 3})
    api.put("topic-permissions/v/u", {"exchange": "amq.topic", "write": "^a", "read": "^b"})
    api.put("global-parameters/g", {"value": {"any": [None, 1.5]}})
    before = api.get("definitions")
    daemon.kill()
    daemon.start()
    assert api.get("definitions") == before
    assert api.request("PUT", "queues/v/second", {}).status == 400


def test_an_alarm_fails_the_health_check_and_refuses_publishes(make_daemon):
    daemon = make_daemon("--in-memory", "--memory-limit", "1MiB", management=True).start()
    api, channel = Management(daemon.management_port), open_publisher(daemon)
    assert api.get("health/checks/alarms") == {"status": "ok"}
    publish_until_blocked(channel, channel.queue(name="q"), "x" * 100_000)
    assert api.request("GET", "health/checks/alarms").status == 503
    assert api.get("overview")["alarms"] == ["memory"]
    [node] = api.get("nodes")
    assert node["mem_limit"] < node["mem_used"]
    assert node["mem_resident"] - node["mem_used"] > 20_000_000  # The interpreter is not counted.
    assert api.get("connections")[0]["state"] == "blocked"
    assert api.request("POST", PUBLISH, {"routing_key": "q", "payload": ""}).status == 503


MESSAGE = {"routing_key": "kept", "payload": ""}
DEEP = b'{"arguments":{"a":' + b"[" * 5000 + b"]" * 5000 + b"}}"
BAD_REQUESTS = [
    (400, "PUT", "queues/%2F/q", b"{"),
    (400, "PUT", "queues/%2F/q", b'{"arguments": {"\xff": 1}}'),
    (400, "PUT", "queues/%2F/q", b'{"arguments": {"a": "\\ud800"}}'),
    (400, "PUT", "queues/%2F/q", DEEP),
    (400, "PUT", "queues/%2F/q", [1]),
    (400, "PUT", "queues/%2F/q", {"durable": "perhaps"}),
    (400, "PUT", "queues/%2F/q", {"arguments": {"x-message-ttl": -1}}),
    (400, "PUT", "queues/%2F/q", {"arguments": {"huge": 2**70}}),
    (400, "PUT", "queues/%2F/" + "q" * 256, {}),
    (400, "PUT", "queues/%2F/kept", {"durable": False}),
    (413, "PUT", "queues/%2F/q", b" " * (2**20 + 1)),
    (404, "PUT", "queues/absent/q", {}),
    (404, "DELETE", "queues/%2F/absent", None),
    (400, "DELETE", "queues/%2F/kept?if-empty=true", None),
    (400, "POST", "queues/%2F/kept/get", {"count": 1, "ackmode": "eat"}),
    (400, "PUT", "exchanges/%2F/x", {"type": "round"}),
    (400, "POST", PUBLISH, MESSAGE | {"payload": "?", "payload_encoding": "base64"}),
    (400, "POST", PUBLISH, MESSAGE | {"properties": {"priority": 256}}),
    (400, "POST", PUBLISH, MESSAGE | {"properties": {"expiration": "soon"}}),
    (400, "POST", PUBLISH, MESSAGE | {"properties": {"user_id": "another"}}),
    (400, "POST", PUBLISH, MESSAGE | {"properties": {"headers": {"h": "x" * 2**17}}}),
    (400, "POST", "bindings/%2F/e/amq.topic/q/kept", {"routing_key": "k" * 256}),
    (400, "PUT", "users/u", {"tags": ""}),
    (400, "PUT", "users/guest", {"password_hash": "plain", "tags": ""}),
    (400, "PUT", "permissions/%2F/guest", {"configure": "(", "write": "", "read": ""}),
    (400, "PUT", "policies/%2F/p", {"pattern": "", "definition": {"colour": "red"}}),
    (400, "PUT", "parameters/unknown/%2F/p", {"value": 1}),
    (400, "PUT", "global-parameters/g", {"value": 2**70}),
    (400, "PUT", "vhosts/v", {"default_queue_type": "round"}),
    (400, "PUT", "vhost-limits/%2F/max-fun", {"value": 1}),
    (400, "POST", "definitions", {"vhosts": [{"name": "v"}], "queues": [{"name": "q"}]}),
    (400, "GET", "queues?page=2", None),
    (400, "GET", "queues?page=x", None),
    (400, "GET", "queues?name=(&use_regex=true", None),
    (404, "GET", "nothing", None),
    (405, "POST", "overview", {}),
]


@pytest.fixture(scope="module")
def one_message(shared_api):
    shared_api.put("queues/%2F/kept")
    shared_api.post(PUBLISH, MESSAGE)


@pytest.mark.usefixtures("one_message")
@pytest.mark.parametrize(
    ("status", "method", "path", "body"), BAD_REQUESTS, ids=lambda value: repr(value)[-40:]
)
def test_bad_input_is_refused_and_changes_nothing(shared_api, status, method, path, body):
    before = shared_api.get("definitions")
    answer = shared_api.request(method, path, body)
    assert (answer.status, answer.body.keys() - {"detail"}) == (status, {"error", "reason"})
    assert status != 404 or answer.body["detail"]
    assert shared_api.get("definitions") == before
    assert shared_api.get("queues/%2F/kept")["messages"] == 1


def test_a_404_is_in_rabbitmqs_words_and_says_what_is_missing(api):
    detail = "no queue 'absent' in vhost '/'"
    refusal = {"error": "Object Not Found", "reason": "Not Found", "detail": detail}
    assert api.request("GET", "queues/%2F/absent").body == refusal
    assert api.request("HEAD", "queues/%2F/absent").status == 404
    assert api.request("HEAD", "queues").status == 200
    assert api.get("bindings/%2F/e/amq.topic/q/absent") == []


def test_a_bad_policy_fails_validation_in_rabbitmqs_words(api):
    policy = {"pattern": "", "definition": {"max-length": "many"}}
    refusal = api.request("PUT", "policies/%2F/p", policy).body
    assert "max-length" in refusal["detail"]
    assert refusal["reason"] == f"Validation failed: {refusal['detail']}"


def test_definitions_can_be_uploaded_as_a_form(api):
    def upload(field, content, end=b"\r\n--edge--\r\n", path="definitions"):
        head = f'--edge\r\nContent-Disposition: form-data; name="{field}"; filename="d"\r\n\r\n'
        kind = {"Content-Type": "multipart/form-data; boundary=edge"}
        return api.request("POST", path, head.encode() + content + end, kind).status

    document = b'{"vhosts": [{"name": "shop"}]}'
    assert (upload("other", document), upload("file", document[:9], end=b"")) == (400, 400)
    assert upload("file", bytes(1_100_000), path="users/bulk-delete") == 413
    assert len(api.get("vhosts")) == 1
    assert upload("file", document) == 204
    assert api.get("vhosts/shop")["name"] == "shop"
