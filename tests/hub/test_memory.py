"""What grows with clients' input is counted, and has an answer to growing too far."""

import pytest

from leveret.broker.hub.limits import SLICE_BYTES
from leveret.broker.hub.relief import GRACE_TICKS
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.sizes import MIB
from support.sockless import SocklessBroker, publish_frames

LIMIT = 32 * MIB
PATIENCE_MS = (2 * GRACE_TICKS + 2) * 1000


class SmallDisk(MemoryDisk):
    def free_bytes(self):
        return 40 * MIB - self.memory_bytes()


@pytest.fixture
def broker():
    return SocklessBroker(memory_bytes=LIMIT)


@pytest.fixture
def memory(broker):
    return broker.node.memory


def declared(broker, *names, channels=1):
    client = broker.connect(channels)
    for name in names:
        client.send(1, "queue.declare", queue=name, nowait=True)
    return client


def stall(broker, queue):
    client = broker.connect()
    client.send(1, "basic.consume", queue=queue, no_ack=True)
    client.is_stalled = True
    return client


def test_all_is_given_back(broker, memory):
    client = declared(broker, "q", channels=2)
    client.send(
        1, "queue.bind", queue="q", exchange="amq.topic", routing_key="a.#", arguments={"a": [1]}
    )
    client.write(publish_frames(1, "q", bytes(100_000)) * 3)
    client.send(1, "basic.get", queue="q")
    client.send(1, "tx.select")
    client.write(publish_frames(1, "q", bytes(100_000)) * 20)
    client.is_stalled = True
    client.send(2, "basic.consume", queue="q")
    client.write(publish_frames(2, "q", bytes(MIB))[: MIB // 2])
    kinds = "definition", "client", "delivery", "input", "output", "route"
    assert [kind for kind in kinds if not getattr(memory, f"{kind}_bytes")] == []

    client.close()
    other = broker.connect()
    other.send(1, "queue.delete", queue="q")
    other.close()
    broker.settle()
    assert memory.used_bytes() == broker.node.store.memory_bytes()
    assert broker.node.store.pager.memory_bytes() == 0


def test_definitions_are_refused_past_their_share_and_clients_still_connect(broker, memory):
    client, arguments = broker.connect(), {"ballast": "x" * 100_000}
    for number in range(100):
        client.send(1, "queue.declare", queue=f"q{number}", arguments=arguments)
    [close] = [each for each in client.methods() if each.name == "channel.close"]
    assert "memory_limit" in close.reply_text
    assert LIMIT // 2 < memory.definition_bytes < LIMIT * 0.52

    other = broker.connect()
    other.send(1, "queue.declare", queue="q0", arguments=arguments)
    for name in ("q0", "q1"):
        other.send(1, "queue.delete", queue=name)
    other.send(1, "queue.declare", queue="new")
    assert "channel.close" not in other.names()


def test_consumers_are_refused_past_their_share(broker, memory):
    client = declared(broker, "q")
    for _ in range(100):
        client.send(1, "basic.consume", queue="q", arguments={"ballast": "x" * 100_000})
    assert "memory_limit" in client.methods()[-1].reply_text
    assert memory.client_bytes < LIMIT // 100


def test_a_consumer_that_never_acknowledges_gets_no_more_but_others_do(broker, memory):
    hoarder, other = declared(broker, "q"), broker.connect()
    hoarder.send(1, "basic.consume", queue="q")
    hoarder.write(publish_frames(1, "q") * 50_000)
    left = broker.ready("q")
    assert (left > 5000, memory.delivery_bytes < LIMIT * 0.26) == (True, True)
    other.send(1, "basic.get", queue="q", no_ack=True)
    other.send(1, "basic.qos", prefetch_count=50)
    other.send(1, "basic.consume", queue="q")
    assert broker.ready("q") == left - 51

    hoarder.send(1, "basic.ack", delivery_tag=0, multiple=True)
    assert broker.ready("q") == 0


def test_open_transactions_spool_and_leave_no_trace(broker, memory):
    client = declared(broker, "q", channels=4)
    for channel in range(1, 5):
        client.send(channel, "tx.select")
        client.write(publish_frames(channel, "q", bytes(100_000)) * 20)
    assert memory.input_bytes < 100_000
    client.send(1, "tx.commit")
    client.send(2, "tx.rollback")
    client.close()
    broker.settle()
    assert (broker.ready("q"), len(broker.node.store.contents.lanes), memory.input_bytes) == (
        20,
        1,
        0,
    )


def test_a_body_that_many_have_yet_to_read_counts_once_and_goes_out_in_slices(broker, memory):
    names = [f"q{number}" for number in range(10)]
    publisher = declared(broker, *names)
    readers = [stall(broker, name) for name in names]
    publisher.write(publish_frames(1, "q0", bytes(4 * MIB), headers={"CC": names}))
    assert 4 * MIB <= memory.output_bytes < 6 * MIB
    assert all(len(reader.unread) < 1.2 * SLICE_BYTES for reader in readers)
    assert [len(reader.methods()[-1].body) for reader in readers] == [4 * MIB] * 10
    assert memory.output_bytes == 0


def test_a_large_body_counts_as_output_before_the_store_may_read_another(broker, memory):
    declared(broker, "a").write(publish_frames(1, "a", bytes(4 * MIB)))
    reader = broker.connect()
    reader.is_stalled = True
    queue = broker.node.vhosts["/"].queues["a"]
    queue.pause()
    reader.send(1, "basic.consume", queue="a", no_ack=True)
    queue.resume()
    broker.node.scheduler.turn()
    assert memory.output_bytes >= 4 * MIB


def test_the_end_of_a_large_body_keeps_none_of_the_rest_in_memory(broker):
    client = declared(broker, "q")
    client.send(1, "basic.consume", queue="q", no_ack=True)
    client.write(publish_frames(1, "q", bytes(4 * MIB)))
    assert len(client.methods()[-1].body) == 4 * MIB
    assert [type(chunk) for chunk in client.last_write[-2:]] == [bytes, bytes]


def test_a_client_is_read_while_a_large_body_is_on_its_way_to_it(broker):
    client = declared(broker, "q", "other")
    client.send(1, "basic.consume", queue="q", no_ack=True)
    client.is_stalled = True
    client.write(publish_frames(1, "q", bytes(12 * MIB)))
    client.write(publish_frames(1, "other"))
    assert broker.ready("other") == 1


def test_large_bodies_take_turns_to_arrive(broker):
    first, second = declared(broker, "q"), broker.connect()
    broker.connect().send(1, "basic.consume", queue="q", no_ack=True)
    frames = publish_frames(1, "q", bytes(20 * MIB))
    first.write(frames[:MIB])
    second.unsent.extend(frames[start : start + MIB] for start in range(0, len(frames), MIB))
    broker.wait(500)
    assert len(second.unsent) == 20
    first.write(frames[MIB:])
    broker.wait(100)
    assert broker.node.vhosts["/"].traffic.deliver_no_ack == 2


def test_stalled_readers_that_keep_an_alarm_on_are_dropped_and_no_others(broker):
    publisher, idle = declared(broker, *"abcd"), broker.connect()
    readers = [stall(broker, name) for name in "abcd"]
    for name in "abc":
        publisher.write(publish_frames(1, name, bytes(7 * MIB)))
    broker.node.memory.index_bytes += 15 * MIB
    broker.wait(GRACE_TICKS * 1000 - 1000)
    assert broker.hub.alarms.memory
    broker.wait(PATIENCE_MS)
    assert not broker.hub.alarms.memory
    assert [each.is_gone for each in (*readers, publisher, idle)] == [True] * 3 + [False] * 3


def block_behind_deliveries(broker, megabytes):
    client = declared(broker, "q", "results")
    client.write(publish_frames(1, "q"))
    client.send(1, "basic.get", queue="q")
    broker.raise_alarm()
    client.unsent.extend([publish_frames(1, "results", bytes(100_000)) * 10] * megabytes)
    client.send(1, "basic.ack", delivery_tag=1)
    return client, broker.node.vhosts["/"].queues["q"]


def test_an_ack_is_read_behind_more_publishes_than_others_may_have_held(broker):
    client, queue = block_behind_deliveries(broker, 7)
    assert (queue.unacked, broker.ready("results")) == (0, 0)
    broker.wait(PATIENCE_MS)
    broker.clear_alarm()
    assert (broker.ready("results"), client.is_gone) == (70, False)


def test_a_connection_whose_acks_cannot_be_reached_is_closed_in_the_end(broker):
    client, queue = block_behind_deliveries(broker, 20)
    assert (queue.unacked, broker.node.memory.held_bytes < LIMIT // 3) == (1, True)
    broker.wait(PATIENCE_MS)
    assert "acknowledgements behind its publishes" in client.methods()[-1].reply_text
    assert (broker.ready("q"), broker.node.memory.held_bytes) == (1, 0)


@pytest.mark.parametrize("way", ["dead letters", "delays"])
def test_the_brokers_own_fan_out_waits_for_room_and_loses_nothing(broker, way):
    names = [f"q{number}" for number in range(100)]
    client, pager = declared(broker, *names), broker.node.store.pager
    kind = {"exchange_type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}
    client.send(1, "exchange.declare", exchange="wide", **kind)
    for name in names:
        client.send(1, "queue.bind", queue=name, exchange="wide", nowait=True)
    arguments = {"x-dead-letter-exchange": "wide", "x-message-ttl": 1000}
    client.send(1, "queue.declare", queue="work", arguments=arguments)
    route = {"exchange": "wide", "headers": {"x-delay": 1000}} if way == "delays" else {}
    for _ in range(400):  # Each fills a page.
        client.write(publish_frames(1, "work", bytes(40_000), **route))
    broker.raise_alarm()

    def deliver(duration_ms):
        for _ in range(duration_ms // 20):
            broker.hub.set_clocks(broker.hub.now_ms + 20, broker.hub.now_ms + 20)
            broker.node.store.free_memory()
            broker.turn()

    deliver(4000)
    assert 0 < broker.ready("q0") < 400
    assert pager.index_bytes() < LIMIT // 6
    broker.clear_alarm()
    broker.wait(1100)
    assert {broker.ready(name) for name in names} == {400}


def test_a_stalled_client_that_goes_as_it_is_written_to_leaves_nothing_counted(broker, memory):
    publisher, reader = declared(broker, "q"), stall(broker, "q")
    publisher.write(publish_frames(1, "q", bytes(100_000)))
    reader.connection.touch()
    reader.close()
    broker.settle()
    assert memory.output_bytes == 0


@pytest.mark.parametrize("shortage", ["disk", "memory"])
def test_an_open_transaction_that_keeps_an_alarm_on_is_closed(shortage):
    if shortage == "disk":
        broker = SocklessBroker(SmallDisk(), disk_free_bytes=10 * MIB)
    else:  # As with no data folder, its files are in memory.
        broker = SocklessBroker(memory_bytes=LIMIT)
    large, small = broker.connect(), broker.connect()
    large.send(1, "queue.declare", queue="q", durable=True)
    for client, megabytes in ((small, 2), (large, 35)):
        client.send(1, "tx.select")
        for _ in range(megabytes):
            client.write(publish_frames(1, "q", bytes(MIB), delivery_mode=2))
            broker.wait(100)
    large.send(1, "tx.commit")
    assert shortage in broker.hub.alarms.reason
    broker.wait(PATIENCE_MS)
    assert "open transaction" in large.methods()[-1].reply_text
    assert not broker.hub.alarms.reason
    small.send(1, "tx.commit")
    assert broker.ready("q") == 2


def test_an_open_transaction_is_left_if_the_alarm_would_outlast_it():
    disk = SmallDisk()
    broker = SocklessBroker(disk, disk_free_bytes=10 * MIB)
    client = broker.connect()
    client.send(1, "queue.declare", queue="q", durable=True, nowait=True)
    client.send(1, "tx.select")
    client.write(publish_frames(1, "q", bytes(2 * MIB), delivery_mode=2))
    disk.open("ballast").write(0, [bytes(35 * MIB)])
    broker.wait(PATIENCE_MS)
    assert (broker.hub.alarms.disk, client.names()) == (True, ["tx.select-ok"])


def test_a_small_transaction_may_finish_under_an_alarm_that_has_spooled_it(broker):
    client = declared(broker, "q", "results")
    client.write(publish_frames(1, "q"))
    client.send(1, "tx.select")
    client.send(1, "basic.get", queue="q")
    broker.raise_alarm()
    client.send(1, "basic.ack", delivery_tag=1)
    client.write(publish_frames(1, "results"))
    broker.wait(2000)
    client.write(publish_frames(1, "results"))
    client.send(1, "tx.commit")
    assert (client.names()[-1], broker.ready("results")) == ("tx.commit-ok", 2)


@pytest.mark.parametrize(("acks", "commits"), [(True, 3), (False, 1)])
def test_a_worker_that_publishes_first_passes_an_alarm_while_it_acknowledges(broker, acks, commits):
    client = declared(broker, "q", "results")
    client.write(publish_frames(1, "q") * 3)
    client.send(1, "tx.select")
    client.send(1, "basic.consume", queue="q")
    broker.raise_alarm()
    for tag in (1, 2, 3):
        client.write(publish_frames(1, "results"))
        if acks:
            client.send(1, "basic.ack", delivery_tag=tag)
        client.send(1, "tx.commit")
    assert (client.names().count("tx.commit-ok"), broker.ready("results")) == (commits, commits)


def test_no_acknowledgement_passes_a_publish_that_a_close_would_drop(broker):
    client = declared(broker, "q", "results")
    client.write(publish_frames(1, "q") * 3)
    client.send(1, "basic.consume", queue="q")
    broker.raise_alarm()
    for tag in (1, 2, 3):
        client.write(publish_frames(1, "results"))
        client.send(1, "basic.ack", delivery_tag=tag)
        client.send(1, "queue.declare", queue="results", nowait=True)
    client.abort()
    broker.settle()
    assert (broker.ready("results"), broker.ready("q")) == (1, 2)


def test_priorities_are_counted_once_used_and_have_room_kept_for_them(broker, memory):
    client, before = broker.connect(), memory.lane_bytes()
    client.send(1, "queue.declare", queue="q0", arguments={"x-max-priority": 255})
    client.write(b"".join(publish_frames(1, "q0", priority=each) for each in range(256)))
    client.send(1, "queue.purge", queue="q0")
    full_bytes = memory.lane_bytes() - before
    assert memory.used_bytes() > full_bytes > 100_000

    for number in range(1, 200):
        client.send(1, "queue.declare", queue=f"q{number}", arguments={"x-max-priority": 255})
    assert "channel.close" in client.names()
    queues = list(broker.node.vhosts["/"].queues)
    assert LIMIT * 0.48 < len(queues) * full_bytes < LIMIT * 0.52

    other = broker.connect()
    for name in queues:
        other.send(1, "queue.delete", queue=name)
    assert (memory.possible_lanes, memory.lane_bytes()) == (0, before)
