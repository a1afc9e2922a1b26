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


def test_a_reader_starts_at_the_last_a_timestamp_or_an_interval(broker, ch):
    stream = ch.queue(STREAM, durable=True)
    for body in "abc":
        ch.put(stream, body)
        broker.advance(3600)
    half_past = Field("T", int(time.time()) + 1800)
    starts = ["last", half_past, "90m", "1D", Field("T", 0)]
    assert [read(ch, stream, start, 1)[0][1] for start in starts] == list("cbcaa")


def test_old_messages_go_and_offsets_are_never_used_again(broker, connect, ch):
    stream = ch.queue(STREAM | {"x-max-age": "1h"}, durable=True)
    for body in "ab":
        ch.put(stream, body)
        broker.advance(2000)
    assert read(ch, stream, "first", 1) == read(ch, stream, 0, 1) == [(1, "b")]
    broker.advance(2000)
    broker.wait_for(stream, 0, timeout=0)
    broker.restart()
    ch = connect()
    ch.put(stream, "c", expiration="1")
    broker.advance(60)
    assert read(ch, stream, "first", 1) == [(2, "c")]


def test_a_reader_that_retention_overtakes_goes_on_from_the_oldest(ch):
    stream = ch.queue(STREAM | {"x-max-length-bytes": 2}, durable=True)
    ch.qos(1)
    ch.consume(stream)
    ch.put(stream, "a")
    first = ch.delivery()
    ch.put(stream, *"bcde")
    ch.ack(first)
    assert ch.delivery().text == "d"


def test_an_offset_past_the_end_means_next(ch):
    stream = ch.queue(STREAM, durable=True)
    ch.qos(1)
    ch.consume(stream, {"x-stream-offset": 1000})
    ch.put(stream, "new")
    assert ch.delivery().text == "new"


@pytest.mark.parametrize("requeue", [False, True])
def test_a_reject_only_makes_room_for_the_next(ch, requeue):
    stream = ch.queue(STREAM, durable=True)
    ch.qos(1)
    ch.consume(stream)
    ch.put(stream, *"ab")
    ch.reject(ch.delivery(), requeue=requeue)
    assert (ch.delivery().text, ch.count(stream)) == ("b", 2)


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


def test_it_takes_commits_and_dead_letters_and_drops_repeats(ch, tx):
    stream = ch.queue(STREAM | {"x-message-deduplication": True}, durable=True)
    source = ch.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": stream})
    tx.put(stream, "undone")
    tx.call("tx.rollback")
    tx.put(stream, "done", "repeat", message_id="1")
    tx.call("tx.commit")
    ch.put(source, "dead")
    ch.reject(ch.get(source), requeue=False)
    assert read(ch, stream, "first", 2) == [(0, "done"), (1, "dead")]


@pytest.mark.parametrize("start", ["oldest", "5", "0s", -1, 1.5, True, [0]])
def test_a_bad_offset_is_406(ch, start):
    stream = ch.queue(STREAM, durable=True)
    ch.qos(1)
    with ch.fails(406, "invalid arg 'x-stream-offset'"):
        ch.consume(stream, {"x-stream-offset": start})


@pytest.mark.parametrize(
    ("name", "value"),
    [("x-max-age", 60), ("x-max-age", "1w"), ("x-max-length-bytes", -1), ("x-retry-delay", 1)],
)
def test_a_bad_argument_is_406(ch, name, value):
    with ch.fails(406, f"invalid arg '{name}'"):
        ch.queue(STREAM | {name: value}, durable=True)


@pytest.mark.parametrize("spilled", [False, True])
def test_offsets_outlast_a_restart(daemon, restart, spill, spilled):
    ch = daemon.connect().channel()
    stream = ch.queue(STREAM, durable=True)
    ch.put(stream, *map(str, range(1000)))
    expected = [(offset, str(offset)) for offset in range(1001)]
    ch.assert_count(stream, 1000)
    assert read(ch, stream, "last", 1) == [(999, "999")]  # So it is on disk.
    if spilled:
        spill(daemon)
    ch = restart()
    ch.put(stream, "1000")
    assert read(ch, stream, 700, 301) == expected[700:]
    assert read(ch, stream, "1h", 1001) == expected
