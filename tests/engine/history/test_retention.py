"""Policies that turn history on and off, and all that bounds it."""

import pytest

from leveret.broker.engine.core.memory import HISTORY_BYTES
from leveret.broker.engine.queues.delivery import ACK
from leveret.storage.sizes import MIB
from support.rig import HOUR_MS, MINUTE_MS

KEEP = {"x-history-age": "1h"}
ON = {"history-age": "1h"}


def churn(rig, queue, numbers, size=1000):
    for first in numbers[::10]:
        rig.publish(queue, range(first, first + 10), size=size)
        rig.resolve(rig.get(queue, 10), ACK)
        rig.turn()
    rig.settle()


def rewound(rig, queue):
    rig.rewind(queue, "dead")
    return rig.drain("dead")


def test_a_policy_takes_in_the_backlog(rig, restart):
    rig.declare("q")
    rig.publish("q", range(3))
    rig.drain("q")
    rig.publish("q", range(3, 300), message_id="old")
    held = rig.get("q", 2)
    rig.spill()
    rig.wait(1000)
    rig.set_policy("q", ON)
    rig.publish("q", range(300, 320))
    rig.turn(3)
    rig.resolve(held, ACK)
    rig.resolve(rig.get("q", 50), ACK)
    restart()
    rig.purge("q")

    assert rewound(rig, "q") == list(range(3, 320))
    found = rig.look_up(message_id="old", queue="q")
    assert [each.time for each in found.events() if each.event == "enqueued"] == [1] * 297
    assert (found.gaps()[0].until, found.gaps()[0].reason) == (1001, "history was off")


def test_a_purge_waits_until_the_backlog_is_copied(rig):
    queue, done = rig.declare("q"), []
    rig.publish("q", range(300))
    rig.spill()
    rig.set_policy("q", ON)
    assert not queue.catch_up(lambda: done.append(queue.purge()))
    rig.settle()
    assert (done, rewound(rig, "q")) == ([300], list(range(300)))


def test_a_consumer_that_outruns_the_copying_loses_no_body(rig):
    rig.declare("q")
    rig.publish("q", range(100))
    rig.set_policy("q", ON)
    rig.resolve(rig.get("q", 100), ACK)
    assert rewound(rig, "q") == list(range(100))


def test_turning_it_off_erases_it_and_it_can_begin_again(rig, restart):
    rig.declare("q")
    rig.set_policy("q", ON)
    rig.publish("q", range(30))
    rig.resolve(rig.get("q", 10), ACK)
    rig.spill()
    rig.set_policy("q", None)
    assert (len(rig.store.contents.lanes), rig.node.memory.index_bytes) == (1, 0)
    rig.set_policy("q", ON)
    restart()
    rig.purge("q")
    assert rewound(rig, "q") == list(range(10, 30))


def test_the_shorter_age_wins_and_applies_at_once(rig):
    rig.declare("q", KEEP)
    churn(rig, "q", range(10))
    rig.set_policy("q", {"history-age": "1D"})
    assert rig.vhost.queues["q"].history.age_ms == HOUR_MS
    rig.wait(2 * MINUTE_MS)
    rig.set_policy("q", {"history-age": "1m"})
    rig.settle()
    assert rig.node.histories.size_bytes == 0


def test_a_longer_age_shows_what_had_gone_as_a_gap(rig, restart):
    rig.set_policy("q", {"history-age": "1m"})
    rig.declare("q")
    rig.set_policy("q", {"history-age": "2m"})
    assert rig.look_up(queue="q").gaps() == [], "nothing was too old yet"
    churn(rig, "q", range(10))
    rig.wait(10 * MINUTE_MS)
    horizon_ms = rig.vhost.queues["q"].history.horizon_ms()
    rig.set_policy("q", ON)
    restart()
    [gap] = [each for each in rig.look_up(queue="q").gaps() if each.queue == "q"]
    assert (gap.until, gap.reason) == (horizon_ms, "x-history-age was shorter")


def test_the_byte_limit_keeps_the_newest_and_shows_the_gap(rig, restart):
    rig.declare("q", KEEP | {"x-history-bytes": 30_000})
    churn(rig, "q", range(1000))
    restart()
    rig.settle()
    assert 25_000 < rig.vhost.queues["q"].history.size_bytes() <= 30_000
    kept = rewound(rig, "q")
    assert 10 < len(kept) < 30
    assert kept == list(range(1000 - len(kept), 1000))
    found = rig.look_up(queue="q", limit=3000)
    [gap] = [each for each in found.gaps() if each.queue == "q"]
    assert gap.reason == "x-history-bytes was reached"
    assert found.events()[-1].event == "acked"
    assert found.events()[0].time + 10 >= gap.until > 100


def test_of_a_purge_that_passes_the_limit_the_end_is_kept(rig):
    rig.declare("q", KEEP | {"x-history-bytes": 50_000})
    rig.publish("q", range(100), size=1000)
    rig.purge("q")
    kept = rewound(rig, "q")
    assert 35 < len(kept) < 50
    assert kept == list(range(100 - len(kept), 100))


def test_expiry_reads_no_body_and_gives_back_the_disk(rig):
    history = rig.declare("q", KEEP).history
    churn(rig, "q", range(500))
    rig.spill()
    rig.scheduler.now_ms += HOUR_MS
    while history.size_bytes():
        rig.turn()
        assert not any(page.is_resident() for page in history.bodies.lane(0).pages)
    rig.spill()
    rig.turn(5)
    assert not [name for name in rig.disk.names() if name.endswith(".pack")]


@pytest.mark.parametrize("at_once", [1, 5, 25])
def test_bodies_are_retired_as_they_leave_though_an_older_one_stays(rig, at_once):
    lane = rig.declare("q", KEEP).history.bodies.lane(0)
    rig.publish("q", [0])
    rig.get("q", 1)
    for first in range(1, 26, at_once):
        rig.publish("q", range(first, first + at_once))
        rig.resolve(rig.get("q", at_once), ACK)
        rig.settle()
    waiting = rig.store.pager.unwritten.keys() - rig.store.pager.retired.keys()
    assert [page for page in lane.pages if page in waiting] == [lane.pages[0], lane.pages[-1]]


def test_only_messages_that_pass_through_are_copied_and_a_backlog_is_shared(rig):
    lane = rig.declare("q", KEEP).history.bodies.lane(0)
    rig.publish("q", range(8))
    consumer = rig.subscribe("q", prefetch=1)
    rig.publish("q", range(8, 600))
    copied = [page.first_seq for page in lane.pages if not page.is_resident()]
    assert copied == list(range(8, 64 * 8, 8))
    rig.resolve([consumer.take()[0].delivery], ACK)
    consumer.cancel()
    rig.purge("q")
    assert rewound(rig, "q") == list(range(600))


def test_the_byte_limit_also_trims_what_passed_through(rig, restart):
    rig.declare("q", KEEP | {"x-history-bytes": 30_000})
    consumer = rig.subscribe("q")
    for first in range(0, 300, 3):
        rig.publish("q", range(first, first + 3), size=1000)
        rig.resolve([each.delivery for each in consumer.take()], ACK)
    rig.settle()
    restart()
    kept = rewound(rig, "q")
    assert 10 < len(kept) < 30
    assert kept == list(range(300 - len(kept), 300))


def test_messages_that_stay_keep_no_old_events_but_their_own(rig, restart):
    rig.declare("q", KEEP | {"x-max-priority": 1}).history.events.segment_bytes = 500
    for first in range(0, 900, 10):
        if first % 300 == 0:
            rig.publish("q", [first], message_id=f"stays {first}")
        rig.publish("q", range(first, first + 10), priority=1, message_id=f"m{first}")
        rig.resolve(rig.get("q", 10), ACK)
        rig.settle()
    rig.spill()
    restart()
    rig.wait(30 * MINUTE_MS)
    rig.publish("q", [900], message_id="recent")
    log = rig.vhost.queues["q"].history.events
    assert log.lane.ready >= 90
    rig.wait(45 * MINUTE_MS)
    assert log.lane.ready == 4
    assert max(lane.ready for lane in log.lanes()[1:]) <= 3

    rig.resolve(rig.get("q", 2), ACK)
    restart()
    for name, count in [("stays 300", 3), ("stays 600", 1), ("recent", 1), ("m300", 0)]:
        assert len(rig.look_up(message_id=name).events()) == count
    for _ in range(2):
        rig.wait(HOUR_MS)
    assert rig.vhost.queues["q"].history.events.lane.ready == 2


def test_the_largest_history_gives_up_room_first(rig, monkeypatch):
    monkeypatch.setattr(rig.disk, "memory_bytes", lambda: 0)
    for name, count in (("large", 500), ("small", 50)):
        rig.declare(name, KEEP)
        churn(rig, name, range(count))
    histories = rig.node.histories
    assert histories.make_room(2 * MIB, 0) == 0
    taken = histories.size_bytes
    assert histories.make_room(2 * taken - 200_000, 1000) == 200_000
    rig.settle()
    assert taken - 210_000 < histories.size_bytes <= taken - 200_000
    assert len(rewound(rig, "small")) == 50
    assert rewound(rig, "large")[0] > 150
    assert histories.make_room(2 * MIB, 10_000) == 0


def test_a_backlog_that_would_not_fit_twice_is_not_copied(rig, monkeypatch):
    monkeypatch.setattr(rig.disk, "memory_bytes", lambda: 0)
    queue = rig.declare("q")
    rig.publish("q", range(300), size=1000)
    rig.spill()
    rig.set_policy("q", ON)
    rig.node.histories.make_room(200_000, 0)
    rig.settle()
    assert queue.history.bodies.lanes() == []
    assert queue.catch_up(lambda: None)


def test_histories_are_bounded_by_the_memory_that_they_take(rig, monkeypatch):
    monkeypatch.setattr(rig.disk, "memory_bytes", lambda: 0)
    for name in "abc":
        rig.declare(name, KEEP)
        churn(rig, name, range(100))
    rig.delete("a")
    rig.delete("b")
    rig.spill()
    histories, before = rig.node.histories, rig.vhost.queues["c"].history.size_bytes()
    rig.node.memory.quarter_bytes = 4 * HISTORY_BYTES
    histories.make_room(1000 * MIB, 0)
    rig.settle()
    assert [each.name for each in histories.of(rig.vhost)] == ["b", "c"]
    assert rig.vhost.queues["c"].history.size_bytes() < before


def test_with_no_room_even_queued_bodies_go_until_there_is_some(rig, monkeypatch):
    monkeypatch.setattr(rig.disk, "memory_bytes", lambda: 0)
    history = rig.declare("q", KEEP).history
    rig.publish("q", range(30))
    rig.settle()
    rig.node.histories.make_room(-MIB, 0)
    rig.publish("q", range(30, 40))
    rig.resolve(rig.get("q", 10), ACK)
    rig.settle()
    assert history.bodies.lanes() == []
    assert [gap.reason for gap in rig.look_up().gaps()] == ["the disk was short of room"]
    rig.node.histories.make_room(100 * MIB, 1000)
    rig.purge("q")
    assert rewound(rig, "q") == list(range(10, 40))


def test_a_start_with_nothing_left_to_index_loses_none_of_the_index(rig, restart):
    rig.declare("q", KEEP).history.events.segment_bytes = 1
    for number in range(8):
        rig.publish("q", [number], message_id=str(number))
        rig.wait(10)
    restart()
    history = rig.declare("q", KEEP).history
    history.events.segment_bytes = 1
    for _ in range(2):
        history.wake()
        rig.settle()
    found = [rig.look_up(message_id=str(number)).events() for number in range(8)]
    assert [len(events) for events in found] == [1] * 8


def test_bodies_whose_departure_is_not_on_record_can_be_dropped_alone(rig):
    rig.declare("q", KEEP)
    rig.publish("q", range(6))
    held, history = rig.get("q", 5), rig.vhost.queues["q"].history
    rig.resolve([held[0], held[2]], ACK)
    history.flush()
    history.departures.clear()
    rig.resolve([held[3]], ACK)
    history.flush()
    history.bodies.drop_orphans(history.departures.load_runs())
    assert [key for key in range(6) if history.bodies.holds(key)] == [1, 3, 4, 5]
