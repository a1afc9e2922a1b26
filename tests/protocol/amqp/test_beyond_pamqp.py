"""Ordinary traffic for a broker, which pamqp alters or fails on."""

import pytest
from pamqp import commands

from leveret.protocol.amqp.methods import decode_method, encode_close, encode_method
from leveret.protocol.content.errors import ConnectionFault, precondition_failed
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import sized
from leveret.protocol.content.tables import Timestamp, decode_table, encode_table
from support import amqp_wire as wire
from support.sockless import SocklessBroker

NOT_UTF8 = b"\xff\xfe".decode("utf-8", "surrogateescape")


@pytest.mark.parametrize("name", ["前端", "a=b", "x" * 200, NOT_UTF8], ids=ascii)
def test_any_name_survives_decoding_and_encoding(name):
    fields = {"queue": name, "exchange": name, "routing_key": name, "arguments": {name: name}}
    payload = wire.encode_method("queue.bind", **fields)
    decoded = decode_method(payload, 0, len(payload))
    assert dict(decoded) == {"ticket": 0, "nowait": False, **fields}
    assert encode_method(commands.Queue.Bind, **dict(decoded)) == payload


def test_table_keeps_its_order_long_keys_and_precision():
    raw = wire.encode("table", {"z" * 255: wire.Field("l", 1), "a": 0.1})[4:]
    assert encode_table(decode_table(raw)) == raw


@pytest.mark.parametrize("instant", [1_700_000_000_000, 1_700_000_000_000_000_000])
def test_timestamp_keeps_its_unit(instant):
    headers = {"at": wire.Field("T", instant)}
    raw = wire.encode_properties(timestamp=instant, headers=headers, correlation_id=NOT_UTF8)
    assert Properties(raw).decode() == {
        "headers": {"at": Timestamp(instant)},
        "correlation_id": NOT_UTF8,
        "timestamp": instant,
    }


def test_body_frames_of_length_zero_add_nothing():
    client = SocklessBroker().connect()
    client.write(wire.method_frame(1, "basic.publish", mandatory=True) + wire.header_frame(1, 2))
    for piece in (b"", b"a", b"", b"b"):
        client.write(wire.frame(wire.BODY, 1, piece))
    assert [each.body for each in client.methods()] == [b"ab"]


@pytest.mark.parametrize("prefix", ["", "a", "ab"])
def test_long_reply_text_is_cut_between_characters(prefix):
    error = precondition_failed(prefix + "前" * 100)
    text = wire.decode_method(encode_close(commands.Channel.Close, error, 0)).reply_text
    assert text.endswith("前...")
    assert 253 <= len(text.encode()) <= 255


def test_tables_nested_2000_deep_are_a_syntax_error():
    raw = b""
    for _ in range(2000):
        raw = b"\x01kF" + sized(raw)
    with pytest.raises(ConnectionFault, match=r"SYNTAX_ERROR.*nested more than 64 deep"):
        decode_table(raw)
