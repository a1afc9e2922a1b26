"""No turn does more than a bounded amount of work, whatever one client asks for."""

from itertools import pairwise

import pytest

from leveret.broker.engine.core import costs
from leveret.broker.engine.operations import admin
from support import amqp_wire as wire
from support.sockless import SocklessBroker, publish_frames

WIDTH = 200
NAMES = [f"q{number}" for number in range(WIDTH)]
MOST = 4 * costs.TURN_BUDGET
"""What a turn's reads, jobs and tasks may come to, in enqueues and deliveries."""


@pytest.fixture
def broker():
    return SocklessBroker()


def send_all(client, name, each):
    client.write(b"".join(wire.method_frame(1, name, **fields) for fields in each))


def fan_out(client, names=NAMES, **fields):
    send_all(client, "queue.declare", ({"queue": q, "nowait": True} | fields for q in names))
    send_all(
        client,
        "queue.bind",
        ({"queue": q, "exchange": "amq.fanout", "nowait": True} for q in names),
    )


def to_exchange(exchange, key=""):
    return publish_frames(1, key, exchange=exchange)


def steps(broker, measure):
    """Run until the broker rests, and return by how much each turn changed a measure."""
    readings = [measure()]
    broker.settle(after_turn=lambda: readings.append(measure()))
    return [abs(after - before) for before, after in pairwise(readings)]


def enqueued(broker):
    return lambda: sum(queue.traffic.publish for queue in broker.node.vhosts["/"].queues.values())


def test_a_wide_transaction_is_applied_in_slices(broker):
    client = broker.connect()
    fan_out(client)
    client.send(1, "tx.select")
    client.write(to_exchange("amq.fanout") * 500)
    client.unsent.append(wire.method_frame(1, "tx.commit"))
    sizes = steps(broker, enqueued(broker))
    assert (sum(sizes), client.names()) == (500 * WIDTH, ["tx.select-ok", "tx.commit-ok"])
    assert max(sizes) < MOST


def test_wide_dead_letters_do_not_feed_their_own_budget(broker):
    client = broker.connect()
    fan_out(client)
    arguments = {"x-dead-letter-exchange": "amq.fanout", "x-message-ttl": 50}
    client.send(1, "queue.declare", queue="work", arguments=arguments)
    client.write(publish_frames(1, "work") * 500)
    broker.hub.set_clocks(1000, 1000)
    sizes = steps(broker, enqueued(broker))
    assert (sum(sizes), max(sizes) < MOST) == (500 * WIDTH, True)


def test_routing_is_charged_for_the_bindings_that_it_tries(broker):
    client = broker.connect()
    client.send(1, "queue.declare", queue="q")
    keys = (".".join("*#"[number >> bit & 1] for bit in range(8)) for number in range(256))
    send_all(
        client,
        "queue.bind",
        ({"queue": "q", "exchange": "amq.topic", "routing_key": key} for key in keys),
    )
    client.unsent.append(b"".join(to_exchange("amq.topic", f"{n}." * 7 + "x") for n in range(100)))
    sizes = steps(broker, enqueued(broker))
    assert (sum(sizes), max(sizes) < 20) == (100, True)


def test_many_connections_share_one_budget_and_each_gets_on(broker):
    clients = [broker.connect() for _ in range(30)]
    for number, client in enumerate(clients):
        client.send(1, "queue.declare", queue=f"q{number}")
    for number, client in enumerate(clients):
        client.unsent.append(publish_frames(1, f"q{number}") * 2500)
    queues = broker.node.vhosts["/"].queues.values()
    spreads = []

    def measure():
        counts = [queue.ready_count() for queue in queues]
        spreads.append(min(counts) == 0 and max(counts) == 2500)
        return sum(counts)

    assert max(steps(broker, measure)) < 1.2 * costs.ALL_READS
    assert not any(spreads)


@pytest.mark.parametrize("ending", ["disconnect", "delete"])
def test_many_consumers_are_cancelled_in_slices(broker, ending):
    client, other = broker.connect(), broker.connect()
    client.send(1, "queue.declare", queue="q")
    send_all(client, "basic.consume", [{"queue": "q", "nowait": True}] * 2000)
    consumers = broker.node.vhosts["/"].queues["q"].consumers.all
    if ending == "disconnect":
        client.close()
    else:
        other.unsent.append(wire.method_frame(1, "queue.delete", queue="q"))
    sizes = steps(broker, lambda: len(consumers))
    assert (sum(sizes), max(sizes) < MOST // costs.CANCEL) == (2000, True)


@pytest.mark.parametrize("ending", ["disconnect", "delete vhost"])
def test_many_queues_are_deleted_in_slices(broker, ending):
    client, queues = broker.connect(), broker.node.vhosts["/"].queues
    fan_out(client, [f"q{number}" for number in range(2000)], exclusive=ending == "disconnect")
    if ending == "disconnect":
        client.close()
    else:
        admin.delete_vhost(broker.node, "/")
        assert (len(queues) > 1500, broker.node.catalog.unsaved) == (True, 1)
    assert max(steps(broker, lambda: len(queues))) < MOST // costs.DEFINITION
    assert (queues, broker.node.catalog.unsaved, broker.node.memory.definition_bytes) == ({}, 0, 0)
    assert ("/" in broker.node.vhosts) == (ending == "disconnect")
