"""Taking a right away ends what relied on it, and costs no message anything."""

import pytest

from leveret.broker.auth.passwords import from_text
from leveret.broker.engine.operations import admin
from support.amqp_client import eventually, texts
from support.management import Management

ALL = {"configure": ".*", "write": ".*", "read": ".*"}
ONE_CHANCE = {"x-queue-type": "quorum", "x-delivery-limit": 0}


@pytest.fixture
def owner(broker):
    return broker.connect().channel(confirm=True)


@pytest.fixture
def app(broker):
    broker.run(admin.put_user, "app", ["impersonator"], from_text("secret"))
    grant(broker)
    return broker.connect("app:secret")


def grant(broker, **patterns):
    broker.run(admin.set_permissions, "app", "/", **ALL | patterns)


def limit_topics(broker, write=".*", read=".*"):
    broker.run(admin.set_topic_permissions, "app", "/", "amq.topic", write=write, read=read)


def consume(channel):
    channel.consume("q")
    channel.deliveries(2)


def get(channel):
    channel.fetch("q"), channel.fetch("q")


def consume_and_cancel(channel):
    tag = channel.consume("q")
    channel.deliveries(2)
    channel.cancel(tag)


def acknowledge_in_a_transaction(channel):
    channel.call("tx.select")
    for _ in range(2):
        channel.ack(channel.fetch("q"))
    channel.sync()


@pytest.mark.parametrize("hold", [consume, get, consume_and_cancel, acknowledge_in_a_transaction])
@pytest.mark.parametrize("loss", ["read", "vhost", "user"])
def test_messages_in_hand_go_back_with_no_failure_counted(broker, owner, app, hold, loss):
    owner.put(owner.queue(ONE_CHANCE, name="q", durable=True), "a", "b")
    channel = app.channel()
    hold(channel)
    if loss == "read":
        with channel.fails(403, "read access to queue 'q'"):
            grant(broker, read="^other$")
    else:
        with app.fails(320):
            if loss == "vhost":
                broker.run(admin.clear_permissions, "app", "/")
            else:
                broker.run(admin.delete_user, "app")
    owner.put("q", "c")
    assert owner.drain("q") == ["a", "b", "c"]


def test_a_large_prefetch_goes_back_in_order(broker, owner, app):
    bodies = [str(n) for n in range(6000)]
    owner.put(owner.queue(ONE_CHANCE, name="q", durable=True), *bodies)
    channel = app.channel()
    channel.consume("q")
    channel.deliveries(len(bodies))
    owner.consume("q")
    with channel.fails(403):
        grant(broker, read="")
    assert texts(owner.deliveries(len(bodies))) == bodies


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_an_idle_consumer_is_ended_and_other_channels_carry_on(broker, owner, app, kind):
    ended, spared = app.channel(), app.channel()
    for channel, name in ((ended, "q"), (spared, "other")):
        channel.qos(10)
        channel.consume(owner.queue({"x-queue-type": kind}, name=name, durable=True))
    spared.consume("amq.rabbitmq.reply-to", no_ack=True)
    with ended.fails(403):
        grant(broker, read="^other$")
    assert owner.status("q").consumer_count == 0
    owner.put("other", "still")
    assert texts(spared.deliveries(1)) == ["still"]


def test_a_stream_keeps_what_was_lent(broker, owner, app):
    owner.put(owner.queue({"x-queue-type": "stream"}, name="q", durable=True), "a")
    channel = app.channel()
    channel.qos(10)
    channel.consume("q", {"x-stream-offset": "first"})
    channel.delivery()
    with channel.fails(403):
        grant(broker, read="")
    assert owner.count("q") == 1


def test_another_virtual_host_is_left_alone(broker, app):
    broker.run(admin.put_vhost, "other")
    broker.run(admin.set_permissions, "app", "other", **ALL)
    channel = app.channel()
    channel.consume(channel.queue(name="q"))
    broker.run(admin.clear_permissions, "app", "other")
    channel.put("q", "still")
    assert texts(channel.deliveries(1)) == ["still"]


@pytest.mark.parametrize(
    ("properties", "narrow", "code"),
    [
        ({}, lambda broker: grant(broker, write="^other$"), 403),
        ({}, lambda broker: limit_topics(broker, write="^other$"), 403),
        ({"headers": {"CC": ["copy"]}}, lambda broker: limit_topics(broker, write="^key$"), 403),
        ({"headers": {"BCC": ["copy"]}}, lambda broker: limit_topics(broker, write="^key$"), 403),
        ({"user_id": "guest"}, lambda broker: broker.run(admin.put_user, "app", [], None), 406),
    ],
    ids=["exchange", "key", "CC", "BCC", "user-id"],
)
def test_an_open_transaction_is_rolled_back(broker, owner, app, properties, narrow, code):
    queue = owner.bound_queue("amq.topic", "#")
    channel = app.channel()
    channel.call("tx.select")
    channel.publish("amq.topic", "key", "first", **properties)
    channel.sync()
    grant(broker, configure="")
    limit_topics(broker, write="^(key|copy)$")
    channel.call("tx.commit")
    channel.publish("amq.topic", "key", "second", **properties)
    channel.sync()
    with channel.fails(code):
        narrow(broker)
    assert owner.drain(queue) == ["first"]


def test_an_exclusive_queue_loses_the_bindings_that_its_owner_could_not_make(broker, app):
    channel = app.channel()
    private, shared = channel.queue(exclusive=True), channel.queue()
    for key in ("mine", "theirs"):
        channel.bind(private, "amq.topic", key)
    channel.bind(shared, "amq.topic", "theirs")
    limit_topics(broker, read="^mine$")
    for key in ("mine", "theirs"):
        channel.publish("amq.topic", key, key)
    assert (channel.drain(private), channel.drain(shared)) == (["mine"], ["theirs"])


def test_a_publish_that_an_ack_overtook_under_an_alarm_is_not_lost(broker, owner, app):
    owner.put(owner.queue(name="q"), "job")
    owner.queue(name="results")
    channel = app.channel()
    channel.consume("q")
    job = channel.delivery()
    broker.run(lambda _: broker.server.runtime.hub.alarms.impose("low on memory"))
    eventually(lambda: broker.server.runtime.hub.alarms.reason, "the alarm")
    channel.publish("", "results", "result")
    channel.ack(job)
    eventually(lambda: broker.run(lambda node: node.vhosts["/"].queues["q"].unacked) == 0, "ack")
    with channel.fails(403):
        grant(broker, read="")
    assert owner.drain("results") == ["result"]


@pytest.mark.parametrize("way", ["put", "import"])
def test_over_http(make_daemon, way):
    daemon = make_daemon("--in-memory", management=True).start()
    api = Management(daemon.management_port)
    api.add_user("app", "", "%2F")
    channel = daemon.connect(user="app", password="app").channel()
    channel.consume(channel.queue())
    api.post("definitions", api.get("definitions"))
    channel.sync()
    narrower = ALL | {"read": ""}
    with channel.fails(403):
        if way == "put":
            api.put("permissions/%2F/app", narrower)
        else:
            api.post("definitions", {"permissions": [{"user": "app", "vhost": "/", **narrower}]})


@pytest.mark.parametrize("kind", ["queue", "exchange"])
@pytest.mark.parametrize("right", ALL)
def test_a_passive_declare_needs_some_right_to_the_name(broker, owner, app, kind, right):
    for name in ("mine", "theirs"):
        getattr(owner, kind)(name=name)
    grant(broker, **dict.fromkeys(ALL, "") | {right: "^mine"})
    assert app.exists(kind, "mine")
    assert not app.exists(kind, "mine too")
    for name in ("theirs", "absent"):
        channel = app.channel()
        with channel.fails(403, f"configure, write or read access to {kind} '{name}'"):
            channel.call(f"{kind}.declare", passive=True, **{kind: name})
