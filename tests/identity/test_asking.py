"""Rights that are asked of a backend: only whoever needs the answer waits, and in order."""

from types import SimpleNamespace

import pytest

from leveret.broker.identity import asking
from support.amqp_client import eventually, texts
from support.auth_service import usual
from support.management import Management


@pytest.fixture
def broker(start, service):
    return start(**service.settings())


@pytest.fixture
def ch(broker):
    return broker.connect("app", "app").channel()


@pytest.fixture
def api(broker):
    return Management(broker.management_port, "app:app:management")


def hold(service, **fields):
    service.holds = lambda _, asked: fields.items() <= asked.items()


def await_question(service):
    eventually(lambda: service.in_flight, "a question")


def test_a_miss_holds_only_its_channel_which_keeps_its_order(ch, service):
    queue, other = ch.bound_queue("amq.topic", "#"), ch.connection.channel(confirm=True)
    ch.call("confirm.select")
    hold(service, routing_key="slow")
    for key, body in [("a", "1"), ("slow", "2" * 300_000), ("slow", ""), ("a", "4")]:
        ch.publish("amq.topic", key, body)
    await_question(service)
    assert other.publish("amq.topic", "b", "other")
    assert other.drain(queue) == ["1", "other"]
    service.release()
    assert ch.confirms(4) == dict.fromkeys(range(1, 5), True)
    assert other.drain(queue) == ["2" * 300_000, "", "4"]
    assert service.count("topic", routing_key="slow") == 1


def test_a_message_that_waited_is_as_it_was_sent(ch):
    first, second = ch.bound_queue("amq.topic", "a"), ch.bound_queue("amq.topic", "hidden")
    ch.publish("amq.topic", "a", "m", headers={"BCC": ["hidden"], "CC": ["b"], "k": 1}, priority=3)
    ch.publish("amq.topic", "nowhere", "back", mandatory=True)
    assert ch.expect("basic.return").text == "back"
    for queue in (first, second):
        (message,) = ch.take(queue, 1)
        assert message.properties == {"headers": {"CC": ["b"], "k": 1}, "priority": 3}


def test_a_refused_copy_key_publishes_nothing(ch):
    queue = ch.bound_queue("amq.topic", "#")
    keys = [f"key{number}" for number in range(200)]
    with ch.fails(403, "write access to topic 'secret'"):
        ch.publish("amq.topic", "a", headers={"CC": keys, "BCC": ["secret"]})
    assert ch.connection.channel().count(queue) == 0


def test_too_many_copy_keys_are_refused_unasked(ch, service):
    with ch.fails(406, "a backend is asked about at most 1000 keys"):
        ch.publish("amq.topic", "a", headers={"CC": [str(number) for number in range(1001)]})
    assert service.count("topic") == 1


def test_a_transaction_waits_whole(ch, service):
    queue, other = ch.bound_queue("amq.topic", "#"), ch.connection.channel()
    ch.call("tx.select")
    hold(service, routing_key="slow")
    ch.publish("amq.topic", "a", "1")
    ch.publish("amq.topic", "slow", "2")
    ch.send("tx.commit")
    await_question(service)
    assert other.count(queue) == 0
    service.release()
    ch.expect("tx.commit-ok")
    assert other.drain(queue) == ["1", "2"]


def test_closing_the_connection_lets_a_waiting_publish_finish(broker, ch):
    queue = ch.queue()
    ch.put(queue, "last words")
    ch.connection.close()
    assert broker.connect().channel().drain(queue) == ["last words"]


def test_a_direct_reply_is_addressed_after_the_wait(ch):
    queue = ch.queue()
    ch.consume("amq.rabbitmq.reply-to", no_ack=True)
    ch.put(queue, "request", reply_to="amq.rabbitmq.reply-to")
    ch.put(ch.fetch(queue).properties["reply_to"], "reply")
    assert ch.delivery().text == "reply"


def test_the_broker_names_each_queue_differently(ch):
    channels = [ch, *(ch.connection.channel() for _ in range(3))]
    for each in channels:
        each.send("queue.declare", queue="", exclusive=True)
    assert len({each.expect("queue.declare-ok").queue for each in channels}) == 4


@pytest.mark.parametrize(
    ("method", "fields"),
    [
        ("queue.declare", {"queue": "secret.new"}),
        ("queue.declare", {"queue": "secret", "passive": True}),
        ("queue.declare", {"queue": "new", "arguments": {"x-dead-letter-exchange": "secret"}}),
        ("queue.bind", {"queue": "open", "exchange": "amq.topic", "routing_key": "secret"}),
        ("queue.bind", {"queue": "secret", "exchange": "amq.direct", "routing_key": "k"}),
        ("queue.purge", {"queue": "secret"}),
        ("queue.delete", {"queue": "secret"}),
        ("exchange.declare", {"exchange": "secret", "exchange_type": "direct"}),
        ("basic.consume", {"queue": "secret"}),
        ("basic.get", {"queue": "secret"}),
    ],
)
def test_a_refusal_changes_nothing(broker, ch, method, fields):
    owner, api = broker.connect().channel(confirm=True), Management(broker.management_port)
    for name in ("open", "secret"):
        owner.put(owner.queue(name=name, durable=True), "m")
    before = api.get("definitions")
    with ch.fails(403) as refusal:
        ch.call(method, **fields)
    assert "refused for user 'app'" in refusal.value.text
    assert (api.get("definitions"), owner.count("secret")) == (before, 1)


def test_the_handshake_waits_for_the_virtual_host(broker):
    Management(broker.management_port).put("vhosts/secret")
    with pytest.raises(Exception, match=r"530 .*access to vhost 'secret' refused") as refusal:
        broker.connect("app", "app", "secret")
    assert refusal.value.caused_by == (10, 40)


def test_a_busy_publisher_outlasts_an_outage_but_not_a_refusal(host, service, monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(asking, "time", clock)
    broker = host(**service.settings(auth_cache_ttl=200))
    tally = broker.server.runtime.hub.login_attempts.of_backend("http")
    ch = broker.connect("app:app").channel(confirm=True)
    ch.publish("amq.fanout", "")

    def publish_until_asked_again():
        before, clock.now_s = tally.calls, clock.now_s + 0.15
        eventually(lambda: ch.publish("amq.fanout", "") and tally.calls > before, "a question")
        eventually(lambda: broker.run(lambda _: tally.in_flight == 0), "its answer")

    service.decide = lambda *_: "nonsense"
    for _ in range(10):
        publish_until_asked_again()
    assert tally.errors == 10
    service.decide = lambda *_: "deny"
    with ch.fails(403):
        publish_until_asked_again()
        ch.publish("amq.fanout", "")


def test_a_right_that_was_refused_works_as_soon_as_it_is_given(ch, service):
    with ch.fails(403):
        ch.queue(name="secret")
    service.decide = lambda *_: "allow"
    assert ch.connection.channel().queue(name="secret") == "secret"


def test_answers_are_counted_bounded_and_given_back(host, service):
    broker = host(**service.settings(auth_cache_ttl=1000), memory_limit="32MiB")
    memory, seen = broker.server.runtime.node.memory, []
    memory.quarter_bytes = 200_000  # So that a hundred answers fill their share.
    service.decide = lambda *asked: seen.append(memory.right_bytes) or usual(*asked)
    ch = broker.connect("app:app").channel()
    for number in range(400):
        ch.publish("amq.topic", f"key{number}")
    ch.sync()
    assert 40_000 < max(seen) < 55_000
    ch.connection.close()
    eventually(lambda: memory.right_bytes == memory.client_bytes == 0, "the memory")


def test_a_review_waits_for_its_answers(start, service):
    broker = start(**service.settings("internal+http", auth_cache_ttl=0))
    admin = Management(broker.management_port)
    service.decide = lambda kind, fields: "allow"
    admin.add_user("app", "impersonator")
    kept, lost = (broker.connect("app", "app").channel() for _ in range(2))
    kept.consume(kept.queue(name="kept"))
    lost.consume(lost.queue(name="secret"))
    service.decide = usual

    def is_reviewed():
        admin.put("users/app", {"password": "app", "tags": "impersonator"})
        admin.put("users/app", {"password": "app", "tags": ""})
        return len(admin.get("consumers")) == 1

    eventually(is_reviewed, "the review")
    assert lost.expect("channel.close").reply_code == 403
    kept.put("kept", "m")
    assert kept.delivery().text == "m"


def test_http_lists_hold_what_the_backend_allows(broker, api):
    admin = Management(broker.management_port)
    for name in ("a", "b", "secret"):
        admin.put(f"vhosts/{name}")
        admin.put(f"queues/{name}/q")
    assert [each["vhost"] for each in api.get("queues")] == ["a", "b"]
    assert api.get("status")["permitted"] == ["/", "a", "b"]
    assert api.request("GET", "queues/secret").status == 401
    assert set(api.get("rights/a?name=secret").values()) == {False, True}


def test_http_changes_happen_once(api, ch):
    api.put("queues/%2F/q")
    api.post("bindings/%2F/e/amq.topic/q/q", {"routing_key": "#"})
    assert api.post("exchanges/%2F/amq.topic/publish", {"routing_key": "k", "payload": "m"})
    line = api.get("queues/%2F/q/export").encode()
    assert api.post("queues/%2F/q/import", line * 2)["imported"] == 2
    assert len(api.post("queues/%2F/q/get", {"count": 1, "ackmode": "ack_requeue_false"})) == 1
    assert texts(ch.take("q", 2)) == ["m", "m"]
    refused = {"routing_key": "secret", "payload": "m"}
    assert api.request("POST", "exchanges/%2F/amq.topic/publish", refused).status in (400, 401)


def test_a_replay_asks_about_each_queue_that_messages_died_in(broker, api):
    owner = broker.connect().channel(confirm=True)
    dead = owner.bind(owner.queue(name="dead"), "amq.fanout")
    for name in ("open", "secret"):
        owner.put(owner.queue({"x-dead-letter-exchange": "amq.fanout"}, name), name)
        owner.reject(owner.fetch(name), requeue=False)
    owner.assert_count(dead, 2)
    job = f"jobs/{api.post('queues/%2F/dead/replay')['id']}"
    eventually(lambda: api.get(job)["state"] == "done", "the replay")
    assert (owner.drain("open"), owner.drain(dead)) == (["open"], ["secret"])
    api.delete(job)


def test_history_shows_the_queues_that_the_backend_allows(broker, api):
    owner = broker.connect().channel(confirm=True)
    for name in ("open", "secret"):
        owner.put(owner.queue({"x-history-age": "1h"}, name, durable=True), "m", message_id="m1")
    events = api.get("history/%2F?message_id=m1")["events"]
    assert {event["queue"] for event in events} == {"open"}
