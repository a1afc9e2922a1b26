import time

import pytest

from support.amqp_client import eventually, texts
from support.amqp_wire import Field

STREAM = {"x-queue-type": "stream"}


def read(ch, stream, start, count):
    """The offsets and bodies of the first messages from a start."""
    reader = ch.connection.channel()
    reader.qos(count)
    reader.consume(stream, {"x-stream-offset": start})
    found = [(each.headers["x-stream-offset"], each.text) for each in reader.deliveries(count)]
    reader.close()
    return found


def test_a_reader_starts_at_the_last_a_timestamp_or_an_interval(embedded, ch):
    stream = ch.queue(STREAM, durable=True)
    for body in "abc":
        ch.put(stream, body)
        embedded.advance(3600)
    half_past = Field("T", int(time.time()) + 1800)
    starts = ["last", half_past, "90m", "1D", Field("T", 0)]
    assert [read(ch, stream, start, 1)[0][1] for start in starts] == list("cbcaa")


def test_retention_frees_the_disk(daemon):
    ch = daemon.connect().channel(confirm=True)
    stream = ch.queue(STREAM | {"x-max-length-bytes": 2 << 20}, durable=True)
    ch.put(stream, *[bytes(1 << 20)] * 100)

    def pack_bytes():
        return sum(path.stat().st_size for path in daemon.data_dir.glob("*.pack"))

    eventually(lambda: pack_bytes() < 40 << 20, "old packs to go")


def test_a_live_reader_misses_nothing_while_commits_lag(daemon):
    ch, reader = daemon.connect().channel(), daemon.connect().channel()
    stream = ch.queue(STREAM, durable=True)
    reader.qos(5000)
    reader.consume(stream)
    bodies = [str(number) for number in range(5000)]
    ch.put(stream, *bodies)
    assert texts(reader.deliveries(len(bodies))) == bodies


@pytest.mark.parametrize("spilled", [False, True])
def test_offsets_outlast_a_kill(daemon, spill, spilled):
    ch = daemon.connect().channel()
    stream = ch.queue(STREAM, durable=True)
    ch.put(stream, *map(str, range(1000)))
    expected = [(offset, str(offset)) for offset in range(1001)]
    ch.assert_count(stream, 1000)
    assert read(ch, stream, "last", 1) == [(999, "999")]  # So it is on disk.
    if spilled:
        spill(daemon)
    daemon.kill()
    ch = daemon.start().connect().channel(confirm=True)
    ch.put(stream, "1000")
    assert read(ch, stream, 700, 301) == expected[700:]
    assert read(ch, stream, "1h", 1001) == expected
