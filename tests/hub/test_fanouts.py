"""A message that reaches very many queues does so in slices, whoever sends it."""

from itertools import pairwise

import pytest

from leveret.broker.engine.core import costs
from leveret.broker.engine.operations import admin
from leveret.protocol.content.errors import precondition_failed
from support import amqp_wire as wire
from support.sockless import SocklessBroker, publish_frames

NAMES = [f"q{number}" for number in range(12)]
TO_ALL = {"x-dead-letter-exchange": "amq.fanout"}
FULL = {"x-max-length": 0, "x-overflow": "reject-publish"}


@pytest.fixture
def broker():
    broker = SocklessBroker()
    broker.node.fanout_width = 4
    return broker


@pytest.fixture
def client(broker):
    client = broker.connect()
    for name in NAMES:
        declare(client, name, exchange="amq.fanout")
    return client


def declare(client, name, arguments=None, exchange=None):
    client.send(1, "queue.declare", queue=name, durable=True, arguments=arguments, nowait=True)
    if exchange:
        client.send(1, "queue.bind", queue=name, exchange=exchange, nowait=True)


def to_all(body=b"wide", **properties):
    return publish_frames(1, "", body, exchange="amq.fanout", delivery_mode=2, **properties)


def bodies(client, name):
    client.methods()
    client.send(1, "basic.consume", queue=name, no_ack=True, nowait=True)
    return [method.body for method in client.methods()]


def slices(broker, names=NAMES):
    """Run until the broker rests, and return how many messages each turn has enqueued."""
    queues = [broker.node.vhosts["/"].queues[name] for name in names]
    totals = [sum(queue.traffic.publish for queue in queues)]
    broker.settle(lambda: totals.append(sum(queue.traffic.publish for queue in queues)))
    return [after - before for before, after in pairwise(totals) if after > before]


def test_by_default_no_turn_reaches_more_queues_than_it_has_budget_for():
    broker, names = SocklessBroker(), [f"q{number}" for number in range(5000)]
    client = broker.connect()
    for method, fields in (("declare", {}), ("bind", {"exchange": "amq.fanout"})):
        each = (wire.method_frame(1, f"queue.{method}", queue=q, **fields) for q in names)
        client.write(b"".join(each))
    client.unsent.append(to_all())
    sizes = slices(broker, names)
    assert sum(sizes) == 5000
    assert max(sizes) <= costs.TURN_BUDGET // costs.COLD_QUEUE


def test_its_channel_waits_for_it(broker, client):
    client.send(1, "confirm.select", nowait=True)
    client.unsent.append(to_all() + publish_frames(1, NAMES[-1], b"narrow"))
    assert max(slices(broker)) <= 4 + 1
    assert [each.delivery_tag for each in client.methods()][-1] == 2
    assert bodies(client, NAMES[-1]) == [b"wide", b"narrow"]


def test_its_confirm_waits_for_the_disk(broker, client):
    client.send(1, "confirm.select", nowait=True)
    broker.stall_disk()
    client.write(to_all())
    assert (broker.ready(NAMES[-1]), client.names()) == (1, [])
    broker.free_disk()
    assert client.names() == ["basic.ack"]


@pytest.mark.parametrize(
    ("mode", "answers"), [("confirm", ["basic.nack"]), ("tx", ["channel.close"])]
)
def test_a_refusal_by_the_last_queue_is_reported(broker, client, mode, answers):
    declare(client, "full", FULL, "amq.fanout")
    client.send(1, f"{mode}.select")
    client.methods()
    client.write(to_all() + (wire.method_frame(1, "tx.commit") if mode == "tx" else b""))
    assert client.names() == answers
    assert {broker.ready(name) for name in NAMES} == {1}


def test_a_transaction_keeps_its_order_and_is_answered_at_its_end(broker, client):
    client.send(1, "tx.select")
    client.write(to_all(b"1") + publish_frames(1, NAMES[-1], b"2") + to_all(b"3"))
    client.unsent.append(wire.method_frame(1, "tx.commit"))
    assert sum(slices(broker)) == 2 * len(NAMES) + 1
    assert client.names() == ["tx.select-ok", "tx.commit-ok"]
    assert bodies(client, NAMES[-1]) == [b"1", b"2", b"3"]


def test_it_goes_on_when_its_client_and_some_queues_have_gone(broker, client):
    vhost = broker.node.vhosts["/"]
    client.connection.receive(to_all())
    broker.turn()
    vhost.delete_queue(vhost.queues[NAMES[-2]])
    client.close()
    broker.settle()
    assert [queue.ready_count() for queue in vhost.queues.values()] == [1] * (len(NAMES) - 1)
    assert broker.node.memory.input_bytes == 0


def test_it_ends_before_its_virtual_host_does(broker, client):
    client.connection.receive(to_all())
    admin.delete_vhost(broker.node, "/")
    broker.settle()
    assert (broker.node.vhosts, broker.node.memory.input_bytes) == ({}, 0)
    assert not any(b"fanout" in key for key in broker.node.store.contents.definitions)


def test_a_large_body_goes_in_wider_slices_as_each_logs_it_again(broker, client):
    before = broker.node.store.barrier()
    client.write(to_all(bytes(100_000)))
    assert broker.node.store.barrier() - before < 110_000


@pytest.mark.parametrize("in_transaction", [False, True])
def test_dead_letters_keep_their_order(broker, client, in_transaction):
    client.send(1, "exchange.bind", destination="amq.fanout", source="amq.direct", routing_key="a")
    client.send(1, "queue.bind", queue=NAMES[-1], exchange="amq.direct", routing_key="b")
    declare(client, "work", {"x-dead-letter-exchange": "amq.direct"}, "amq.topic")
    client.send(1, "queue.bind", queue="work", exchange="amq.topic", routing_key="#")
    for key in "abab":
        client.write(publish_frames(1, key, key.encode(), exchange="amq.topic"))
    client.send(1, "basic.consume", queue="work")
    frames = [wire.method_frame(1, "basic.nack", delivery_tag=4, multiple=True, requeue=False)]
    if in_transaction:
        frames = [wire.method_frame(1, "tx.select"), *frames, wire.method_frame(1, "tx.commit")]
    client.unsent.append(b"".join(frames))
    assert max(slices(broker)) < len(NAMES)
    assert bodies(client, NAMES[-1]) == [b"a", b"b", b"a", b"b"]
    assert broker.node.vhosts["/"].queues["work"].traffic.dead_lettered == 4


def test_a_publisher_whose_messages_are_refused_and_fan_out_is_held_back():
    broker = SocklessBroker(memory_bytes=32 * 2**20)
    broker.node.fanout_width = 4
    client, fanouts = broker.connect(), broker.node.vhosts["/"].fanouts
    for name in NAMES:
        declare(client, name, exchange="amq.fanout")
    declare(client, "full", TO_ALL | {"x-max-length": 0, "x-overflow": "reject-publish-dlx"})
    client.unsent.extend([publish_frames(1, "full") * 10] * 60)
    lengths = []
    broker.settle(lambda: lengths.append(len(fanouts.line)))
    assert broker.ready(NAMES[-1]) == 600
    assert 0 < max(lengths) < 200


@pytest.mark.parametrize("source", ["delay", "at-least-once"])
def test_a_queue_that_fills_meanwhile_still_takes_what_was_confirmed(broker, client, source):
    declare(client, "last", FULL | {"x-max-length": 1}, "amq.fanout")
    if source == "delay":
        delayed = {"exchange_type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}
        client.send(1, "exchange.declare", exchange="later", **delayed)
        client.send(1, "exchange.bind", destination="amq.fanout", source="later")
        client.write(publish_frames(1, "", b"owed", exchange="later", headers={"x-delay": 50}))
    else:
        safely = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
        declare(client, "work", TO_ALL | safely | {"x-queue-type": "quorum", "x-message-ttl": 50})
        client.write(publish_frames(1, "work", b"owed"))
    broker.hub.set_clocks(100, 100)
    while not broker.ready(NAMES[0]):
        broker.turn()
    client.write(publish_frames(1, "last", b"filler"))
    assert bodies(client, "last") == [b"filler", b"owed"]


def test_it_stops_waiting_for_a_disk_that_has_filled_meanwhile(broker, client):
    """Or its channel's acknowledgements, which might make room, would never be handled."""
    store = broker.node.store
    client.connection.receive(to_all())
    store.maintenance.is_overdue = True
    broker.node.scheduler.turn()
    assert broker.ready(NAMES[0]) == 0
    store.space.full = True
    for _ in range(10):
        broker.node.scheduler.now_ms += 1000
        broker.node.scheduler.turn()
    assert broker.ready(NAMES[-1]) == 1
    assert not client.connection.channels[1].is_waiting()


def test_a_binding_made_meanwhile_gets_it_from_a_recent_history(broker, client):
    client.send(1, "exchange.declare", exchange="room", exchange_type="x-recent-history")
    for name in NAMES:
        client.send(1, "queue.bind", queue=name, exchange="room")
    other = broker.connect()
    declare(other, "late")
    client.connection.receive(publish_frames(1, "", b"hello", exchange="room"))
    other.connection.receive(wire.method_frame(1, "queue.bind", queue="late", exchange="room"))
    assert broker.ready(NAMES[-1]) == 0
    client.write(publish_frames(1, "", b"again", exchange="room"))
    assert bodies(other, "late") == bodies(client, NAMES[-1]) == [b"hello", b"again"]


@pytest.mark.parametrize("expiration", ["0", "5"])
def test_a_short_ttl_counts_from_when_it_reaches_each_queue(broker, client, expiration):
    for name in NAMES:
        client.send(1, "basic.consume", queue=name, no_ack=True, nowait=True)
    client.connection.receive(to_all(expiration=expiration))
    for now_ms in range(10, 100, 10):
        broker.hub.set_clocks(now_ms, now_ms)
        broker.turn()
    assert client.names() == ["basic.deliver"] * len(NAMES)


def test_it_is_not_confirmed_in_place_of_a_later_publish_as_its_channel_is_evicted(broker, client):
    client.send(1, "confirm.select", nowait=True)
    client.send(1, "basic.consume", queue=NAMES[0], nowait=True)
    client.write(publish_frames(1, NAMES[0]))
    broker.raise_alarm()
    ack = wire.method_frame(1, "basic.ack", delivery_tag=1)
    client.write(to_all() + publish_frames(1, "nowhere") + ack)
    client.methods()
    broker.stall_disk()
    client.connection.channels[1].evict(precondition_failed("it has lost a right"))
    assert client.names() == ["channel.close"]
    assert broker.ready(NAMES[-1]) == 1
