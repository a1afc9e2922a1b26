"""What is written and read follows the data, and not the number of queues or the time."""

from random import Random

import pytest

from leveret.broker.engine.queues.delivery import ACK, REJECT
from leveret.storage.disks import files
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats.message import Message
from leveret.storage.sizes import MIB, Sizes
from support.rig import QUORUM, TO_DEAD, Rig

NAMES = [f"q{number}" for number in range(20)]


class CountingDisk(MemoryDisk):
    read_bytes = 0

    def read(self, name, offset=0, size=-1):
        data = super().read(name, offset, size)
        self.read_bytes += len(data)
        return data


def pack_bytes(rig):
    return sum(
        rig.disk.size(files.numbered(files.PACK, n)) for n in files.numbers(rig.disk, files.PACK)
    )


def fill_halves(rig, count, size):
    """Each message goes to a different half of the queues. Returns what each should hold."""
    rng, expected = Random(0), {rig.declare(name).name: [] for name in NAMES}
    for number in range(count):
        first, *others = rng.sample(NAMES, 10)
        rig.publish(first, [number], size=size, headers={"BCC": others})
        for name in (first, *others):
            expected[name].append(number)
    rig.spill()
    return expected


def test_a_body_is_stored_once_however_the_queues_overlap_and_stays_so_when_compacted():
    rig = Rig(sizes=Sizes(garbage_bytes=1000))
    rig.declare("ballast")
    rig.publish("ballast", range(3000), size=4000)
    expected = fill_halves(rig, 200, 2000)
    assert pack_bytes(rig) < 3000 * 4100 + 200 * 2400
    rig.purge("ballast")
    for _ in range(3):
        rig.store.tick(short_of_space=False)
        rig.turn()
    assert 200 * 2000 < pack_bytes(rig) < 200 * 2400
    rig.crash()
    assert {name: rig.numbers(name) for name in NAMES} == expected


def test_a_body_too_large_to_copy_comes_back_whole_from_the_log_and_from_a_pack():
    rig = Rig(sizes=Sizes())
    rig.declare("a"), rig.declare("b"), rig.declare("alone")
    rig.publish("a", [1], size=2 * MIB, headers={"CC": ["b"]})
    rig.publish("alone", [1], size=2 * MIB)
    for _ in range(2):
        rig.crash()
        bodies = [each.message.body for name in ("a", "b", "alone") for each in rig.browse(name)]
        assert bodies == [b"1".zfill(2 * MIB)] * 3
        rig.spill()
    assert pack_bytes(rig) < 4.1 * MIB


def test_many_backlogs_at_prefetch_one_do_not_evict_each_other():
    rig = Rig(CountingDisk(), Sizes(page_slots=64, cache_bytes=150_000))
    for name in NAMES:
        rig.declare(name)
        rig.publish(name, range(128), size=100)
    rig.spill()
    subscribers = [rig.subscribe(name, prefetch=1) for name in NAMES]
    rig.disk.read_bytes = 0
    for number in range(128):
        for [received] in [subscriber.take() for subscriber in subscribers]:
            assert received.number == number
            rig.answer(received, ACK)
        assert rig.store.pager.cached_bytes <= 150_000
    assert rig.disk.read_bytes < 10 * 128 * len(NAMES) * 150


def test_delayed_messages_wait_for_a_full_queue_unwritten_and_in_order():
    rig = Rig()
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "direct"})
    rig.declare("full", {"x-max-length": 2, "x-overflow": "reject-publish"})
    for name in ("full", rig.declare("free").name):
        rig.bind("later", name, name)
    rig.publish("full", range(20), "later", headers={"x-delay": 10})
    rig.publish("free", [0], "later", headers={"x-delay": 3000})
    rig.wait(20)
    rig.spill()
    for _ in range(4):
        rig.wait(1000)
    assert (rig.numbers("free"), rig.vhost.exchanges["later"].delay_queue.ready_count()) == (
        [0],
        18,
    )

    position, arrived = rig.store.barrier(), []
    for _ in range(10):
        rig.wait(1000)
    assert rig.store.barrier() == position
    for second in range(10):
        arrived += rig.drain("full")
        rig.crash() if second == 4 else rig.wait(1000)
    assert (arrived, rig.node.memory.delivery_bytes) == (list(range(20)), 0)


def test_dead_letters_wait_for_a_slow_disk():
    rig = Rig()
    rig.declare("dead")
    rig.declare("work", TO_DEAD | {"x-message-ttl": 50})
    rig.publish("work", range(18), size=1000)
    rig.settle()
    rig.declare("other")
    rig.publish("other", range(30), size=1000)
    rig.turn(10, disk=False)
    assert rig.vhost.queues["dead"].ready_count() == 0
    rig.settle()
    assert rig.numbers("dead") == list(range(18))


def test_a_publisher_is_held_back_for_any_backlog_that_it_fed_and_not_only_the_last():
    rig = Rig()
    rig.declare("backlog", durable=False), rig.declare("prompt", durable=False)
    rig.subscribe("prompt")
    rig.publish("backlog", range(50), size=1000)
    rig.publish("prompt", [0])
    rig.turn(disk=False)
    assert rig.session.producer.is_ahead_of_disk()
    rig.settle()
    assert not rig.session.producer.is_ahead_of_disk()


@pytest.mark.parametrize(("outcome", "is_freed"), [(ACK, True), (REJECT, False)])
def test_a_stuck_log_frees_a_pack_unless_its_messages_have_moved_into_that_log(outcome, is_freed):
    rig = Rig(sizes=Sizes())
    rig.declare("dead")
    rig.declare("work", TO_DEAD)
    rig.publish("work", range(5))
    rig.spill()
    deliveries = rig.get("work", 5)
    rig.store.committer.stuck = True
    rig.resolve(deliveries, outcome)
    rig.turn(5)
    assert (pack_bytes(rig) == 0) == is_freed
    rig.crash()
    assert rig.numbers("work") == ([] if is_freed else list(range(5)))


@pytest.mark.parametrize(("outcome", "is_freed"), [(ACK, True), (REJECT, False)])
def test_a_stuck_log_rewrites_a_pack_that_a_few_other_messages_keep(outcome, is_freed):
    rig = Rig(sizes=Sizes(garbage_bytes=1000))
    rig.declare("dead"), rig.declare("other"), rig.declare("work", TO_DEAD)
    rig.publish("work", range(50), size=4000), rig.publish("other", [1])
    rig.spill()
    deliveries, position = rig.get("work", 50), rig.store.maintenance.checkpoint.position
    rig.store.committer.stuck = True
    rig.publish("other", [2])
    rig.resolve(deliveries, outcome)
    rig.store.maintenance.tick(short_of_space=False)
    rig.turn(5)
    assert pack_bytes(rig) < 1000 if is_freed else pack_bytes(rig) > 200_000
    assert (rig.store.maintenance.checkpoint.position == position) == is_freed
    rig.crash()
    expected = ([], [1]) if is_freed else (list(range(50)), [1, 2])
    assert (rig.numbers("dead"), rig.numbers("other")) == expected


def test_a_policy_for_many_queues_is_stored_only_once_all_have_noted_their_old_ttl():
    rig, names = Rig(sizes=Sizes()), [f"q{number}" for number in range(500)]
    for name in names:
        rig.declare(name)
        rig.publish(name, [1])
    policy = {"pattern": "^q", "definition": {"message-ttl": 10}}
    for turns in (1, 10):
        rig.vhost.parameters.put("policy", "short", policy)
        assert rig.node.catalog.unsaved
        rig.turn(turns)
        rig.crash(down_ms=1000)
        rig.settle()
        assert ("short" in rig.vhost.parameters.of("policy")) == (turns == 10)
        assert all(rig.numbers(name) == [1] for name in names)


def test_a_checkpoint_that_is_wanted_past_the_logs_end_is_written_once():
    """A pack that a stuck log let go is noted at a position that a crash may then undo."""
    rig = Rig(sizes=Sizes())
    rig.declare("q")
    rig.store.maintenance.request_checkpoint(rig.store.barrier() + 1000)
    rig.turn(2)
    assert rig.store.maintenance.checkpoint.position == rig.store.barrier()
    rig.turn(disk=False)
    assert not rig.worker.jobs


def test_delayed_messages_that_wait_for_a_full_queue_keep_to_their_share_of_memory():
    rig = Rig()
    memory = rig.node.memory
    memory.quarter_bytes = 3200
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    rig.declare("full", {"x-max-length": 40, "x-overflow": "reject-publish"})
    rig.bind("later", "full")
    rig.publish("", range(200), "later", headers={"x-delay": 10})
    arrived = []
    for _ in range(5):
        rig.wait(1000)
        assert memory.delivery_bytes <= memory.quarter_bytes // 2
        arrived += rig.drain("full")
    assert (arrived, memory.delivery_bytes) == (list(range(200)), 0)


def test_a_delayed_message_that_falls_due_passes_none_that_wait_for_its_queue():
    rig = Rig()
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    rig.declare("full", {"x-max-length": 2, "x-overflow": "reject-publish"})
    rig.bind("later", "full")
    rig.publish("", range(3), "later", headers={"x-delay": 10})
    rig.publish("", [3], "later", headers={"x-delay": 100})
    rig.wait(20)
    assert rig.drain("full") == [0, 1]
    rig.wait(100)
    assert rig.drain("full") == [2, 3]


@pytest.mark.parametrize("remove", [Rig.purge, Rig.delete])
def test_a_long_backlog_is_let_go_in_slices_and_no_checkpoint_brings_it_back(remove):
    rig = Rig(sizes=Sizes(page_slots=2, discard_pages=10))
    rig.declare("q"), rig.declare("other")
    rig.publish("q", range(200)), rig.publish("other", [1])
    rig.spill()
    remove(rig, "q")
    assert rig.store.pager.written_pages == 91
    rig.store.maintenance.request_checkpoint(rig.store.barrier())
    rig.turn(12)
    assert rig.store.pager.written_pages == 1
    assert rig.store.maintenance.checkpoint.position == rig.store.barrier()
    rig.crash()
    rig.declare("q")
    assert (rig.numbers("q"), rig.numbers("other")) == ([], [1])


def test_a_flush_of_a_wide_fan_out_goes_in_parts():
    rig = Rig(sizes=Sizes())
    for name in NAMES:
        rig.bind("amq.fanout", rig.declare(name).name)
    rig.publish("", range(13_000), "amq.fanout")
    pages = len(rig.store.pager.unwritten)
    rig.store.maintenance.request_checkpoint(rig.store.barrier())
    while len(rig.store.pager.unwritten) == pages or rig.store.maintenance.busy:
        rig.store.maintenance.place_pages()
        rig.turn(len(rig.store.pager.unwritten) == pages)
    assert 0 < len(rig.store.pager.unwritten) < pages


def test_large_dead_letters_that_stay_refused_are_read_back_less_often():
    rig = Rig(CountingDisk(), Sizes())
    rig.declare("dead", {"x-max-length": 0, "x-overflow": "reject-publish"})
    careful = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    rig.declare("work", QUORUM | TO_DEAD | careful)
    rig.publish("work", range(1500), size=4000)
    rig.resolve(rig.get("work", 1500), REJECT)
    rig.settle()
    rig.disk.read_bytes = 0
    for _ in range(6):
        rig.spill()
        rig.wait(1000)
    assert 6_000_000 <= rig.disk.read_bytes < 15_000_000
    rig.delete("dead"), rig.declare("dead")
    rig.wait(3000)
    assert rig.numbers("dead") == list(range(1500))


def test_an_overflowing_queue_drops_no_more_while_dead_letters_fill_their_share_of_memory():
    rig = Rig()
    rig.declare("dead")
    queue = rig.declare("work", TO_DEAD | {"x-max-length": 1})
    rig.node.memory.quarter_bytes, rig.store.is_index_full = 2000, True
    rig.publish("work", range(100))
    rig.turn(3)
    assert queue.dead_letters.count == 10
    rig.store.is_index_full = False
    rig.wait(1000)
    assert rig.numbers("dead") == list(range(99))


def test_a_large_body_that_only_the_log_still_holds_leaves_no_room_for_another():
    rig = Rig(sizes=Sizes())
    rig.node.memory.set_limit(32 * MIB)
    rig.declare("q")
    rig.publish("q", [1], size=17 * MIB)
    rig.turn(disk=False)
    rig.session.purge_queue("q")
    rig.store.committer.checkpointed(rig.store.committer.cut())
    assert not rig.store.pager.may_read(17 * MIB)
    rig.turn(2)
    assert rig.store.pager.may_read(17 * MIB)


def test_refused_dead_letters_are_tried_again_though_others_waited_for_memory_meanwhile():
    rig = Rig(sizes=Sizes())
    careful = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    rig.declare("work", QUORUM | TO_DEAD | careful)
    rig.publish("work", range(1001), size=4000)
    *first, second = rig.get("work", 1001)
    rig.resolve(first, REJECT)
    rig.wait(1000)
    rig.store.is_index_full = True
    rig.resolve([second], REJECT)
    rig.settle()
    rig.store.is_index_full = False
    rig.declare("dead")
    rig.wait(1000), rig.wait(30_000)
    assert sorted(rig.numbers("dead")) == list(range(1001))


@pytest.mark.parametrize(("can_pause", "most_turns"), [(True, 20), (False, 200)])
def test_a_wanted_checkpoint_comes_though_transient_pages_never_stop(can_pause, most_turns):
    rig = Rig(sizes=Sizes(page_slots=1, part_slots=200))
    lane = rig.declare("q").lane(0)
    wanted = rig.store.barrier()
    rig.store.maintenance.request_checkpoint(wanted)
    message = Message(b"\0\0", b"\0\0", b"", 0)
    while rig.store.maintenance.checkpoint.position < wanted:
        if not (can_pause and rig.store.is_flush_behind()):
            for _ in range(10 - len(rig.store.pager.unwritten)):
                lane.append(message, durable=False)
        rig.turn()
        assert rig.scheduler.now_ms < 10 * most_turns
    assert not rig.store.is_flush_behind()


def test_a_front_that_was_read_back_for_its_deadline_is_not_read_again():
    rig = Rig(CountingDisk(), Sizes(cache_bytes=1))
    rig.declare("q", {"x-max-priority": 2})
    for priority in range(3):
        rig.publish("q", [priority], priority=priority, expiration="60000")
        rig.publish("q", [9], priority=priority, expiration="1000")
    rig.spill()
    rig.wait(2000)
    rig.turn(20)
    before = rig.disk.read_bytes
    rig.turn(20)
    assert rig.disk.read_bytes == before
    rig.wait(60_000)
    rig.turn(20)
    assert rig.numbers("q") == []
