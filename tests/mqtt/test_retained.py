from random import Random

import pytest

from leveret.broker.engine.mqtt.topic_index import MISSING, Search, TopicIndex
from leveret.protocol.content.topics import matches


def retain(client, topics, payload=b"x"):
    packets = [client.codec.publish(topic, payload, retain=True) for topic in topics]
    client.socket.write(b"".join(packets))


def found(dial, topic_filter):
    client = dial().connect()
    client.subscribe(topic_filter)
    return {each.topic: each.payload for each in client.receive()}


def retained(broker):
    return broker.node.mqtt.of(broker.node.vhosts["/"]).retained


def test_a_new_subscription_gets_the_last_of_each_topic_after_its_suback(dial, client, sender):
    sender.publish("a/1", b"old", retain=True)
    sender.publish("a/1", b"new", 2, retain=True, user=[("k", "v")])
    sender.publish("a/1", b"passing")
    sender.publish("a/2", b"gone", retain=True)
    sender.publish("a/2", b"", retain=True)
    client = dial().resume("me")
    client.socket.write(client.codec.subscribe(["a/+"], 2, subscription_ids=[3]))
    suback, message = client.read()
    assert (suback.kind, message.payload, message.qos, message.retain) == (
        "SUBACK",
        b"new",
        2,
        True,
    )
    assert message.properties == {"user": [("k", "v")], "subscription_ids": [3]}


@pytest.mark.parametrize("as_published", [False, True])
def test_a_live_message_has_its_flag_only_if_asked(client, sender, as_published):
    client.subscribe("t", as_published=as_published)
    sender.send("t", b"x", retain=True)
    sender.send("t", b"x")
    assert [each.retain for each in client.receive()] == [as_published, False]


@pytest.mark.parametrize(("handling", "counts"), [(0, [1, 1]), (1, [1, 0]), (2, [0, 0])])
def test_retain_handling(client, sender, handling, counts):
    retain(sender, ["t"])
    for count in counts:
        client.subscribe("t", handling=handling)
        assert len(client.receive()) == count


def test_a_shared_subscription_gets_none(dial, sender):
    retain(sender, ["t"])
    assert found(dial, "$share/g/t") == {}


@pytest.mark.parametrize("spills", [False, True])
def test_they_outlast_a_crash_and_are_read_back_from_disk(broker, dial, sender, spills):
    retain(sender, [f"a/{n}.0" for n in range(600)])
    if spills:
        broker.spill()
    retain(sender, ["a/1.0"], b"new")
    sender.publish("a/2.0", b"", 1, retain=True)
    broker.crash()
    assert found(dial, "a/+") == {
        f"a/{n}.0": b"new" if n == 1 else b"x" for n in range(600) if n != 2
    }
    assert found(dial, "a/599.0") == {"a/599.0": b"x"}


def test_they_expire(broker, client, sender):
    sender.send("brief", b"x", retain=True, message_expiry=2)
    sender.send("long", b"x", retain=True, message_expiry=1000)
    broker.wait(3000, step_ms=1000)
    client.subscribe("#")
    assert [(m.topic, m.properties) for m in client.receive()] == [
        ("long", {"message_expiry": 997})
    ]
    broker.spill()
    broker.wait(600_000, step_ms=600_000)
    assert retained(broker).index.count == retained(broker).bodies.ready == 1


def test_a_slow_client_is_given_them_only_as_it_takes_them(broker, dial, sender):
    topics = [f"t/{n}" for n in range(300)]
    for topic in topics:
        sender.send(topic, bytes(10_000), qos=1, retain=True)
    client = dial().connect("me", receive_maximum=1)
    client.subscribe("#", qos=1)
    assert broker.ready("mqtt-subscription-meqos1") < 30
    sender.send("t/299", b"newer", retain=True)
    received = client.receive()
    assert sorted(each.topic for each in received) == sorted(topics)
    assert [each.payload for each in received if each.topic == "t/299"] == [b"newer"]


def test_quiet_topics_among_busy_ones_are_gathered_and_still_found(broker, dial, sender):
    def scatter(numbers):
        for number in numbers:
            sender.send(f"quiet/{number}", bytes(9000), qos=1, retain=True)
            broker.spill()
            retain(sender, ["busy"] * 12)

    scatter(range(50))
    slow = dial().connect(receive_maximum=1)
    slow.subscribe("quiet/#", qos=1)
    scatter(range(50, 100))
    assert len(retained(broker).bodies.pages) < 75
    assert sorted(slow.topics()) == sorted(f"quiet/{n}" for n in range(100))
    broker.crash()
    assert len(found(dial, "#")) == 101


def test_new_topics_are_refused_when_their_memory_is_used_up(broker, sender):
    retain(sender, ["old"])
    broker.node.memory.retained_bytes += broker.node.memory.quarter_bytes
    codes = [sender.publish(topic, b"x", 1, retain=True) for topic in ("new", "old")]
    assert codes == [0x97, 0x10]


@pytest.mark.parametrize("lane", [0, 1023])
def test_a_lane_that_a_repair_has_lost_does_not_stop_a_start(broker, dial, sender, lane):
    retain(sender, ["a.b", "c"])
    store = broker.node.store
    store.drop(store.contents.lanes[retained(broker).id * 1024 + lane])
    broker.settle()
    broker.crash()
    retain(dial().connect(), ["d"])
    broker.crash()
    assert sorted(found(dial, "#")) == (["a.b", "c", "d"] if lane else ["d"])


def test_the_index_agrees_with_a_dictionary():
    random, index, model = Random(1), TopicIndex(), {}
    for number in range(12_000):
        topic = "/".join(
            random.choices(["a", "ab", "b", "", "$c", "d", "e"], k=random.randint(2, 4))
        )
        if random.random() < (0.8 if number < 6000 else 0.2):
            assert index.put(topic.encode(), number) == model.get(topic, MISSING)
            model[topic] = number
        else:
            assert index.pop(topic.encode()) == model.pop(topic, MISSING)
        if number % 2000 == 0:
            for each in [b"#", b"a/#", b"a/+/b", b"+/ab/#", b"/#", b"$c/+", b"a/b", b"b/+/#"]:
                search, numbers = Search(each), []
                while not search.is_done:
                    numbers += index.step(search)
                levels = each.split(b"/")
                assert sorted(numbers) == sorted(
                    seq for name, seq in model.items() if matches(levels, name.encode())
                )
    assert index.count == len(model)


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish"])
def test_under_a_length_limit_they_all_come_and_push_out_nothing(govern, dial, sender, overflow):
    retain(sender, [f"r/{number}" for number in range(300)])
    govern(max_length=100, overflow=overflow)
    client = dial().resume("me", receive_maximum=1)
    client.subscribe("command", qos=1)
    for _ in range(40):
        sender.publish("command", qos=1)
    client.subscribe("r/#", qos=1)
    for _ in range(40):
        assert sender.publish("command", qos=1) == 0
    topics = client.topics()
    assert (topics.count("command"), len(topics)) == (80, 380)


def test_a_kept_session_gets_the_rest_after_a_crash_and_then_no_more(broker, dial, sender):
    for number in range(200):
        sender.publish(f"r/{number}", bytes(10_000), qos=1, retain=True)
    dial().resume("me", receive_maximum=1).subscribe("r/#", qos=1)
    broker.crash()
    assert len(set(dial().resume("me").topics())) == 200
    dial().resume("me")  # Its CONNACK waits for the disk.
    broker.crash()
    assert dial().resume("me").topics() == []


def test_they_need_no_timer_until_one_can_expire(broker, sender):
    idle_until_ms = broker.node.scheduler.timers.next_ms()
    retain(sender, ["t"])
    assert broker.node.scheduler.timers.next_ms() == idle_until_ms
