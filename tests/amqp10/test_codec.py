"""The type system, held equal to Qpid Proton's, and the frames around it."""

import struct
import tracemalloc
import uuid
from io import BytesIO

import proton
import pytest
from hypothesis import given
from hypothesis import strategies as st
from proton import UNDESCRIBED, Array, Data, Described, symbol, ulong

from leveret.protocol.amqp10 import encoding, values
from leveret.protocol.amqp10.annex import Annex, is_annex_of, make_annex
from leveret.protocol.amqp10.errors import Fault
from leveret.protocol.amqp10.fields import MAX_DEPTH, from_field, read_table
from leveret.protocol.amqp10.frames import FRAME_MAX, FrameReader
from leveret.protocol.amqp10.sections import Sections, least_size
from leveret.protocol.amqp10.to_amqp091 import to_properties
from leveret.protocol.amqp10.values import first_value
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.properties import Summary
from leveret.protocol.content.tables import encode_value
from support.amqp10 import AMQP_HEADER, bare, decode, encode, frame, message, section, symbolic
from support.wire_strategies import quick


def _whole(kind, bits, signed):
    low = -(2 ** (bits - 1)) if signed else 0
    return (st.integers(low, low + 2**bits - 1) | st.integers(0, 2)).map(kind)


TEXTS = st.text(max_size=8) | st.text("aé", min_size=120, max_size=300)
SYMBOLS = st.text("ax-", max_size=300).map(symbol)
BY_TYPE = {
    Data.BOOL: st.booleans(),
    Data.UBYTE: _whole(proton.ubyte, 8, False),
    Data.USHORT: _whole(proton.ushort, 16, False),
    Data.UINT: _whole(proton.uint, 32, False),
    Data.ULONG: _whole(ulong, 64, False),
    Data.BYTE: _whole(proton.byte, 8, True),
    Data.SHORT: _whole(proton.short, 16, True),
    Data.INT: _whole(proton.int32, 32, True),
    Data.LONG: _whole(int, 64, True),
    Data.TIMESTAMP: _whole(proton.timestamp, 64, True),
    Data.FLOAT: st.floats(width=32, allow_nan=False).map(proton.float32),
    Data.DOUBLE: st.floats(allow_nan=False),
    Data.CHAR: st.characters(codec="utf-8").map(proton.char),
    Data.UUID: st.uuids(),
    Data.BINARY: st.binary(max_size=300),
    Data.STRING: TEXTS,
    Data.SYMBOL: SYMBOLS,
}
SIMPLE = st.one_of(st.none(), *BY_TYPE.values())
ARRAYS = st.one_of(
    st.lists(items, max_size=4).map(lambda found, kind=kind: Array(UNDESCRIBED, kind, *found))
    for kind, items in BY_TYPE.items()
)
ANY = st.recursive(
    SIMPLE | ARRAYS,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(TEXTS, inner, max_size=4)
        | st.builds(
            Described, st.just(symbol("own")) | st.integers(999).map(lambda _: ulong(999)), inner
        )
    ),
    max_leaves=8,
)


def _read(value):
    """As plain Python, without descriptors."""
    if value.type < values.LIST:
        return value.simple()
    items = value.items(value.type)
    found = [_read(items) for _ in iter(items.advance, False)]
    return dict(zip(found[::2], found[1::2], strict=True)) if value.type == values.MAP else found


def _plain(value):
    if isinstance(value, Described):
        return _plain(value.value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    items = value.elements if isinstance(value, Array) else value
    return [_plain(item) for item in items] if isinstance(value, (list, Array)) else value


@quick
@given(ANY)
def test_what_proton_encodes_is_read_as_the_same(value):
    raw = encode(value)
    assert (_read(first_value(raw)), first_value(raw).end) == (_plain(value), len(raw))


@quick
@given(ANY, st.data())
def test_a_value_that_is_cut_short_is_refused(value, data):
    raw = encode(value)
    if len(raw) > 1:
        with pytest.raises(Fault, match="runs past"):
            first_value(raw[: data.draw(st.integers(1, len(raw) - 1))])


@quick
@given(TEXTS, st.binary(max_size=300), st.integers(0, 255), st.lists(TEXTS, min_size=1, max_size=3))
def test_what_is_written_is_decoded_by_proton_as_the_same(text, content, number, texts):
    written = [
        (encoding.string(text), text),
        (encoding.binary(content), content),
        (encoding.symbol("s" * number), symbol("s" * number)),
        (encoding.ubyte(number), proton.ubyte(number)),
        (encoding.ushort(number), proton.ushort(number)),
        (encoding.uint(number << 24), proton.uint(number << 24)),
        (encoding.ulong(number << 56), ulong(number << 56)),
        (encoding.timestamp(-number), proton.timestamp(-number)),
        (encoding.strings(texts), Array(UNDESCRIBED, Data.STRING, *texts)),
        (encoding.map_of([encoding.string(text), encoding.NULL]), {text: None}),
    ]
    raw = encoding.list_of([each for each, _ in written])
    found, size = decode(raw)
    assert [(type(each), each) for each in found] == [(type(e), e) for _, e in written]
    assert size == len(raw)


@quick
@given(st.dictionaries(st.text("ab"), ANY, max_size=3))
def test_any_map_makes_a_table_that_converts_back(entries):
    table = read_table(first_value(encode(entries)))
    assert decode(from_field(encode_value(table)))[0].keys() == entries.keys()


IDS = (
    st.none() | st.one_of([BY_TYPE[each] for each in (Data.ULONG, Data.UUID, Data.BINARY)]) | TEXTS
)
BODIES = st.one_of(
    st.lists(st.binary(max_size=300).map(lambda each: section(0x75, each)), max_size=3),
    st.lists(st.lists(SIMPLE, max_size=2).map(lambda each: section(0x76, each)), min_size=1),
    ANY.map(lambda each: [section(0x77, each)]),
).map(b"".join)


@quick
@given(
    IDS,
    st.dictionaries(TEXTS, ANY, max_size=3),
    st.dictionaries(SYMBOLS, ANY),
    BODIES,
    st.booleans(),
)
def test_an_annex_gives_back_every_byte(identifier, application, annotations, body, has_footer):
    kept = bare(correlation_id=identifier, application=application)[:-5] + body
    kept += section(0x78, symbolic({"x-sum": 1})) if has_footer else b""
    raw = section(0x72, annotations) + kept
    sections = Sections(raw, 0, len(raw))
    properties = to_properties(sections)
    Summary().scan(properties)
    annex = make_annex(sections, properties)
    assert b"".join(Annex(annex).around(sections.body())) == kept
    assert is_annex_of(annex, properties, sections.body())
    assert not is_annex_of(annex, properties, sections.body() + b"!")


def _nested(depth):
    return {"k": _nested(depth - 1)} if depth else None


def _table_of(raw):
    return read_table(first_value(encoding.map_of([encoding.string("k"), raw])))


def test_nesting_has_a_limit():
    assert _table_of(encode(_nested(MAX_DEPTH - 1)))
    with pytest.raises(Fault, match="nested more than"):
        _table_of(encode(_nested(MAX_DEPTH)))


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"\xf0" + struct.pack(">II", 5, 2**32 - 1) + b"\x40", "take no bytes"),
        (b"\xd0" + struct.pack(">II", 4, 9), "runs past"),
        (b"\xb0\xff\xff\xff\xff", "runs past"),
        (b"\xc1\x02\x01\x40", "key with no value"),
        (b"\x00\x40" * 5000 + b"\x40", "too many descriptors"),
        (b"\x00\x00\x40\x40\x40", "unknown format code"),
        (b"\x57\x00", "unknown format code"),
    ],
)
def test_a_value_that_lies_is_refused(raw, cause):
    with pytest.raises(Fault, match=cause):
        _table_of(raw)


def test_a_descriptor_may_be_a_symbol():
    raw = encode(Described(symbol("amqp:data:binary"), b"body"))
    assert Sections(raw, 0, len(raw)).body() == b"body"


def test_the_body_of_a_message_that_was_put_together_is_not_copied():
    raw = message(bytes(4_000_000), {"x-k": 1}, subject="s")
    tracemalloc.start()
    (whole := BytesIO()).write(raw)
    sections = Sections(whole.getvalue(), 0, whole.tell())
    body = sections.take_body(whole)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (body, peak_bytes < 6_000_000) == (bytes(4_000_000), True)


def test_the_start_of_a_message_tells_its_size():
    raw = message(bytes(100_000), message_id=uuid.uuid4())
    assert least_size(raw, 0, 100) == len(raw)


def _frames(chunks):
    reader, found = FrameReader(), []
    for chunk in chunks:
        reader.feed(chunk)
        while reader.advance():
            found.append((reader.kind, reader.channel, reader.data[reader.start : reader.end]))
    return found


@pytest.mark.parametrize("size", [1, 3, 8, 9, 50])
def test_frames_are_the_same_however_they_are_split(size):
    extended = struct.pack(">IBBH", 13, 3, 0, 7) + b"skip!"
    stream = frame("init") + AMQP_HEADER + frame("transfer", b"x" * 70, 3) + extended
    whole = _frames([stream])
    assert [each[:2] for each in whole] == [(1, 0), (-1, 0), (0, 3), (0, 7)]
    assert whole[-1][2] == b"!"
    assert _frames(stream[start : start + size] for start in range(0, len(stream), size)) == whole


@pytest.mark.parametrize(("size", "offset"), [(FRAME_MAX + 1, 2), (7, 2), (8, 1), (12, 4)])
def test_a_frame_is_refused_by_its_prefix(size, offset):
    with pytest.raises(AmqpError, match="FRAME_ERROR"):
        _frames([struct.pack(">IBBH", size, offset, 0, 0)])
