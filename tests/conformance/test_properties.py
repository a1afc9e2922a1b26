import pytest

from support.amqp_wire import Field, encode_properties

EVERY_PROPERTY = {
    "content_type": "application/json",
    "content_encoding": "gzip",
    "headers": {"k": "v"},
    "delivery_mode": 2,
    "priority": 200,
    "correlation_id": "关联",
    "reply_to": "replies",
    "expiration": "600000",
    "message_id": "m" * 255,
    "timestamp": 1_700_000_000,
    "message_type": "event",
    "user_id": None,  # Filled in with the logged-in user.
    "app_id": "app",
    "cluster_id": "cluster",
}
CASES = {
    "no-properties": {},
    "every-property": EVERY_PROPERTY,
    "present-but-empty": {"content_type": "", "headers": {}, "priority": 0, "timestamp": 0},
    "integer-widths": {
        "headers": {tag: Field(tag, 1) for tag in "bBsuIil"}
        | {"min": Field("l", -(2**63)), "max": Field("i", 2**32 - 1), "byte": Field("b", -128)}
    },
    "floats-and-decimals": {
        "headers": {"f": Field("f", 0.1), "d": 0.1, "zero": -0.0, "D": Field("D", (3, 1500))}
    },
    "non-utf8-strings": {
        "correlation_id": b"\xff\x00\xfe",
        "headers": {"S": Field("S", b"\xff\x00\xce"), "x": b"plain ascii", "empty": ""},
    },
    "millisecond-timestamps": {
        "timestamp": 1_700_000_000_123,
        "headers": {"T": Field("T", 1_700_000_000_123)},
    },
    "nested-tables-and-arrays": {
        "headers": {"n": {"list": [1, "two", None, True, [[]], {"deep": {}}], "off": False}}
    },
    "odd-and-long-keys": {"headers": {"z": 1, "k" * 255: 2, "a": 3, "键": 4, "1 $": 5}},
}


@pytest.mark.parametrize("properties", CASES.values(), ids=CASES)
def test_properties_arrive_byte_for_byte(conn, ch, properties):
    if "headers" in properties:  # RabbitMQ sorts them.
        properties = {**properties, "headers": dict(sorted(properties["headers"].items()))}
    if "user_id" in properties:
        properties = {**properties, "user_id": conn.user}
    queue = ch.queue()
    ch.put(queue, "by get", "by deliver", **properties)
    fetched = ch.get(queue)
    ch.consume(queue)
    sent = encode_properties(**properties)
    assert (fetched.raw_properties, ch.delivery().raw_properties) == (sent, sent)


def test_empty_body_has_no_body_frame(ch):
    # The client fails on a body frame that follows a header announcing size zero.
    queue = ch.queue()
    ch.put(queue, "", "next", "")
    assert ch.drain(queue) == ["", "next", ""]
