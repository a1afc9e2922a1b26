"""What clients see of a sync that is slow, or fails."""

from random import Random

import pytest

from leveret.storage.errors import SyncError
from leveret.storage.sizes import Sizes
from simulation.client import MAIN, Client
from simulation.machine import Machine
from simulation.model import Kind, Model
from simulation.scenarios.topology import declare


@pytest.fixture
def clients():
    machine, model = Machine(Random(0), Sizes(reserve_bytes=16)), Model()
    machine.boot()
    pair = Client(machine, model), Client(machine, model)
    for client in pair:
        client.open()
    declare(pair[0], "orders", Kind({}))
    return pair


def publish(client, queue, delivery_mode):
    [copy] = client.publish(MAIN, "", queue, delivery_mode=delivery_mode, priority=0)
    return copy


def test_a_slow_sync_delays_only_those_who_wait_for_it(clients):
    waiting, other = clients
    machine = waiting.machine
    machine.workers.log.thread.paused = True
    order = publish(waiting, "orders", 2)

    declare(other, "chatter", Kind({}, durable=False))
    remark = publish(other, "chatter", 1)
    other.get(MAIN, "chatter", no_ack=True)
    machine.run_for(5000)
    assert remark.confirmed
    assert remark.consumed
    assert not order.confirmed

    machine.workers.log.thread.paused = False
    machine.run_until(lambda: order.confirmed)


def test_a_failed_sync_is_never_confirmed_nor_tried_again(clients):
    client = clients[0]
    machine, syncs = client.machine, []
    machine.run_for(2000)  # Until nothing else is left to sync.

    def fail_first_sync(operation):
        if operation == "sync":
            syncs.append(operation)
            if len(syncs) == 1:
                raise SyncError("cannot sync")

    machine.disk.step = fail_first_sync
    first = publish(client, "orders", 2)
    with pytest.raises(SyncError):
        machine.run_for(5000)
    # A real broker stops here. Even one that went on would have to stay silent.
    machine.workers.log.thread.paused = False
    second = publish(client, "orders", 2)
    machine.run_for(5000)
    assert not first.confirmed
    assert not second.confirmed
    assert len(syncs) == 1
