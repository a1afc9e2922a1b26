"""The reader alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leveret.protocol.content.errors import ConnectionFault
from leveret.protocol.stomp.frames import MAX_HEAD_BYTES, NAMES, FrameReader
from leveret.protocol.stomp.writer import FrameWriter


def read(data, step=None, limit=1000):
    reader, frames, step = FrameReader(limit), [], step or len(data)
    for start in range(0, len(data), step):
        reader.feed(data[start : start + step])
        frames += iter(reader.advance, None)
    return [(NAMES[each.command], each.headers, each.body) for each in frames]


@pytest.mark.parametrize("step", [1, 2, 3, 7, None])
def test_input_may_be_split_anywhere(step):
    data = (
        b"\r\n\nCONNECT\r\npasscode:a\\b:c\r\n\r\n\0\n\n"
        b"SEND\nk\\c:1\\n\\\\n\nk\\c:2\nempty:\n\nbody\n\n\0"
        b"SEND\ncontent-length:3\n\n\0\0\0\0\r\n"
    )
    assert read(data, step) == [
        ("CONNECT", {b"passcode": b"a\\b:c"}, b""),
        ("SEND", {b"k:": b"1\n\\n", b"empty": b""}, b"body\n\n"),
        ("SEND", {b"content-length": b"3"}, b"\0\0\0"),
    ]


@pytest.mark.parametrize("step", [1000, None])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "no command"),
        (b"SEND\nname\n\n\0", "no colon"),
        (b"SEND\na:\\t\n\n\0", "begins no escape"),
        (b"SEND\ncontent-length:-1\n\n", "no content-length"),
        (b"SEND\ncontent-length:1\n\nab\0", "longer than its content-length"),
        (b"SEND\ncontent-length:1001\n\n", "larger than the limit"),
        (b"SEND\n\n" + b"x" * 1001, "larger than the limit"),
        (b"SEND\n" + b"a:b\n" * 257, "over 256 headers"),
        (b"SEND\na:" + b"x" * MAX_HEAD_BYTES, "take over"),
    ],
    ids=range(9),
)
def test_a_malformed_frame_is_refused_with_its_cause(data, cause, step):
    with pytest.raises(ConnectionFault, match=cause):
        read(data, step)


TEXTS = st.text("ab:\\\r\nnc é").map(str.encode)


@given(st.dictionaries(TEXTS, TEXTS), st.binary(), st.integers(1, 9))
def test_what_is_written_is_read_back(headers, body, step):
    writer = FrameWriter()
    writer.version = b"1.2"
    writer.frame(b"SEND", headers, body)
    [(_, found, found_body)] = read(b"".join(writer.take()), step)
    found.pop(b"content-length", None)
    assert (found, found_body) == (headers, body)
