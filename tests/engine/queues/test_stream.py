"""Streams: where a reader starts, and what retention takes."""

import pytest

from leveret.broker.engine.queues.delivery import ACK, REJECT, RETRY
from leveret.protocol.content.tables import Timestamp
from support.rig import HOUR_MS, STREAM, dead_letters_to, refusal


def read(rig, start, count=1):
    """The offsets and numbers of the first messages from a start."""
    reader = rig.subscribe("log", {"x-stream-offset": start}, prefetch=count)
    found = [(each.headers["x-stream-offset"], each.number) for each in reader.take()]
    reader.cancel()
    return found


@pytest.mark.parametrize(
    ("start", "first"),
    [
        ("first", 0),
        ("last", 2),
        (1, 1),
        (Timestamp(1800), 1),
        (Timestamp(0), 0),
        ("90m", 2),
        ("1D", 0),
    ],
)
def test_a_reader_starts_at_an_end_an_offset_a_timestamp_or_an_interval(rig, start, first):
    rig.declare("log", STREAM)
    for number in range(3):
        rig.publish("log", [number])
        rig.wait(HOUR_MS)
    assert read(rig, start) == [(first, first)]


@pytest.mark.parametrize("start", ["next", 1000, Timestamp(1000)])
def test_a_start_past_the_end_means_next(rig, start):
    rig.declare("log", STREAM)
    rig.publish("log", [1])
    reader = rig.subscribe("log", {"x-stream-offset": start}, prefetch=9)
    rig.publish("log", [2])
    assert reader.numbers() == [2]


def test_old_messages_go_and_offsets_are_never_used_again(rig, restart):
    rig.declare("log", STREAM | {"x-max-age": "1h"})
    for number in (10, 11):
        rig.publish("log", [number])
        rig.wait(2_000_000)
    assert read(rig, "first") == read(rig, 0) == [(1, 11)]
    rig.wait(2_000_000)
    assert rig.numbers("log") == []
    restart()
    rig.publish("log", [12], expiration="1")
    rig.wait(60_000)
    assert read(rig, "first") == [(2, 12)]


def test_a_reader_that_retention_overtakes_goes_on_from_the_oldest(rig):
    rig.declare("log", STREAM | {"x-max-length-bytes": 2})
    reader = rig.subscribe("log", prefetch=1)
    rig.publish("log", [1])
    [first] = reader.take()
    rig.publish("log", [2, 3, 4, 5])
    rig.settle()
    rig.answer(first, ACK)
    assert reader.numbers() == [4]


@pytest.mark.parametrize("outcome", [ACK, REJECT, RETRY])
def test_any_outcome_only_makes_room_for_the_next(rig, outcome):
    rig.declare("log", STREAM)
    reader = rig.subscribe("log", prefetch=1)
    rig.publish("log", [1, 2])
    rig.answer(*reader.take(), outcome)
    assert (reader.numbers(), rig.numbers("log")) == ([2], [1, 2])


def test_only_what_is_on_disk_is_delivered(rig):
    stream = rig.declare("log", STREAM)
    reader = rig.subscribe("log", prefetch=9)
    rig.publish("log", [1, 2])
    rig.turn(5, disk=False)
    assert stream.traffic.deliver == 0
    assert reader.numbers() == [1, 2]


def test_it_takes_commits_and_dead_letters_and_drops_repeats(rig, tx):
    rig.declare("log", STREAM | {"x-message-deduplication": True})
    rig.declare("source", dead_letters_to("log"))
    rig.publish("log", [1], within=tx)
    tx.roll_back()
    rig.publish("log", [2, 3], within=tx, message_id="same")
    rig.commit(tx)
    rig.publish("source", [4])
    rig.resolve(rig.get("source"), REJECT)
    assert read(rig, "first", 9) == [(0, 2), (1, 4)]


@pytest.mark.parametrize("start", ["oldest", "5", "0s", 1.5, True, [0]])
def test_a_bad_offset_is_refused(rig, start):
    rig.declare("log", STREAM)
    with refusal(406, "invalid arg 'x-stream-offset'"):
        read(rig, start)


def test_nothing_takes_from_it_and_a_reader_needs_a_prefetch(rig):
    rig.declare("log", STREAM)
    with refusal(540, "basic.get not supported"):
        rig.fetch("log")
    with refusal(540, "queue.purge not supported"):
        rig.purge("log")
    with refusal(406, "consumer prefetch count is not set"):
        rig.subscribe("log")


def test_offsets_outlast_a_restart(rig, restart):
    rig.declare("log", STREAM)
    rig.publish("log", range(100), delivery_mode=1)
    assert read(rig, "last") == [(99, 99)]
    restart()
    rig.publish("log", [100])
    expected = [(offset, offset) for offset in range(101)]
    assert read(rig, 70, 999) == expected[70:]
    assert read(rig, "1h", 999) == expected


@pytest.mark.parametrize(
    ("wanted", "unfiltered", "expected"),
    [("red", False, [0]), (["blue", "red"], False, [0, 1]), ("blue", True, [1, 2, 3, 4])],
)
def test_a_filter_picks_messages_by_their_header(rig, restart, wanted, unfiltered, expected):
    rig.declare("log", STREAM)
    for number, value in enumerate(["red", "blue", None, "", ["red"]]):
        headers = {} if value is None else {"x-stream-filter-value": value}
        rig.publish("log", [number], headers=headers)
    restart()
    arguments = {"x-stream-filter": wanted, "x-stream-match-unfiltered": unfiltered}
    found = rig.subscribe("log", arguments | {"x-stream-offset": "first"}, prefetch=9).take()
    assert [each.number for each in found] == expected
    assert [each.headers["x-stream-offset"] for each in found] == expected


def test_what_a_filter_skips_uses_no_prefetch_and_is_passed_in_slices(rig):
    rig.declare("log", STREAM)
    rig.publish("log", range(3000))
    rig.publish("log", [3000], headers={"x-stream-filter-value": "red"})
    rig.settle()
    rig.subscribe("log", {"x-stream-filter": "red", "x-stream-offset": "first"}, prefetch=1)
    rig.turn(2)
    assert rig.vhost.traffic.deliver == 0
    rig.settle()
    assert rig.vhost.traffic.deliver == 1


@pytest.mark.parametrize(
    "arguments",
    [{"x-stream-filter": value} for value in (5, [], ["a", {}])]
    + [{"x-stream-filter": "a", "x-stream-match-unfiltered": "yes"}],
)
def test_a_filter_that_makes_no_sense_is_refused(rig, arguments):
    stream = rig.declare("log", STREAM)
    with refusal(406, "invalid arg 'x-stream-"):
        rig.subscribe("log", arguments, prefetch=1)
    assert not stream.consumers.all
