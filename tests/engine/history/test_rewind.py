from random import Random

import pytest

from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.messages.ids import parse_id
from leveret.broker.engine.operations import admin
from leveret.broker.engine.operations.rewind import Rewind
from leveret.broker.engine.queues.delivery import ACK, REJECT, REQUEUE, RETRY
from support.rig import HOUR_MS, MINUTE_MS, TO_DEAD, refusal

KEEP = {"x-history-age": "1h"}


def test_copies_come_in_the_order_of_the_queue_however_the_messages_left(rig, restart):
    rig.declare("q", KEEP | TO_DEAD | {"x-retry-delay": HOUR_MS})
    rig.publish("q", range(40), headers={"own": 1}, message_id="m")
    taken = rig.get("q", 30)
    held = taken.pop(5)
    rig.resolve([taken.pop(7)], RETRY)
    rig.resolve(taken[:10:-1], ACK)
    rig.resolve(taken[:11], REJECT)
    assert rig.purge("q") == 11
    assert held.seq() == 5
    restart()

    job = rig.rewind("q")
    assert (job.state, job.total, job.moved, job.skipped) == ("done", 39, 39, 0)
    assert rig.numbers("q") == [5, *range(5), *range(6, 40)]
    first = rig.look_up(queue="q").events()[0]
    assert rig.headers("q")[1] == {"own": 1, "x-rewound-from": "q", "x-rewound-id": first.id}
    last = rig.look_up(queue="q").events()[-1]
    assert (last.event, last.reason, last.user) == ("enqueued", "rewind", "guest")


def test_it_chooses_by_when_messages_left_and_by_a_filter(rig):
    rig.declare("q", KEEP)
    for number in range(6):
        rig.publish("q", [number], correlation_id="odd" if number % 2 else "even")
    times = []
    for _ in range(6):
        rig.wait(1000)
        times.append(rig.scheduler.now_ms)
        rig.resolve(rig.get("q"), ACK)
    rig.rewind("q", "dead", since_ms=times[1], until_ms=times[4])
    assert rig.drain("dead") == [1, 2, 3]
    job = rig.rewind("q", "dead", correlation_id="odd")
    assert (job.total, rig.drain("dead"), rig.numbers("q")) == (3, [1, 3, 5], [])


def test_priorities_come_highest_first_and_are_kept(rig):
    rig.declare("q", KEEP | {"x-max-priority": 5})
    for number in range(6):
        rig.publish("q", [number], priority=number % 3)
    order = rig.drain("q")
    rig.rewind("q", "dead")
    rig.rewind("q")
    assert rig.drain("dead") == rig.drain("q") == order == [2, 5, 1, 4, 0, 3]


def test_a_body_is_kept_for_the_age_after_it_leaves_however_long_it_waited(rig, restart):
    rig.declare("q", KEEP)
    rig.publish("q", range(20))
    rig.resolve(rig.get("q", 5), ACK)
    rig.wait(10 * HOUR_MS)
    rig.purge("q")
    restart(down_ms=59 * MINUTE_MS)
    rig.rewind("q", "dead")
    assert rig.drain("dead") == list(range(5, 20))
    rig.wait(MINUTE_MS)
    assert rig.rewind("q").total == 0


def test_a_copy_starts_its_ttl_anew_and_is_no_repeat(rig):
    rig.declare("q", KEEP | {"x-message-deduplication": True})
    rig.publish("q", [0], expiration="1000", message_id="m")
    rig.wait(2000)
    rig.rewind("q")
    rig.wait(900)
    assert rig.numbers("q") == [0]


def test_a_transient_body_is_kept_until_a_restart_and_is_not_taken_for_another(rig, restart):
    rig.declare("q", KEEP)
    rig.publish("q", [0])
    rig.publish("q", [1], delivery_mode=1)
    rig.drain("q")
    assert rig.rewind("q", "dead").moved == 2
    restart()
    rig.publish("q", [2])
    job = rig.rewind("q")
    assert (job.skipped, rig.numbers("q")) == (0, [2, 0])


def test_a_transient_queue_has_a_history_until_a_restart(rig):
    rig.declare("q", KEEP, durable=False)
    rig.publish("q", range(500), size=100)
    rig.drain("q")
    rig.rewind("q")
    assert rig.drain("q") == list(range(500))
    rig.restart()
    assert rig.node.histories.of(rig.vhost) == []
    assert not rig.store.contents.lanes


def test_a_deletion_can_be_undone_for_the_age(rig, restart):
    rig.declare("q", KEEP)
    rig.publish("q", range(20), message_id="m")
    rig.get("q", 3)
    rig.delete("q")
    restart()
    last = rig.look_up(message_id="m").events()[-1]
    assert (last.event, last.reason) == ("purged", "queue_deleted")
    rig.declare("q")
    rig.rewind("q")
    assert rig.drain("q") == list(range(20))
    rig.wait(HOUR_MS)
    with refusal(406, "queue 'q' in vhost '/' keeps no history"):
        rig.rewind("q")
    assert rig.node.memory.index_bytes == 0


def test_the_bodies_of_an_exclusive_queue_go_with_it(rig):
    rig.declare("q", KEEP, exclusive=True)
    rig.publish("q", [0])
    rig.session.close()
    rig.declare("q")
    assert rig.rewind("q").total == 0
    assert [each.event for each in rig.look_up().events()] == ["enqueued", "purged"]


def test_a_deleted_virtual_host_leaves_no_history(rig):
    rig.declare("q", KEEP)
    rig.publish("q", range(20))
    admin.delete_vhost(rig.node, "/")
    rig.settle()
    assert not rig.store.contents.lanes
    assert rig.node.memory.index_bytes == rig.node.histories.size_bytes == 0


def test_a_full_destination_loses_nothing_to_a_rewind(rig):
    rig.declare("q", KEEP | {"x-max-length": 3})
    for number in range(5):
        rig.publish("q", [number])
        rig.drain("q")
    job = rig.rewind("q")
    assert (job.moved, job.refused, rig.numbers("q")) == (3, 2, [0, 1, 2])


def test_it_waits_out_an_alarm_and_can_be_cancelled(rig):
    rig.declare("q", KEEP)
    rig.publish("q", range(5))
    rig.purge("q")
    used = rig.node.memory.index_bytes
    job = Rewind(rig.session, "q", None, lambda: "low on disk", MessageFilter())
    rig.wait(1000)
    assert (job.state, job.waiting, job.total, job.moved) == ("running", "low on disk", 5, 0)
    job.cancel()
    rig.wait(1000)
    assert (job.state, rig.node.memory.index_bytes) == ("cancelled", used)


@pytest.mark.parametrize(
    ("read", "write", "destination"),
    [
        ("^dead", ".*", "dead"),
        (".*", "^(amq.default|dead)", None),
        (".*", "^(amq.default|q)", "dead"),
    ],
)
def test_it_needs_read_on_the_queue_and_write_on_the_destination(rig, read, write, destination):
    rig.declare("q", KEEP)
    admin.set_permissions(rig.node, "guest", "/", configure="", write=write, read=read)
    with refusal(403):
        rig.rewind("q", destination)


def test_stored_messages_do_not_go_to_a_transient_queue_unasked(rig):
    rig.declare("q", KEEP)
    rig.declare("brief", durable=False)
    with refusal(406, "queue 'brief' in vhost '/' is transient"):
        rig.rewind("q", "brief")


@pytest.mark.parametrize("way", ["purge", "delete"])
def test_a_purge_of_scattered_messages_takes_no_record_for_each(rig, restart, way):
    history = rig.declare("q", KEEP).history
    for number in range(600):
        rig.publish("q", [number], message_id=str(number))
    taken = rig.get("q", 600)
    rig.resolve(taken[::2], ACK)
    rig.resolve(taken[1::2], REQUEUE)
    rig.wait(1000)
    rig.spill()
    since_ms, before_bytes = rig.scheduler.now_ms, history.events.size_bytes()
    getattr(rig, way)("q")
    rig.settle()
    assert history.events.size_bytes() - before_bytes < 300 * 17
    rig.declare("q", KEEP)
    restart()

    left = list(range(1, 600, 2))
    events = rig.look_up(since_ms=since_ms).events()
    assert [(each.event, each.message_id) for each in events] == [("purged", str(n)) for n in left]
    assert [rig.look_up(message_id=n).events()[-1].event for n in "23"] == ["acked", "purged"]
    rig.rewind("q", "dead", since_ms=since_ms)
    assert rig.drain("dead") == left
    rig.wait(2 * HOUR_MS)
    assert not any(lane.pages for lane in rig.store.contents.lanes.values())


@pytest.mark.parametrize("way", ["purge", "delete"])
def test_a_purge_tells_of_exactly_its_messages_among_gaps_and_transient_ones(rig, way):
    rig.declare("q", KEEP)
    rig.publish("q", range(4500))
    rig.publish("q", range(4500, 5000), delivery_mode=1)
    taken, random = rig.get("q", 1500), Random(0)
    held = {number for number in range(1500) if random.random() < 0.02}
    acked = {*range(100, 700), *random.sample(range(1200), 300)} - held
    rig.resolve([taken[number] for number in sorted(acked)], ACK)
    rig.resolve([each for each in taken if each.seq() not in acked | held], REQUEUE)
    rig.wait(1000)
    since_ms = rig.scheduler.now_ms
    getattr(rig, way)("q")
    rig.declare("q", KEEP)

    gone = sorted(set(range(5000)) - acked - (held if way == "purge" else set()))
    events = rig.look_up(since_ms=since_ms, limit=5000).events()
    assert [parse_id(each.id).seq for each in events] == gone
    rig.rewind("q", "dead", since_ms=since_ms)
    assert rig.drain("dead") == gone
