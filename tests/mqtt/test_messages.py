import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.mqtt import MqttClient
from support.sockless import SocklessBroker, publish_frames


@pytest.fixture
def amqp(broker):
    client = broker.connect()
    client.send(1, "queue.declare", queue="all")
    client.send(1, "queue.bind", queue="all", exchange="amq.topic", routing_key="#")
    client.send(1, "basic.consume", queue="all", no_ack=True)
    client.methods()
    return client


def publish_by_amqp(amqp, key, **properties):
    amqp.write(publish_frames(1, key, b"body", exchange="amq.topic", **properties))


@pytest.mark.parametrize("version", [4, 5])
def test_a_message_comes_at_the_lower_of_the_two_levels(dial, version):
    clients = [dial(version).connect() for _ in range(3)]
    for qos, each in enumerate(clients):
        assert each.subscribe("t", qos=qos) == [qos]
    sender = dial(version).connect()
    for qos in (2, 0, 1):
        sender.publish("t", b"%d" % qos, qos)
    received = [[(each.payload, each.qos) for each in client.receive()] for client in clients]
    assert received == [[(b"2", qos), (b"0", 0), (b"1", min(qos, 1))] for qos in range(3)]


def matches(topic_filter, topic):
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if topic.startswith("$") and wanted[0] in ("+", "#"):
        return False
    if wanted[-1] == "#":
        wanted, levels = wanted[:-1], levels[: len(wanted) - 1]
    return len(wanted) == len(levels) and all(
        a in ("+", b) for a, b in zip(wanted, levels, strict=True)
    )


LEVELS = ["a", "b", "", "a.b", ".", "*", "%2E", "%", "$a", "é"]
TOPICS = st.lists(st.sampled_from(LEVELS), min_size=1, max_size=3).map("/".join).filter(bool)
FILTERS = st.builds(
    lambda levels, tail: "/".join(levels + tail),
    st.lists(st.sampled_from([*LEVELS, "+", "+", "+"]), max_size=3),
    st.sampled_from([[], ["#"]]),
).filter(bool)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sets(FILTERS, min_size=4, max_size=4), st.sets(TOPICS, min_size=12, max_size=12))
def test_filters_match_as_the_specification_says_both_live_and_retained(filters, topics):
    broker, topics = SocklessBroker(), sorted(topics)
    early = {each: MqttClient(broker).connect() for each in sorted(filters)}
    for topic_filter, client in early.items():
        client.subscribe(topic_filter)
    sender = MqttClient(broker).connect()
    for topic in topics:
        sender.send(topic, b"x", retain=True)
    for topic_filter, client in early.items():
        expected = [topic for topic in topics if matches(topic_filter, topic)]
        assert client.topics() == expected
        client.subscribe(topic_filter)
        assert client.topics() == expected


def test_a_dot_or_a_star_is_only_a_character(client, sender):
    client.subscribe("a.b", "x/*", "y/+")
    for topic in ("a/b", "a.b", "a%2Eb", "x/z", "x/*", "y/1.2", "y/1/2"):
        sender.send(topic)
    assert client.topics() == ["a.b", "x/*", "y/1.2"]


def test_a_bad_filter_fails_alone(client):
    bad = ["", "a/#/b", "a+", "a#", "x" * 256, "$share/g", "$share//t", "$share/+/t", "$share/g/"]
    assert client.subscribe(*bad, "good") == [0x8F] * len(bad) + [0]


def test_thousands_of_filters_are_taken_in_slices(broker, client, sender):
    assert client.subscribe(*[f"t/{n}" for n in range(2000)], qos=1) == [1] * 2000
    assert client.unsubscribe("t/7", "t/none") == [0, 0x11]
    sender.send("t/7")
    sender.send("t/1999")
    assert client.topics() == ["t/1999"]


def test_overlapping_subscriptions_give_one_message_with_all_their_ids(client, sender):
    client.subscribe("a/+", qos=0, subscription_ids=[1])
    client.subscribe("a/#", qos=2, subscription_ids=[268_435_455])
    client.subscribe("b", qos=1)
    for topic in ("a/x", "a", "b"):
        sender.publish(topic, qos=2)
    found = [(m.qos, sorted(m.properties.get("subscription_ids", []))) for m in client.receive()]
    assert found == [(2, [1, 268_435_455]), (2, [268_435_455]), (1, [])]


def test_subscribing_again_replaces_the_options(broker, client, sender):
    client.subscribe("t", qos=2, subscription_ids=[5])
    client.subscribe("t", qos=0)
    sender.publish("t", qos=2)
    assert [(each.qos, each.properties) for each in client.receive()] == [(0, {})]
    assert len(broker.node.vhosts["/"].exchanges["amq.topic"].bindings) == 1


def test_no_local_leaves_out_only_the_clients_own(client, sender):
    client.subscribe("chat/#", no_local=True)
    client.subscribe("chat/echo")
    client.send("chat/room", b"own")
    client.send("chat/echo", b"wanted")
    sender.send("chat/room", b"other")
    assert client.payloads() == [b"wanted", b"other"]


@pytest.mark.parametrize(
    "properties",
    [
        {"user": [("b", "1"), ("a", "2")], "content_type": b"text/plain"},
        {"user": [("a", "1"), ("b", ""), ("a", "3")]},
        {"user": [("CC", "x"), ("x-mqtt-qos", "2"), ("x-reply-to-topic", "y"), ("n" * 300, "")]},
        {"payload_format": 1, "content_type": "é".encode() * 200},
        {"payload_format": 0},
        {"response_topic": b"replies/me", "correlation_data": b"\0\xff"},
        {"response_topic": b"replies/v1.2/*", "correlation_data": b"x" * 300},
        {"correlation_data": b"", "message_expiry": 60},
    ],
)
def test_properties_pass_unaltered_between_clients(client, sender, properties):
    client.subscribe("t")
    sender.send("t", **properties)
    assert [each.properties for each in client.receive()] == [properties]


def test_a_publish_reaches_an_amqp_queue_as_in_rabbitmq(sender, amqp):
    given = {"user": [("k", "v")], "content_type": "text/plain", "message_expiry": 9}
    sender.publish("a/b", b"1", qos=1, response_topic="re/ply", correlation_data="7", **given)
    sender.publish("spBv1.0/x", b"2")
    first, second = amqp.methods()
    assert (first.exchange, first.routing_key, first.body) == ("amq.topic", "a.b", b"1")
    assert first.properties == {
        "delivery_mode": 2,
        "content_type": "text/plain",
        "correlation_id": "7",
        "expiration": "9000",
        "headers": {"k": "v", "x-reply-to-topic": "re.ply"},
    }
    assert (second.routing_key, second.properties["delivery_mode"]) == ("spBv1.0.x", 1)


def test_an_amqp_publish_reaches_a_subscriber_as_in_rabbitmq(client, amqp):
    client.subscribe("a/+", qos=2)
    headers = {"s": "v", "n": 5, "yes": True, "list": [1], "x-reply-to-topic": "re.ply"}
    given = {"content_type": "text/plain", "correlation_id": "7", "expiration": "9000"}
    publish_by_amqp(amqp, "a.b", delivery_mode=2, headers=headers, **given)
    [message] = client.receive()
    assert (message.topic, message.qos, message.payload) == ("a/b", 1, b"body")
    assert sorted(message.properties.pop("user")) == [("n", "5"), ("s", "v"), ("yes", "true")]
    assert message.properties == {
        "content_type": b"text/plain",
        "correlation_data": b"7",
        "response_topic": b"re/ply",
        "message_expiry": 9,
    }


def test_an_amqp_publisher_cannot_make_a_false_or_a_bad_packet(client, amqp):
    client.subscribe("#")
    forged = {"x-mqtt-topic": "admin/x", "x-mqtt-properties": b"\x26\xff", "nul": "\0"}
    publish_by_amqp(amqp, "public", headers=forged)
    for key in ("", "a.#.+.\0"):
        publish_by_amqp(amqp, key)
    found = [(each.topic, each.properties) for each in client.receive()]
    assert found == [("public", {}), ("_", {}), ("a/_/_/_", {})]


def test_a_message_expires_and_tells_what_time_is_left(broker, dial, sender):
    client = dial().resume("me")
    client.subscribe("t", qos=1)
    client.disconnect()
    for seconds in (10, 2, 2**32 - 1):
        sender.publish("t", qos=1, message_expiry=seconds)
    broker.wait(3000, step_ms=1000)
    left = [each.properties["message_expiry"] for each in dial().resume("me").receive()]
    assert left == [7, 315_360_000 - 3]


def test_topic_aliases_work_both_ways(dial, sender):
    client = dial().connect(topic_alias_maximum=1)
    client.subscribe("#")
    sender.send("first", topic_alias=2)
    sender.send("", topic_alias=2)
    sender.send("second", topic_alias=2)
    sender.send("", topic_alias=2)
    found = [(each.topic, each.properties.get("topic_alias")) for each in client.receive()]
    assert found == [("first", 1), ("", 1), ("second", None), ("second", None)]


@pytest.mark.parametrize("qos", [1, 2])
def test_no_more_are_sent_than_the_client_can_receive(dial, sender, qos):
    client = dial().connect(receive_maximum=2)
    client.subscribe("t", "$share/g/t", qos=qos)
    for _ in range(3):
        sender.publish("t", qos=qos)
    first, _ = client.read()
    if qos == 2:
        client.answer("PUBREC", first.packet_id)
        assert client.kinds() == ["PUBREL"]
    client.answer("PUBACK" if qos == 1 else "PUBCOMP", first.packet_id)
    assert client.kinds() == ["PUBLISH"]


def test_a_client_may_not_pass_the_brokers_receive_maximum(client):
    packets = [client.codec.publish("t", qos=2, packet_id=n + 1) for n in range(4097)]
    client.socket.write(b"".join(packets))
    assert client.farewell() == 0x93


def test_what_a_client_cannot_take_or_refuses_is_dead_lettered(broker, dial, sender):
    vhost = broker.node.vhosts["/"]
    definition = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    vhost.parameters.put("policy", "p", {"pattern": "^mqtt-", "definition": definition})
    broker.connect().send(1, "queue.declare", queue="dead")
    client = dial().connect(maximum_packet_size=64)
    client.subscribe("t", qos=2)
    for payload, qos in [(bytes(57), 1), (bytes(56), 1), (b"", 2)]:
        sender.publish("t", payload, qos)
    fitting, last = client.read()
    assert len(fitting.payload) == 56
    client.answer("PUBACK", fitting.packet_id, 0x80)
    client.answer("PUBREC", last.packet_id, 0x80)
    assert client.read() == []
    assert broker.ready("dead") == 3


def test_a_large_message_passes_whole(client, sender):
    client.subscribe("t", qos=2)
    payload = bytes(range(256)) * 10_000
    sender.publish("t", payload, 2)
    assert client.payloads() == [payload]


def test_shared_subscriptions_divide_messages_and_groups_each_get_all(dial, sender):
    workers, other = [dial().connect(), dial(4).connect()], dial().connect()
    for each in workers:
        each.subscribe("$share/workers/jobs/+", qos=1)
    other.subscribe("$share/audit/#")
    sender.send("$SYS/x")
    for number in range(4):
        sender.publish("jobs/v1.0", b"%d" % number, qos=1)
    assert [each.payloads() for each in workers] == [[b"0", b"2"], [b"1", b"3"]]
    assert other.topics() == ["jobs/v1.0"] * 4


@pytest.mark.parametrize("qos", [1, 2])
def test_a_shared_message_outlasts_a_session_that_ends_without_answering(broker, dial, sender, qos):
    first, second = dial().connect(), dial().connect()
    first.subscribe("$share/g/t", qos=qos)
    sender.publish("t", b"job", qos)
    second.subscribe("$share/g/t", qos=qos)
    first.vanish()
    assert second.payloads() == [b"job"]
    assert second.unsubscribe("$share/g/t", "$share/g/t") == [0, 0x11]
    assert not broker.node.vhosts["/"].queues


def test_a_topic_with_a_dot_is_still_exact_when_amqp_passes_it_on(dial, amqp):
    clients = {name: dial().connect() for name in ("f/x.txt", "f/x/txt")}
    for name, each in clients.items():
        each.subscribe(name)
    publish_by_amqp(amqp, "f.x.txt", headers={"x-mqtt-topic": "f/x.txt"})
    assert [each.topics() for each in clients.values()] == [["f/x.txt"], []]


def test_a_letter_that_is_too_large_does_not_go_round(broker, govern, dial, sender, amqp):
    govern(dead_letter_exchange="amq.topic", dead_letter_routing_key="dead")
    dial().resume("small", maximum_packet_size=100).subscribe("#", qos=1)
    sender.publish("t", bytes(200), qos=1)
    assert amqp.names().count("basic.deliver") == 2
