"""Whatever pamqp can say, the method codec and the direct path say in the same bytes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp import body, commands, frame, header, heartbeat
from pamqp.commands import Basic

from leveret.protocol.amqp import fast_path
from leveret.protocol.amqp.frames import CONTENT_PREFIX_BYTES
from leveret.protocol.amqp.methods import decode_method, encode_method
from leveret.protocol.amqp.writer import FrameWriter
from leveret.protocol.content.strings import make_address, short_string, split_address
from support.wire_strategies import quick, unsigned

CHANNELS, TAGS, TEXTS = unsigned(16), unsigned(63), st.text(max_size=60)
EXCHANGES = st.text("abcXYZ09-_.:", max_size=127)
VALUES = {
    "bit": st.booleans(),
    "octet": unsigned(8),
    "short": unsigned(16),
    "long": unsigned(32),
    "longlong": TAGS,
    "shortstr": TEXTS,
    "longstr": TEXTS,
    # pamqp sorts keys and narrows numbers, so the bytes agree only where it does neither.
    "table": st.dictionaries(st.text(max_size=9), TEXTS | st.booleans(), max_size=1),
}


def placed(value):
    """A frame from pamqp, and where its payload lies."""
    data = frame.marshal(value, 1)
    return data, 7, len(data) - 1


def written(writer):
    size, data = writer.size(), b"".join(writer.take())
    assert (size, writer.size()) == (len(data), 0)
    return data


@pytest.mark.parametrize("spec", commands.INDEX_MAPPING.values(), ids=lambda spec: spec.name)
@settings(quick, max_examples=10)
@given(data=st.data())
def test_method(spec, data):
    fields = {name: data.draw(VALUES[spec.amqp_type(name)]) for name in spec.attributes()}
    # Without its checks on names and reserved fields, which a broker does not make.
    theirs = object.__new__(type(spec.__name__, (spec,), {"validate": lambda _: None}))
    for name, value in fields.items():
        setattr(theirs, name, value)
    theirs.amqp_type = spec.amqp_type
    framed, start, end = placed(theirs)
    assert encode_method(spec, **fields) == framed[start:end]
    decoded = decode_method(framed, start, end)
    assert (type(decoded), dict(decoded)) == (spec, fields)


@quick
@given(EXCHANGES, TEXTS, st.booleans(), st.booleans())
def test_publish(exchange, key, mandatory, immediate):
    data, start, end = placed(Basic.Publish(0, exchange, key, mandatory, immediate))
    assert split_address(fast_path.publish_address(data, start, end)) == (exchange, key)
    assert data[end - 1] == fast_path.MANDATORY * mandatory + fast_path.IMMEDIATE * immediate


@quick
@given(TAGS, st.booleans(), st.booleans())
def test_acknowledgements(tag, multiple, requeue):
    for method, flags in [
        (Basic.Ack(tag, multiple), fast_path.MULTIPLE * multiple),
        (
            Basic.Nack(tag, multiple, requeue),
            fast_path.MULTIPLE * multiple + fast_path.NACK_REQUEUE * requeue,
        ),
        (Basic.Reject(tag, requeue), fast_path.REJECT_REQUEUE * requeue),
    ]:
        data, start, end = placed(method)
        assert (fast_path.delivery_tag(data, start, end), data[end - 1]) == (tag, flags)


@quick
@given(unsigned(64))
def test_body_size(size):
    assert fast_path.body_size(*placed(header.ContentHeader(0, size))) == size


@quick
@given(CHANNELS, TAGS, st.booleans(), st.booleans())
def test_confirm(channel, tag, accepted, multiple):
    writer = FrameWriter(4096)
    writer.confirm(channel, tag, accepted=accepted, multiple=multiple)
    method = Basic.Ack(tag, multiple) if accepted else Basic.Nack(tag, multiple, requeue=False)
    assert written(writer) == frame.marshal(method, channel)


@quick
@given(CHANNELS, st.tuples(TEXTS, TAGS, st.booleans(), EXCHANGES, TEXTS))
def test_deliver(channel, fields):
    consumer, tag, redelivered, exchange, key = fields
    writer, address = FrameWriter(4096), make_address(exchange, key)
    writer.deliver(channel, short_string(consumer), tag, address, redelivered=redelivered)
    assert written(writer) == frame.marshal(Basic.Deliver(*fields), channel)


@pytest.mark.parametrize("frame_max", [4096, 131072])
@pytest.mark.parametrize("size", [0, 1, 4088, 4089, 8176, 8192, 8193, 131064, 131065, 300_000])
def test_content(frame_max, size):
    content, room = (bytes(range(251)) * 1200)[:size], frame_max - 8
    announcement = header.ContentHeader(0, size, Basic.Properties(message_id="m"))
    pieces = [body.ContentBody(content[start : start + room]) for start in range(0, size, room)]
    writer = FrameWriter(frame_max)
    writer.content(3, announcement.marshal()[CONTENT_PREFIX_BYTES:], content)
    assert written(writer) == b"".join(frame.marshal(each, 3) for each in [announcement, *pieces])


def test_heartbeat():
    writer = FrameWriter(4096)
    writer.heartbeat()
    assert written(writer) == frame.marshal(heartbeat.Heartbeat(), 0)
