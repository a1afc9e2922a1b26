import pytest

from leveret.broker.engine.operations import admin
from support.mqtt import MqttClient
from support.sockless import SocklessBroker

QUEUE = "mqtt-subscription-meqos1"
WILL = {"topic": "gone/v1.0", "payload": "bye", "qos": 1}


def away(dial, *filters, qos=1, **fields):
    client = dial().resume("me", **fields)
    client.subscribe(*filters, qos=qos)
    client.disconnect()


def sessions(broker):
    return [name for host in broker.node.mqtt.all.values() for name in host.sessions]


def test_an_offline_session_drops_nothing(broker, dial, sender):
    away(dial, "t", "$share/g/u", qos=2)
    for qos in range(3):
        sender.publish("t", b"%d" % qos, qos)
    sender.publish("u", b"shared", 1)
    broker.wait(3_599_000, step_ms=3_599_000)
    client = dial().resume("me")
    assert client.connack.is_present
    assert client.payloads() == [b"0", b"1", b"2", b"shared"]


def test_a_session_of_version_3_is_kept_for_ever(broker, dial):
    client = dial(4).connect("me", clean=False)
    client.subscribe("t", qos=1)
    client.vanish()
    broker.wait(10**12, step_ms=10**12)
    assert dial(4).connect("me", clean=False).connack.is_present


def test_a_session_and_its_options_outlast_a_crash(broker, dial):
    client = dial().resume("me")
    client.subscribe("t", "$share/g/u", qos=2, subscription_ids=[9])
    dial().connect().publish("t", b"before", 2)
    broker.crash()
    dial().connect().publish("u", b"after", 2)
    found = [(m.payload, m.qos, m.properties) for m in dial().resume("me").receive()]
    assert found == [(each, 2, {"subscription_ids": [9]}) for each in (b"before", b"after")]


def test_a_session_expires_with_all_that_it_has(broker, dial):
    away(dial, "t", "$share/g/t", session_expiry=5)
    broker.wait(4000, step_ms=1000)
    assert len(broker.node.vhosts["/"].queues) == 2
    broker.wait(1000, step_ms=1000)
    broker.crash()
    assert not broker.node.vhosts["/"].queues
    assert not dial().resume("me").connack.is_present


def test_the_time_that_the_broker_is_down_does_not_count(broker, dial):
    away(dial, "t", session_expiry=5)
    broker.crash(down_ms=60_000)
    broker.wait(4000, step_ms=1000)
    assert sessions(broker) == ["me"]
    broker.wait(1000, step_ms=1000)
    assert sessions(broker) == []


def test_the_expiry_can_be_changed_on_return_and_on_leaving(broker, dial):
    away(dial, "t", session_expiry=1)
    dial().resume("me", session_expiry=1).disconnect(session_expiry=100)
    broker.wait(99_000, step_ms=99_000)
    assert dial().resume("me", session_expiry=0).connack.is_present
    broker.crash()
    assert (sessions(broker), broker.node.vhosts["/"].queues) == ([], {})


def test_a_clean_start_discards_the_session(dial, sender):
    away(dial, "t")
    sender.publish("t", qos=1)
    client = dial().connect("me")
    assert not client.connack.is_present
    assert sender.publish("t", qos=1) == 0x10
    assert client.read() == []


def test_a_takeover_closes_the_old_connection_and_resends_under_the_same_ids(broker, dial, sender):
    old = dial().resume("me")
    old.subscribe("t", qos=1)
    for number in range(3):
        sender.publish("t", b"%d" % number, 1)
    sent = [(each.packet_id, each.payload, True) for each in old.read()]
    new = dial().resume("me")
    assert old.farewell() == 0x8E
    assert [(each.packet_id, each.payload, each.dup) for each in new.read()] == sent
    broker.crash()
    assert [(each.packet_id, each.payload, each.dup) for each in dial().resume("me").read()] == sent


def test_a_takeover_does_not_inherit_a_session_that_was_not_kept(dial):
    dial().connect("me").subscribe("t")
    client = dial().resume("me")
    assert not client.connack.is_present
    assert client.subscribe("t") == [0]


@pytest.mark.parametrize("is_connected", [False, True])
def test_deleting_its_queue_ends_a_session(broker, dial, is_connected):
    client = dial().resume("me")
    client.subscribe("t")
    if not is_connected:
        client.disconnect()
    broker.connect().send(1, "queue.delete", queue=QUEUE)
    assert not is_connected or client.farewell() == 0x98
    assert sessions(broker) == []


def test_a_queue_from_rabbitmqs_definitions_is_taken_up(broker, dial, sender):
    amqp = broker.connect()
    amqp.send(1, "queue.declare", queue=QUEUE, durable=True, arguments={"x-expires": 86_400_000})
    amqp.send(1, "queue.bind", queue=QUEUE, exchange="amq.topic", routing_key="a.*")
    sender.publish("a/b", b"kept", 1)
    client = dial(4).connect("me", clean=False)
    assert client.payloads() == [b"kept"]
    client.unsubscribe("a/+")
    assert sender.publish("a/b", qos=1) == 0x10


def test_a_policy_limits_an_offline_session(broker, dial, sender):
    policy = {"pattern": "^mqtt-subscription-", "definition": {"max-length": 1}}
    broker.node.vhosts["/"].parameters.put("policy", "p", policy)
    away(dial, "t")
    for payload in (b"old", b"new"):
        sender.publish("t", payload, 1)
    assert dial().resume("me").payloads() == [b"new"]


def test_deleting_a_virtual_host_leaves_nothing(broker, dial):
    client = dial().resume("me", will=WILL | {"retain": True})
    client.subscribe("t", "$share/g/t", qos=2)
    client.send("t", b"x", qos=2, retain=True)
    admin.delete_vhost(broker.node, "/")
    broker.settle()
    broker.crash()
    assert not broker.node.vhosts
    assert not any(b"packet_id" in key for key in broker.node.store.contents.definitions)


@pytest.fixture
def watcher(dial):
    watcher = dial().resume("watcher")
    watcher.subscribe("gone/+", qos=1)
    return watcher


def test_a_will_goes_out_unless_the_client_says_goodbye(dial, watcher):
    dial().connect(will=WILL).disconnect()
    assert watcher.read() == []
    dial().connect(will=WILL).disconnect(code=4)
    dial(4).connect(will=WILL).vanish()
    dial().connect(will=WILL | {"user": [("k", "v")]}).send("bad/#")
    found = [(each.topic, each.qos, each.properties) for each in watcher.receive()]
    assert found == [("gone/v1.0", 1, each) for each in ({}, {}, {"user": [("k", "v")]})]


def test_a_will_comes_before_the_successors_first_message(dial, watcher):
    dial().connect("me", will=WILL | {"retain": True})
    dial().connect("me").send("gone/v1.0", b"back", retain=True)
    assert watcher.payloads() == [b"bye", b"back"]


@pytest.mark.parametrize(("expiry_s", "due_s"), [(100, 5), (2, 2)])
def test_a_will_waits_for_its_delay_or_the_sessions_end(broker, dial, watcher, expiry_s, due_s):
    dial().resume("me", session_expiry=expiry_s, will=WILL | {"will_delay": 5}).vanish()
    broker.wait(1000 * due_s - 100)
    assert watcher.read() == []
    broker.wait(100)
    assert watcher.payloads() == [b"bye"]


def test_a_return_in_time_stops_the_will_but_a_clean_start_does_not(broker, dial, watcher):
    dial().resume("me", will=WILL | {"will_delay": 5}).vanish()
    dial().resume("me", will=WILL | {"will_delay": 5, "payload": "second"}).vanish()
    dial().connect("me")
    broker.wait(10_000, step_ms=1000)
    assert watcher.payloads() == [b"second"]


def test_a_will_goes_out_once_after_a_crash(broker, dial, watcher):
    dial().connect("me", will=WILL | {"retain": True})
    broker.crash()
    broker.crash()
    assert dial().resume("watcher").payloads() == [b"bye"]
    late = dial().connect()
    late.subscribe("#")
    assert late.payloads() == [b"bye"]


def test_a_user_who_has_lost_the_right_leaves_no_will(broker, dial, watcher):
    client = dial().connect(will=WILL)
    admin.set_topic_permissions(broker.node, "guest", "/", "amq.topic", write="", read=".*")
    client.vanish()
    assert watcher.read() == []


def lose_all_rights(broker):
    admin.set_permissions(broker.node, "guest", "/", configure="", write="", read="")


def test_ending_a_shared_subscription_by_a_clean_start_takes_a_right(broker, dial, sender):
    away(dial, "$share/g/t")
    sender.publish("t", qos=1)
    lose_all_rights(broker)
    assert dial().try_connect("me") == 0x87
    assert broker.ready("mqtt-subscription-$share/g/t") == 1


@pytest.mark.parametrize("clean", [True, False])
def test_a_queue_that_is_imported_beside_a_connection_takes_a_right(broker, dial, clean):
    dial().connect("me")
    broker.connect().send(1, "queue.declare", queue=QUEUE, durable=True)
    lose_all_rights(broker)
    assert dial().try_connect("me", clean=clean) == 0x87


def test_a_resumption_that_fails_does_not_end_the_session(broker, dial):
    away(dial, "t")
    broker.connect().send(1, "basic.consume", queue=QUEUE, exclusive=True)
    assert dial().try_connect("me", clean=False) != 0
    assert sessions(broker) == ["me"]


def test_unsubscribing_also_ends_a_binding_that_an_import_brought_back(broker, dial, sender):
    away(dial, "t", qos=2)
    broker.connect().send(1, "queue.bind", queue=QUEUE, exchange="amq.topic", routing_key="t")
    assert dial().resume("me").unsubscribe("t") == [0]
    assert sender.publish("t", qos=1) == 0x10


@pytest.mark.parametrize("first_expiry", [0, 3600])
def test_large_wills_stay_within_the_share_of_definitions(first_expiry):
    broker, names = SocklessBroker(memory_bytes=32 << 20), [f"c{n}" for n in range(150)]
    for name in names:
        MqttClient(broker).resume(name, session_expiry=first_expiry)
    terms = {"clean": False, "session_expiry": 60, "will": WILL | {"payload": bytes(60_000)}}
    assert {MqttClient(broker).try_connect(name, **terms) for name in names} == {0, 0x97}
    assert broker.node.memory.definition_bytes < 17 << 20
    assert MqttClient(broker).try_connect(names[0], **terms | {"will": WILL}) == 0


def test_a_session_has_only_so_many_subscriptions(client):
    codes = client.subscribe(*[f"t/{number}" for number in range(10_001)], "t/0")
    assert codes == [0] * 10_000 + [0x97, 0]
