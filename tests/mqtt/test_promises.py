"""What each answer means: on disk, and at QoS 2 exactly once."""

import pytest


@pytest.fixture
def kept(dial):
    client = dial().resume("kept")
    client.subscribe("t", qos=2)
    return client


@pytest.mark.parametrize(("qos", "answer"), [(1, "PUBACK"), (2, "PUBREC")])
@pytest.mark.parametrize(
    "fields", [{"topic": "t"}, {"topic": "u", "payload": b"x", "retain": True}]
)
def test_an_answer_waits_for_the_disk(broker, kept, sender, qos, answer, fields):
    broker.stall_disk()
    sender.send(qos=qos, **fields)
    assert sender.read() == []
    broker.free_disk()
    assert sender.kinds() == [answer]


def test_an_answer_does_not_wait_where_nothing_is_kept(broker, client, sender):
    client.subscribe("t", qos=1)
    broker.stall_disk()
    assert sender.publish("t", qos=1) == sender.publish("t", qos=2) == 0


def test_answers_keep_their_order(broker, kept, sender):
    broker.stall_disk()
    for packet_id, topic in enumerate(["t", "nowhere", "t"], 1):
        sender.send("nowhere")
        sender.send(topic, qos=1, packet_id=packet_id)
    broker.free_disk()
    assert [(each.packet_id, each.code) for each in sender.read()] == [(1, 0), (2, 0x10), (3, 0)]


def test_a_kept_session_is_answered_only_once_its_changes_are_safe(broker, dial, kept):
    broker.stall_disk()
    new = dial()
    new.socket.write(new.codec.connect("new", session_expiry=9))
    kept.socket.write(kept.codec.subscribe(["u"]))
    assert new.read() == kept.read() == []
    broker.free_disk()
    assert (new.kinds(), kept.kinds()) == (["CONNACK"], ["SUBACK"])


def test_a_repeated_publish_is_taken_once_even_after_a_crash(broker, dial, kept):
    dial().resume("sender").send("t", b"once", qos=2, packet_id=7)
    broker.crash()
    sender = dial().resume("sender")
    sender.send("t", b"once", qos=2, packet_id=7, dup=True)
    sender.answer("PUBREL", 7)
    sender.answer("PUBREL", 7)
    assert [(each.kind, each.code) for each in sender.read()] == [
        ("PUBREC", 0),
        ("PUBCOMP", 0),
        ("PUBCOMP", 0x92),
    ]
    broker.crash()
    dial().resume("sender").send("t", b"another", qos=2, packet_id=7)
    assert dial().resume("kept").payloads() == [b"once", b"another"]


def test_each_step_of_qos_2_waits_for_the_disk(broker, dial, kept):
    def after_the_disk(act, client):
        broker.stall_disk()
        act()
        assert client.read() == []
        broker.free_disk()
        return client.read()[0]

    sender = dial().resume("sender")
    publish = after_the_disk(lambda: sender.send("t", qos=2), kept)
    assert sender.kinds() == ["PUBREC"]
    assert after_the_disk(lambda: sender.answer("PUBREL", 1), sender).kind == "PUBCOMP"
    assert after_the_disk(lambda: kept.answer("PUBREC", publish.packet_id), kept).kind == "PUBREL"


@pytest.mark.parametrize("crashes", [False, True])
def test_qos_2_goes_on_where_it_was(broker, dial, kept, sender, crashes):
    for payload in (b"received", b"unanswered"):
        sender.publish("t", payload, 2, message_expiry=1)
    first, second = kept.read()
    kept.answer("PUBREC", first.packet_id)
    kept.vanish()
    broker.spill()
    if crashes:
        broker.crash()
    broker.wait(5000, step_ms=1000)
    client = dial().resume("kept", receive_maximum=1)
    [release] = client.read()
    assert (release.kind, release.packet_id) == ("PUBREL", first.packet_id)
    client.answer("PUBCOMP", first.packet_id)
    [again] = client.read()
    assert (again.packet_id, again.payload, again.dup) == (second.packet_id, b"unanswered", True)


def test_a_shared_message_of_qos_2_waits_for_the_session_that_was_sent_it(broker, dial, sender):
    dial().resume("first").subscribe("$share/g/t", qos=2)
    sender.publish("t", b"job", 2)
    broker.crash()
    second = dial().connect()
    second.subscribe("$share/g/t", qos=2)
    assert second.read() == []
    assert dial().resume("first").payloads() == [b"job"]


def test_a_full_queue_refuses_qos_2_for_all_so_that_it_can_be_sent_again(
    govern, kept, client, sender
):
    client.subscribe("t", qos=2)
    kept.disconnect()
    govern("kept", max_length=0, overflow="reject-publish")
    sender.send("t", qos=2, packet_id=9)
    assert sender.take("PUBREC").code == sender.publish("t", b"partly", qos=1) == 0x97
    govern("kept", max_length=1, overflow="reject-publish")
    sender.send("t", b"whole", qos=2, packet_id=9)
    assert client.payloads() == [b"partly", b"whole"]


def test_before_version_5_a_refusal_closes_the_connection_with_no_answer(govern, dial, kept):
    kept.disconnect()
    govern("kept", max_length=0, overflow="reject-publish")
    sender = dial(4).connect()
    sender.send("t", qos=1)
    assert sender.read() == []
    assert sender.socket.is_gone


def test_a_wide_fan_out_is_answered_in_order(broker, dial, sender):
    broker.node.fanout_width = 1
    clients = [dial().resume(str(number)) for number in range(3)]
    for each in clients:
        each.subscribe("t", qos=2)
    publishes = [sender.codec.publish("t", b"%d" % n, n % 3, n) for n in range(1, 5)]
    sender.socket.write(b"".join(publishes))
    assert [(each.kind, each.packet_id) for each in sender.read()] == [
        ("PUBACK", 1),
        ("PUBREC", 2),
        ("PUBACK", 4),
    ]
    assert [each.payloads() for each in clients] == [[b"1", b"2", b"3", b"4"]] * 3


def test_a_message_that_is_not_marked_as_a_duplicate_is_new_whatever_its_id(dial, kept):
    for payload, is_marked in ((b"old", False), (b"new", False), (b"new", True)):
        device = dial().resume("forgetful")
        device.send("t", payload, qos=2, packet_id=1, dup=is_marked)
        assert device.take("PUBREC").code == 0
    assert kept.payloads() == [b"old", b"new"]


def test_qos_2_is_all_or_none_in_a_fan_out_that_takes_turns(broker, govern, dial, kept):
    broker.node.fanout_width = 1
    full = dial().resume("full")
    full.subscribe("t", qos=2)
    full.disconnect()
    govern("full", max_length=1, overflow="reject-publish")
    senders = {name: dial().resume(name) for name in (b"a", b"b")}
    for name, each in senders.items():
        each.socket.unsent.append(each.codec.publish("t", name, qos=2))
    broker.settle()
    taken = [name for name, each in senders.items() if each.take("PUBREC").code == 0]
    assert kept.payloads() == taken != []


def test_an_unanswered_message_keeps_its_qos_when_its_subscription_is_gone(dial, kept, sender):
    sender.publish("t", qos=1)
    first = kept.take("PUBLISH")
    kept.unsubscribe("t")
    kept.subscribe("other", qos=0, subscription_ids=[7])
    again = dial().resume("kept").take("PUBLISH")
    assert (again.qos, again.packet_id, again.properties) == (1, first.packet_id, {})
