import pytest
from hypothesis import given

from leveret.protocol.content.errors import ConnectionFault
from leveret.protocol.content.properties import NO_TTL, Properties, Summary
from support import amqp_wire as wire
from support.wire_strategies import names, properties, quick, tables


@quick
@given(properties, properties)
def test_summary_picks_out_what_the_broker_acts_on_and_forgets_the_last(earlier, sent):
    summary = Summary()
    summary.scan(wire.encode_properties(**earlier))
    summary.scan(wire.encode_properties(**sent))
    assert summary.persistent == (sent.get("delivery_mode") == 2)
    assert summary.priority == sent.get("priority", 0)
    assert summary.ttl_ms == int(sent.get("expiration", NO_TTL))
    assert summary.reply_to == wire.to_bytes(sent.get("reply_to"))
    assert summary.user_id == wire.to_bytes(sent.get("user_id"))


@pytest.mark.parametrize("name", ["CC", "BCC", "cc", "ACC", "C", ""])
def test_only_cc_and_bcc_are_copies(name):
    summary = Summary()
    summary.scan(wire.encode_properties(headers={name: [], "inner": {"CC": []}}))
    assert summary.has_copies == (name in ("CC", "BCC"))


@quick
@given(properties)
def test_missing_or_extra_byte_is_a_syntax_error(sent):
    raw = wire.encode_properties(**sent)
    for damaged in (raw[:-1], raw + b"\x00"):
        with pytest.raises(ConnectionFault, match="SYNTAX_ERROR"):
            Summary().scan(damaged)


@quick
@given(properties, names)
def test_editing_a_property_leaves_all_other_bytes_alone(sent, address):
    editor = Properties(wire.encode_properties(**sent))
    assert editor.encode() == wire.encode_properties(**sent)
    editor.put("reply_to", address)
    editor.remove("expiration")
    sent.pop("expiration", None)
    assert editor.encode() == wire.encode_properties(**sent | {"reply_to": address})


@quick
@given(properties, tables)
def test_editing_a_header_leaves_all_other_bytes_alone(sent, headers):
    editor = Properties(wire.encode_properties(**sent | {"headers": {"BCC": []} | headers}))
    editor.remove_header("BCC")
    editor.put_header("x-delivery-count", 3)
    edited = headers | {"x-delivery-count": wire.Field("l", 3)}
    assert editor.encode() == wire.encode_properties(**sent | {"headers": edited})
