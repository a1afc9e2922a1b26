import pytest

from support.amqp_client import texts
from support.amqp_wire import Field


@pytest.fixture
def stream(ch):
    """A stream holding a, b and c at offsets 0, 1 and 2."""
    queue = ch.queue({"x-queue-type": "stream"}, durable=True)
    ch.put(queue, *"abc")
    return queue


def reader(conn, queue, arguments=None):
    channel = conn.channel()
    channel.qos(10)
    channel.consume(queue, arguments)
    return channel


def test_every_consumer_can_replay_from_first_even_after_acks(conn, stream):
    for _ in range(2):
        channel = reader(conn, stream, {"x-stream-offset": "first"})
        messages = channel.deliveries(3)
        offsets = [m.headers["x-stream-offset"] for m in messages]
        assert (texts(messages), offsets) == (list("abc"), [0, 1, 2])
        channel.ack(messages[-1], multiple=True)
        channel.close()


def test_numeric_offset_starts_exactly_there(conn, stream):
    assert texts(reader(conn, stream, {"x-stream-offset": 1}).deliveries(2)) == ["b", "c"]


def test_next_and_no_offset_see_only_new_messages(conn, ch, stream):
    readers = [reader(conn, stream, {"x-stream-offset": "next"}), reader(conn, stream)]
    ch.put(stream, "new")
    assert [channel.delivery().text for channel in readers] == ["new", "new"]


def test_stream_consumer_without_prefetch_is_406(plain, stream):
    with plain.fails(406):
        plain.consume(stream)


def test_get_and_no_ack_consumers_on_a_stream_are_540(connect, stream):
    for method in ("basic.get", "basic.consume"):
        conn = connect()
        channel = conn.channel()
        channel.qos(10)
        with conn.fails(540):
            channel.call(method, queue=stream, no_ack=True)


@pytest.mark.parametrize("start", ["1h", Field("T", 1_000_000_000)])
def test_an_interval_or_a_timestamp_reaches_back(conn, stream, start):
    assert texts(reader(conn, stream, {"x-stream-offset": start}).deliveries(3)) == list("abc")


def test_a_timestamp_in_the_future_means_next(conn, ch, stream):
    channel = reader(conn, stream, {"x-stream-offset": Field("T", 4_000_000_000)})
    ch.put(stream, "new")
    assert channel.delivery().text == "new"


def test_last_starts_at_the_latest_message(conn, stream):
    assert reader(conn, stream, {"x-stream-offset": "last"}).delivery().text == "c"


def test_deleting_a_stream_cancels_its_readers(conn, ch, stream):
    channel = reader(conn, stream)
    ch.call("queue.delete", queue=stream)
    assert channel.expect().name == "basic.cancel"


def test_a_stream_cannot_be_purged(conn, plain, stream):
    with conn.fails(540):
        plain.call("queue.purge", queue=stream)


@pytest.mark.parametrize(
    "flags", [{}, {"durable": True, "exclusive": True}, {"durable": True, "auto_delete": True}]
)
def test_a_stream_must_be_durable_and_shared(plain, flags):
    with plain.fails(406):
        plain.queue({"x-queue-type": "stream"}, **flags)


@pytest.mark.parametrize(
    "argument", [{"x-message-ttl": 1}, {"x-max-priority": 1}, {"x-max-age": "1w"}]
)
def test_an_argument_that_a_stream_cannot_take_is_406(plain, argument):
    with plain.fails(406):
        plain.queue({"x-queue-type": "stream", **argument}, durable=True)


def test_a_filter_passes_its_values_and_if_asked_the_messages_without_one(conn, ch, stream):
    for value in ("red", "blue", "red"):
        ch.put(stream, value, headers={"x-stream-filter-value": value})
    arguments = {"x-stream-offset": "first", "x-stream-filter": ["red"]}
    assert texts(reader(conn, stream, arguments).deliveries(2)) == ["red", "red"]
    arguments["x-stream-match-unfiltered"] = True
    assert texts(reader(conn, stream, arguments).deliveries(5)) == [*"abc", "red", "red"]


@pytest.mark.parametrize("offset", [-1, b"first", "01h"])
def test_unusual_ways_to_start_at_the_beginning(ch, offset):
    stream = ch.queue({"x-queue-type": "stream"}, durable=True)
    ch.put(stream, "a", "b")
    ch.qos(5)
    ch.consume(stream, {"x-stream-offset": offset})
    assert texts(ch.deliveries(2)) == ["a", "b"]


def test_exclusive_flag_of_a_consumer_is_ignored(ch):
    stream = ch.queue({"x-queue-type": "stream"}, durable=True)
    ch.qos(5)
    tags = {ch.consume(stream, exclusive=True) for _ in range(2)}
    ch.put(stream, "m")
    assert {message.consumer_tag for message in ch.deliveries(2)} == tags
