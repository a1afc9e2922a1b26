import pytest
from hypothesis import given
from hypothesis import strategies as st

from leveret.protocol.amqp.frames import FrameReader
from leveret.protocol.content.errors import ConnectionFault, Reply
from support import amqp_wire as wire
from support.wire_strategies import quick, unsigned

FRAME_MAX = 4096


def read(*chunks):
    reader, frames = FrameReader(FRAME_MAX), []
    for chunk in chunks:
        reader.feed(chunk)
        while reader.advance():
            frames.append((reader.kind, reader.channel, reader.data[reader.start : reader.end]))
    return frames


def bytewise(stream):
    return [bytes([byte]) for byte in stream]


@quick
@given(st.lists(st.tuples(st.sampled_from([1, 2, 3, 8]), unsigned(16), st.binary()), max_size=5))
def test_frames_are_the_same_whole_bytewise_and_at_every_split(frames):
    stream = b"".join(wire.frame(*frame) for frame in frames)
    assert read(stream) == read(*bytewise(stream)) == frames
    for cut in range(len(stream)):
        assert read(stream[:cut], stream[cut:]) == frames


def test_body_frame_may_be_empty_or_as_long_as_frame_max():
    frames = [(wire.BODY, 1, b""), (wire.BODY, 1, bytes(FRAME_MAX))]
    assert read(*(wire.frame(*frame) for frame in frames)) == frames


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (wire.frame(4, 0), "unknown frame type 4"),
        (wire.frame(wire.BODY, 1, b"abc")[:-1] + b"\x00", "does not end with"),
        (wire.frame(wire.BODY, 1, bytes(FRAME_MAX + 1))[:7], "4097 bytes exceeds frame_max"),
        (b"\x03\x00\x01\xff\xff\xff\xff", "4294967295 bytes exceeds frame_max"),
    ],
)
def test_broken_frame_is_501_however_it_arrives(stream, cause):
    for chunks in ([stream], bytewise(stream)):
        with pytest.raises(ConnectionFault, match=cause) as caught:
            read(*chunks)
        assert caught.value.reply == Reply.FRAME_ERROR
