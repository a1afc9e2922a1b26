"""Persistent and transient messages, to one queue or fanned out."""

from simulation.client import MAIN
from simulation.disk import Crash
from simulation.model import Atomic
from simulation.scenarios.topology import any_exchange, any_queue, bind


def any_address(client):
    return (any_exchange(client), "") if client.random.random() < 0.5 else ("", any_queue(client))


def publish(client, channel, address, **properties):
    random = client.random
    mode = random.choice([1, 2, 2, 2])
    return client.publish(
        channel, *address, delivery_mode=mode, priority=random.randrange(4), **properties
    )


def burst(client, address=None):
    address = address or any_address(client)
    for _ in range(client.random.choice([1, 2, 7])):
        client.model.atomics.append(Atomic(publish(client, MAIN, address)))


def crash_amid_a_fan_out(client):
    """Once its first slice is safe, and before the others are."""
    machine, exchange = client.machine, any_exchange(client)
    for _ in range(3):
        bind(client, exchange)
    fanouts = machine.node.vhosts["/"].fanouts
    client.catch_up()
    client.model.atomics.append(Atomic(publish(client, MAIN, (exchange, ""))))
    if fanouts.line and machine.may_crash:
        position = machine.store.barrier()
        machine.run_until(lambda: machine.store.committed() >= position)
        raise Crash


STEPS = {burst: 20, crash_amid_a_fan_out: 1}
