"""What a change says that it will destroy, or has, and what it warns of."""

from urllib.parse import quote

import pytest

from support.amqp_client import eventually, unique
from support.backlog import delaying_exchange, mixed_queue

REPORT = {"Prefer": "return=representation"}
WAITING = {"ready": 1, "retrying": 3, "dead_letters": 4}


class Site:
    """A virtual host of its own. `{}` in a path stands for it."""

    def __init__(self, daemon, api):
        self.name, self.api = unique("v"), api
        api.put(f"vhosts/{self.name}")
        self.channel = daemon.connect(vhost=self.name).channel(confirm=True)

    def request(self, method, path, body=None, headers=()):
        return self.api.request(method, path.format(self.name), body, headers)

    def get(self, path):
        return self.api.get(path.format(self.name))

    def warnings(self, path, body=None):
        """Those for deleting `path`, or for sending it `body`."""
        answer = self.request("GET" if body is None else "POST", f"{path}/preview", body)
        assert answer.status == 200, answer.body
        return answer.body["warnings"]

    def destroy(self, path):
        """Returns the counts, on which the preview, the limit and the report must agree."""
        preview = self.get(f"{path}/preview")
        if preview["messages"]:
            refusal = self.request("DELETE", f"{path}?if-at-most={preview['messages'] - 1}")
            assert refusal.status == 412
            assert self.get(f"{path}/preview") == preview
        answer = self.request("DELETE", f"{path}?if-at-most={preview['messages']}", None, REPORT)
        assert answer.status == 200
        assert answer.body | {"warnings": preview["warnings"]} == preview
        return answer.body["counts"]

    def exchanges(self):
        names = [each["name"] for each in self.get("exchanges/{}")]
        return [name for name in names if name and not name.startswith("amq.")]


@pytest.fixture
def site(shared_daemon, shared_api):
    site = Site(shared_daemon, shared_api)
    yield site
    site.channel.connection.drop()


def test_a_purge_counts_all_but_the_unacknowledged(site):
    mixed_queue(site.channel)
    assert site.get("queues/{}/q")["messages_dlx"] == 4
    assert site.get("queues/{}/q/contents/preview")["summary"] == (
        "8 messages (1 ready, 3 waiting for a retry, 4 waiting to be dead-lettered)"
    )
    assert site.destroy("queues/{}/q/contents") == WAITING
    assert site.get("queues/{}/q/preview")["counts"] == {"unacknowledged": 2}


def test_deleting_a_queue_counts_everything(site):
    site.channel.bind(mixed_queue(site.channel), "amq.topic")
    assert site.destroy("queues/{}/q") == WAITING | {"unacknowledged": 2, "bindings": 1}
    assert site.get("queues/{}") == []


def test_a_streams_delivered_messages_count_once(site):
    channel = site.channel
    channel.put(channel.queue({"x-queue-type": "stream"}, name="s", durable=True), "a", "b")
    channel.qos(5)
    channel.consume("s", {"x-stream-offset": "first"})
    channel.deliveries(2)
    assert site.request("GET", "queues/{}/s/contents/preview").status == 400
    assert site.destroy("queues/{}/s") == {"ready": 2, "consumers": 1}


def test_deleting_a_virtual_host_counts_all_that_is_in_it(site):
    site.channel.bind(mixed_queue(site.channel), delaying_exchange(site.channel, "x", 5))
    site.channel.put(site.channel.queue(exclusive=True), "m")
    site.request("PUT", "policies/{}/p", {"pattern": "^none$", "definition": {"max-length": 1}})
    site.request("PUT", "parameters/federation-upstream/{}/u", {"value": {"uri": "amqp://"}})
    one_each = ("exchanges", "bindings", "policies", "upstreams", "permissions", "connections")
    counts = WAITING | {"ready": 2, "unacknowledged": 2, "delayed": 5, "queues": 2}
    assert site.destroy("vhosts/{}") == counts | dict.fromkeys(one_each, 1)


@pytest.mark.parametrize(
    ("path", "counts", "warned"),
    [
        ("queues/{}/q", {"exchanges": 2, "bindings": 3}, "exchanges 'near' and 'far'"),
        ("bindings/{}/e/near/q/q/~", {"exchanges": 2, "bindings": 2}, "exchanges 'near' and 'far'"),
        ("exchanges/{}/near", {"exchanges": 1, "bindings": 3}, "exchange 'far'"),
    ],
)
def test_auto_delete_exchanges_are_followed_upstream(site, path, counts, warned):
    channel = site.channel
    channel.bind(channel.queue(name="q"), channel.exchange(name="near", auto_delete=True))
    channel.link(delaying_exchange(channel, "far", 5, auto_delete=True), "near")
    channel.link(channel.exchange(name="shared", auto_delete=True), "near")
    channel.bound_queue("shared")
    [warning] = site.warnings(path)
    assert f"last binding of auto-delete {warned}," in warning
    assert site.destroy(path) == counts | {"delayed": 5}
    assert site.exchanges() == ["shared"]


@pytest.mark.parametrize("by", ["connection", "user"])
def test_sending_a_client_away_counts_the_queues_that_go_with_it(shared_daemon, site, by):
    name = unique("u")
    site.api.add_user(name, "", site.name)
    theirs = shared_daemon.connect(user=name, password=name, vhost=site.name).channel(confirm=True)
    theirs.put(theirs.queue(exclusive=True), "a", "b")
    theirs.consume(theirs.queue(auto_delete=True))
    theirs.consume(theirs.queue(name="shared", auto_delete=True))
    site.channel.consume("shared")
    theirs.consume(theirs.queue(name="lasting"))
    expected = {"ready": 2, "queues": 2, "consumers": 1}
    if by == "user":
        assert site.destroy(f"users/{name}") == expected | {"permissions": 1, "connections": 1}
    else:
        [connection] = site.get(f"connections/username/{name}")
        assert site.destroy(f"connections/{quote(connection['name'])}") == expected
    left = ["lasting", "shared"]
    eventually(lambda: [each["name"] for each in site.get("queues/{}")] == left, "queues to go")


def test_without_being_asked_a_deletion_answers_as_rabbitmq_does(site):
    site.channel.put(site.channel.queue(name="q"), "m")
    assert site.request("DELETE", "queues/{}/q?if-at-most=-1").status == 400
    for path in ("queues/{}/q/contents", "queues/{}/q", "vhosts/{}"):
        answer = site.request("DELETE", path)
        assert (answer.status, answer.body) == (204, "")


def test_taking_away_the_way_of_dead_letters_is_warned_of(site):
    channel = site.channel
    for name in ("dead", "unrelated"):
        channel.queue(name=name)
    channel.bind("dead", channel.exchange(name="inner"), "k")
    channel.bind("unrelated", "inner", "other")
    channel.link(channel.exchange("headers", name="outer"), "inner", arguments={"h": 1})
    channel.exchange(arguments={"alternate-exchange": "inner"}, name="front")
    for name, exchange, key in [
        ("by-name", "", "dead"),
        ("by-headers", "outer", "k"),
        ("by-alternate", "front", "k"),
        ("by-other-key", "inner", "other"),
    ]:
        channel.queue({"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key}, name)
    channel.queue(name="by-policy")
    policy = {"pattern": "^by-policy$", "definition": {"dead-letter-exchange": "inner"}}
    site.request("PUT", "policies/{}/p", policy)

    [warning] = site.warnings("queues/{}/dead")
    assert "from queues 'by-name', 'by-headers', 'by-alternate' and 'by-policy' come" in warning
    [warning] = site.warnings("bindings/{}/e/inner/q/unrelated/other")
    assert "from queues 'by-other-key' and 'by-policy' come" in warning
    letters, alternate = site.warnings("exchanges/{}/inner")
    assert "'by-headers', 'by-alternate', 'by-other-key' and 'by-policy' come" in letters
    assert "alternate exchange of exchange 'front'" in alternate
    assert site.warnings("queues/{}/dead/contents") == site.warnings("queues/{}/by-name") == []


@pytest.mark.parametrize(
    ("definition", "warning"),
    [
        ({"dead-letter-exchange": "absent"}, "dead-letter exchange 'absent' does not exist"),
        ({"dead-letter-exchange": "amq.topic"}, "'amq.topic' leads to no queue"),
        ({"dead-letter-exchange": "", "dead-letter-routing-key": "z"}, "no queue by the key 'z'"),
        ({"dead-letter-exchange": "", "dead-letter-routing-key": "q"}, None),
        ({"dead-letter-exchange": "amq.fanout"}, None),
        ({"alternate-exchange": "absent"}, "alternate exchange 'absent' does not exist"),
        ({"max-length": 1}, "below what is in queue 'q'"),
        ({"max-length-bytes": 1}, "below what is in queue 'q'"),
        ({"max-length": 2}, None),
        ({"max-length": 1, "overflow": "reject-publish"}, None),
    ],
    ids=str,
)
def test_a_policy_that_would_lose_messages_is_warned_of(site, definition, warning):
    for name in ("q", "outranked"):
        site.channel.put(site.channel.bind(site.channel.queue(name=name), "amq.fanout"), "a", "b")
    higher = {"pattern": "^outranked$", "definition": {"max-length": 9}, "priority": 1}
    site.request("PUT", "policies/{}/higher", higher)
    warnings = site.warnings("policies/{}/p", {"pattern": "", "definition": definition})
    assert [warning in each for each in warnings] == ([True] if warning else [])
    assert site.request("GET", "policies/{}/p").status == 404


def test_handing_a_queue_or_an_exchange_to_another_policy_is_warned_of(site):
    site.channel.put(site.channel.queue(name="q"), "a", "b")
    site.channel.queue({"x-dead-letter-exchange": "amq.fanout"}, name="own")
    definition = {"dead-letter-exchange": "amq.fanout", "federation-upstream": "absent"}
    top = {"pattern": "^(q|own|amq.topic)$", "definition": definition, "priority": 1}
    site.request("PUT", "policies/{}/top", top)
    site.request("PUT", "policies/{}/low", {"pattern": "", "definition": {"max-length": 1}})
    assert site.warnings("policies/{}/low") == []

    trimmed, unguarded, unlinked = warnings = site.warnings("policies/{}/top")
    assert "below what is in queue 'q'." in trimmed
    assert "takes the dead-letter exchange from queue 'q'." in unguarded
    assert "ends the federation of exchange 'amq.topic'." in unlinked
    narrowed = {"pattern": "^none$", "definition": {"expires": 60_000}}
    assert site.warnings("policies/{}/top", narrowed) == warnings
    outranking = narrowed | {"pattern": "^q$", "priority": 2}
    assert site.warnings("policies/{}/new", outranking) == [unguarded]
    assert site.warnings("operator-policies/{}/new", outranking) == []


def test_declarations_and_shovels_are_warned_of_too(site):
    [warning] = site.warnings("queues/{}/q", {"arguments": {"x-dead-letter-exchange": "absent"}})
    assert "'absent' does not exist" in warning
    body = {"type": "direct", "arguments": {"alternate-exchange": "absent"}}
    assert len(site.warnings("exchanges/{}/x", body)) == 1
    ends = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": f"amqp:///{site.name}"}
    [warning] = site.warnings("parameters/shovel/{}/s", {"value": ends | {"dest-queue": "b"}})
    assert "takes from virtual host '/'" in warning
    assert site.get("queues/{}") == site.exchanges() == site.get("shovels/{}") == []


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("policies/{}/p", {"pattern": "(", "definition": {"max-length": 1}}),
        ("policies/{}/p", {"pattern": "", "definition": {"max-length": "many"}}),
        ("parameters/policy/{}/p", {"value": 5}),
        ("parameters/shovel/{}/s", {"value": {"src-uri": "http://"}}),
        ("queues/{}/q/move", {}),
    ],
)
def test_a_preview_of_bad_input_is_refused(site, path, body):
    assert site.request("POST", f"{path}/preview", body).status == 400


DEAD_LETTERED = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "source"}


@pytest.mark.parametrize(
    ("arguments", "flags", "warning"),
    [
        ({}, {}, None),
        ({"x-max-length": 5, "x-overflow": "reject-publish"}, {}, None),
        ({"x-message-ttl": 5000}, {}, "discards each message once it has been there for 5 seconds"),
        ({"x-message-ttl": 0, **DEAD_LETTERED}, {}, "dead-letters each message"),
        ({"x-message-ttl": 9, "x-dead-letter-exchange": "absent"}, {}, "discards each message"),
        ({"x-max-length": 5}, {}, "discards its oldest messages when it holds more than 5 mess"),
        ({"x-expires": 7_200_000}, {}, "has not been used for 2 hours"),
        ({"x-queue-type": "stream", "x-max-age": "7D"}, {"durable": True}, "there for 7 days"),
        ({}, {"auto_delete": True}, "when its last consumer leaves"),
        ({}, {"exclusive": True}, "when its connection closes"),
    ],
    ids=str,
)
def test_a_move_into_a_queue_that_loses_messages_is_warned_of(site, arguments, flags, warning):
    site.channel.queue(name="source")
    site.channel.queue(arguments, name="target", **flags)
    warnings = site.warnings("queues/{}/source/move", {"destination": "target"})
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_a_replay_warns_of_the_queues_that_dead_letter_into_it(site):
    site.channel.queue(name="source")
    site.channel.queue({"x-expires": 60_000})
    site.channel.queue(DEAD_LETTERED)
    assert site.warnings("queues/{}/source/replay", {}) == []
    site.channel.queue({"x-expires": 60_000, **DEAD_LETTERED}, name="brief")
    [warning] = site.warnings("queues/{}/source/replay", {})
    assert warning.startswith("Queue 'brief' is deleted")


def test_a_publish_tells_each_queues_outcome(site):
    channel = site.channel
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    for name, arguments in [("a", {}), ("once", {"x-message-deduplication": True}), ("full", full)]:
        channel.bind(channel.queue(arguments, name), "amq.fanout")

    def publish(exchange, key="", headers=REPORT, **properties):
        message = {
            "routing_key": key,
            "payload": "",
            "properties": {"message_id": "1"} | properties,
        }
        return site.request("POST", f"exchanges/{{}}/{exchange}/publish", message, headers)

    assert publish("amq.default", "once").body["summary"] == "Published to queue 'once'."
    assert publish("amq.default", "once").body["summary"] == "Dropped as a repeat by queue 'once'."
    assert publish("amq.default", "once", {}).body == {"routed": True}
    outcome = publish("amq.fanout").body
    assert [outcome[key] for key in ("queued", "repeated", "refused")] == [
        ["a"],
        ["once"],
        ["full"],
    ]
    plain = publish("amq.fanout", headers={})
    assert plain.status == 400
    assert "Published to queue 'a'." in plain.body["reason"]
    assert [channel.count(name) for name in ("a", "once", "full")] == [2, 1, 0]
    assert publish("amq.default", "full").status == 400
    assert publish("amq.default", "absent").body["routed"] is False

    later = {"routing_key": "", "payload": "", "properties": {"headers": {"x-delay": 60_000}}}
    delaying_exchange(channel, "x", 0)
    outcome = site.request("POST", "exchanges/{}/x/publish", later, REPORT).body
    assert (outcome["queued"], outcome["delayed"]) == ([], True)
