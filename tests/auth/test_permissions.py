import pytest

from leveret.broker.auth.passwords import from_hash, from_text, hash_password, matches
from leveret.broker.engine.node.audit_log import is_audit_lane
from leveret.broker.engine.operations import admin

ALL = {"configure": ".*", "write": ".*", "read": ".*"}


def add_user(broker, vhost="/", **patterns):
    broker.run(admin.put_user, "app", [], from_text("secret"))
    broker.run(admin.set_permissions, "app", vhost, **ALL | patterns)


def set_vhost_limits(broker, limits):
    broker.run(lambda node: node.vhosts["/"].parameters.put("vhost-limits", "limits", limits))


# What AMQP's own handlers ask for, and every right that it needs. tests/engine has all the others.
OPERATIONS = {
    "queue.purge": (lambda c: c.call("queue.purge", queue="q"), ["read q"]),
    "queue.bind": (lambda c: c.bind("q", "x"), ["write q", "read x"]),
    "basic.get": (lambda c: c.get("q"), ["read q"]),
    "basic.consume": (lambda c: c.consume("q"), ["read q"]),
    "basic.publish": (lambda c: c.publish("x", ""), ["write x"]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_needs_exactly_its_rights(broker, name):
    operation, needs = OPERATIONS[name]
    owner = broker.connect().channel()
    owner.queue(name="q"), owner.exchange(name="x")
    add_user(broker)
    connection = broker.connect("app:secret")

    def grant(rights):
        patterns = {right: f"^{subject}$" for right, subject in map(str.split, rights)}
        broker.run(admin.set_permissions, "app", "/", **dict.fromkeys(ALL, "") | patterns)
        return connection.channel()

    for missing in needs:
        channel = grant([need for need in needs if need != missing])
        right, subject = missing.split()
        with channel.fails(403, f"{right} access to") as refusal:
            operation(channel)
        assert f"'{subject}'" in refusal.value.text
    channel = grant(needs)
    operation(channel)
    channel.qos(0)  # Unlike `sync`, it needs no right.


def test_virtual_hosts_are_isolated(broker):
    broker.run(admin.put_vhost, "other")
    add_user(broker, "other")
    ours, theirs = broker.connect().channel(), broker.connect("app:secret", "other").channel()
    for channel in (ours, theirs):
        channel.bind(channel.queue(name="q"), "amq.fanout")
    ours.publish("amq.fanout", "", "body")
    assert (ours.drain("q"), theirs.drain("q")) == (["body"], [])
    intruder = broker.dial("app:secret")
    with intruder.fails(530):
        intruder.handshake()


def test_deleting_a_user_closes_its_connections_only(broker):
    add_user(broker)
    bystander, connection = broker.connect(), broker.connect("app:secret")
    halfway = broker.dial("app:secret")
    halfway.greet(), halfway.login()
    with connection.fails(320):
        broker.run(admin.delete_user, "app")
    with halfway.fails(530):
        halfway.open()
    bystander.channel().sync()


def test_deleting_a_virtual_host_leaves_nothing_of_it(broker):
    def stored(node):
        lanes = [lane for lane in node.store.contents.lanes if not is_audit_lane(lane)]
        return dict(node.store.contents.definitions), lanes

    broker.run(lambda node: node.new_id())  # The record of the ids in use is the node's own.
    before = broker.run(stored)
    vhost = broker.run(admin.put_vhost, "other")
    broker.run(admin.set_permissions, "guest", "other", **ALL)
    broker.run(admin.set_topic_permissions, "guest", "other", "x", write="", read="")
    policy = {"pattern": "", "definition": {"expires": 60_000}}
    broker.run(lambda _: vhost.parameters.put("policy", "p", policy))
    connection = broker.connect("guest:guest", "other")
    channel = connection.channel(confirm=True)
    queue = channel.bind(channel.queue(durable=True), channel.exchange(durable=True))
    channel.link("amq.topic", "amq.fanout")
    channel.put(queue, "body", delivery_mode=2)
    channel.fetch(queue)
    with connection.fails(320):
        broker.run(admin.delete_vhost, "other")
    assert broker.run(stored) == before


@pytest.mark.parametrize("owner", ["vhost", "user"])
def test_connections_are_limited(broker, owner):
    if owner == "user":
        broker.run(admin.set_user_limits, "guest", {"max-connections": 1})
    else:
        set_vhost_limits(broker, {"max-connections": 1})
    first, second = broker.connect(), broker.dial()
    with second.fails(530):
        second.handshake()
    first.close()
    broker.connect().channel().sync()


def test_channels_are_limited_across_a_users_connections(broker):
    broker.run(admin.set_user_limits, "guest", {"max-channels": 2})
    first, second = broker.connect(), broker.connect()
    first.channel().close()
    first.channel(), second.channel()
    with second.fails(530):
        second.channel()


def test_rabbitmqs_documented_hash_matches():
    known = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"
    assert matches("test12", known, "rabbit_password_hashing_sha256")
    assert not matches("test13", known, "rabbit_password_hashing_sha256")


@pytest.mark.parametrize("password_hash", ["", hash_password("")], ids=["none", "blank"])
def test_a_blank_password_never_logs_in(broker, password_hash):
    broker.run(admin.put_user, "app", [], from_hash(password_hash))
    connection = broker.dial()
    connection.greet()
    with connection.fails(403):
        connection.login(response="\0app\0")


def test_topic_permissions_limit_routing_keys(broker):
    add_user(broker)
    broker.run(admin.set_topic_permissions, "app", "/", "amq.topic", write="^app", read="")
    channel = broker.connect("app:secret").channel(confirm=True)
    assert channel.publish("amq.topic", "app.news")
    with channel.fails(403, "write access to topic 'other.news'"):
        channel.publish("amq.topic", "other.news")


def test_queues_are_limited(broker):
    set_vhost_limits(broker, {"max-queues": 1})
    channel = broker.connect().channel()
    channel.queue(name=channel.queue())
    with channel.fails(406, "cannot declare queue"):
        channel.queue()
