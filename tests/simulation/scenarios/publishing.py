"""Persistent and transient messages, to one queue or fanned out."""

from simulation.client import MAIN
from simulation.model import Atomic
from simulation.scenarios.topology import any_exchange, any_queue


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


STEPS = {burst: 20}
