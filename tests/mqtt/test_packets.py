import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.protocol.mqtt.reader import PacketReader
from leveret.protocol.mqtt.reasons import MqttFault
from support.mqtt import Codec, packet, string, variable

V5 = Codec()
MALFORMED, PROTOCOL_ERROR = 0x81, 0x82


def read_all(pieces):
    reader, found = PacketReader(2**22), []
    for piece in pieces:
        reader.feed(piece)
        while each := reader.advance():
            content = getattr(each, "topic", None), getattr(each, "payload", None)
            found.append((each.kind, each.packet_id, each.properties.pairs, *content))
    assert not reader.has_more()
    assert reader.partial_bytes() == 0
    return found


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([0, 1, 120, 16_384, 300_000]), max_size=3), st.randoms())
def test_packets_are_the_same_however_they_are_split(sizes, random):
    payloads = [bytes(range(251)) * (size // 251) + b"x" * (size % 251) for size in sizes]
    packets = [V5.publish("a/b", each, 1, 7, user=[("k", "v")]) for each in payloads]
    data = V5.connect() + V5.subscribe(["#"]) + b"".join(packets) + packet("PINGREQ")
    cuts = [random.randrange(random.choice([80, len(data)])) for _ in range(12)]
    edges = [0, *sorted(cuts), len(data)]
    found = read_all(data[start:end] for start, end in zip(edges, edges[1:], strict=False))  # noqa: RUF007
    assert found == read_all([data])
    assert found[2:-1] == [(0x30, 7, [(b"k", b"v")], b"a/b", each) for each in payloads]


def test_packets_may_come_a_byte_at_a_time():
    data = V5.connect() + V5.publish("t", b"x" * 200) + packet("PINGREQ") + V5.disconnect()
    assert read_all(bytes([each]) for each in data) == read_all([data])


def test_a_size_is_refused_before_anything_is_kept():
    with pytest.raises(MqttFault, match="larger than the limit of 65536"):
        read_all([b"\x10" + variable(70_000)])
    with pytest.raises(MqttFault, match="larger than the limit of 262144"):
        read_all([V5.connect(), b"\x82" + variable(300_000)])


def test_a_large_payload_is_held_only_once():
    pieces = [
        V5.connect(),
        b"\x30" + variable(4 + 2**21) + string("t") + b"\0",
        *[bytes(2**16)] * 32,
    ]
    tracemalloc.start()
    [_, (*_, payload)] = read_all(pieces)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(payload) == 2**21
    assert peak_bytes < 1.5 * 2**21


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (V5.connect(), PROTOCOL_ERROR),
        (b"\x00\x00", MALFORMED),
        (packet("CONNACK", b"\0\0\0"), MALFORMED),
        (packet("AUTH"), MALFORMED),
        (packet("PINGREQ", b"x"), MALFORMED),
        (packet("PINGREQ", flags=1), MALFORMED),
        (b"\x30\xff\xff\xff\xff\x01", MALFORMED),
        (b"\x30\xff\xff\xff\x7f", 0x95),
        (b"\x60\x02\x00\x01", MALFORMED),
        (packet("PUBLISH", b"\0\x09short"), MALFORMED),
        (packet("PUBLISH", string("t") + b"\0\1\0", flags=6), MALFORMED),
        (packet("PUBLISH", string("t") + b"\x04\x01\x01\x01\x01"), PROTOCOL_ERROR),
        (V5.publish("t", dup=True), MALFORMED),
        (V5.publish("t", qos=1, packet_id=0), PROTOCOL_ERROR),
        (V5.publish(""), PROTOCOL_ERROR),
        (V5.publish("a/+"), 0x90),
        (V5.publish("a/#"), 0x90),
        (V5.publish("a" * 256), 0x90),
        (V5.publish("." * 86), 0x90),
        (V5.publish(b"a\xff"), MALFORMED),
        (V5.publish(b"a\xed\xa0\x80"), MALFORMED),
        (V5.publish("a\0"), MALFORMED),
        (V5.publish("t", subscription_ids=[1]), MALFORMED),
        (V5.publish("t", payload_format=2), PROTOCOL_ERROR),
        (V5.publish("t", response_topic="a/#"), PROTOCOL_ERROR),
        (V5.publish("t", topic_alias=0), 0x94),
        (V5.publish("t", topic_alias=17), 0x94),
        (V5.publish("", topic_alias=1), PROTOCOL_ERROR),
        (V5.publish("t", user=[("k", "v" * 60_000)] * 2), 0x95),
        (V5.publish("t", user=[("k", "v" * 60_000)] * 3), 0x95),
        (V5.subscribe([]), PROTOCOL_ERROR),
        (V5.subscribe(["t"], 3), MALFORMED),
        (V5.subscribe(["t"], 0x30), MALFORMED),
        (V5.subscribe(["t"], subscription_ids=[0]), PROTOCOL_ERROR),
        (V5.subscribe(["$share/g/t"], 4), PROTOCOL_ERROR),
        (V5.disconnect(session_expiry=5), PROTOCOL_ERROR),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_packet_closes_only_its_connection_with_its_code(client, sender, data, code):
    client.socket.write(data)
    assert client.farewell() == code
    assert sender.publish("t", qos=1) == 0x10


def test_before_version_5_a_bad_packet_gets_no_answer(dial):
    client = dial(4).connect()
    client.send("a/+")
    assert client.read() == []
    assert client.socket.is_gone


@pytest.mark.parametrize(
    "data", [b"GET / HTTP/1.1\r\n\r\n", packet("CONNECT", string("hj") + b"\4")]
)
def test_another_protocol_gets_no_answer(dial, data):
    client = dial()
    client.socket.write(data)
    assert client.socket.is_gone
    assert not client.socket.unread


def test_a_half_sent_packet_times_out(broker, client):
    client.socket.write(V5.publish("t", bytes(10**6))[:-1])
    broker.wait(61_000, step_ms=1000)
    assert client.take("DISCONNECT").properties["reason"].startswith(b"no more of a half-sent")
