"""Every way for a message to die: rejection, age, overflow and too many deliveries."""

from simulation.client import MAIN
from simulation.disk import Crash
from simulation.model import DEAD_LETTERS, Atomic, Kind, is_aside
from simulation.scenarios.consuming import take_held
from simulation.scenarios.faults import wait
from simulation.scenarios.publishing import burst, publish
from simulation.scenarios.topology import declare_one_of, delete_queue, purge

KINDS = [
    Kind(DEAD_LETTERS | arguments)
    for arguments in (
        {},
        {"x-message-ttl": 300},
        {"x-message-ttl": 2000, "x-max-priority": 2},
        {"x-max-length": 1},
        {"x-max-length": 4},
        {"x-max-length-bytes": 900, "x-max-priority": 1},
        {"x-queue-type": "quorum", "x-delivery-limit": 1},
        {"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once"},
    )
]


def declare_queue(client):
    declare_one_of(client, KINDS)


def any_mortal_queue(client):
    names = [name for name, kind in client.model.queues.items() if kind.dead_letters]
    return client.random.choice(names) if names else declare_one_of(client, KINDS)


def publish_expiring(client):
    queue = any_mortal_queue(client)
    for _ in range(client.random.choice([1, 2]) if client.model.queues[queue].dead_letters else 0):
        expiry = client.random.choice([{}, *({"expiration": ms} for ms in ("0", "20", "1500"))])
        client.model.atomics.append(Atomic(publish(client, MAIN, ("", queue), **expiry)))


def push_out_the_head(client):
    """What then comes to the front may expire sooner than what was there."""
    short = Kind(DEAD_LETTERS | {"x-max-length": 1})
    names = [name for name, kind in client.model.queues.items() if kind == short]
    queue = names[0] if names else declare_one_of(client, [short])
    if client.model.queues[queue] == short:
        for expiry in ({}, {"expiration": "20"}):
            client.model.atomics.append(Atomic(publish(client, MAIN, ("", queue), **expiry)))
        wait(client)


def reject(client):
    if held := take_held(client):
        _reject(client, held)


def reject_several(client, queue, bursts=1):
    """Some are on disk by then, so their letters are still under way when this returns."""
    for _ in range(bursts):
        burst(client, ("", queue))
        for _ in range(3):
            client.get(MAIN, queue, no_ack=False)
    if client.random.random() < 0.7:
        client.machine.checkpoint()
    for held in [each for each in client.held[MAIN] if each.place == queue]:
        client.held[MAIN].remove(held)
        _reject(client, held)


def reject_and_clear(client):
    """What has died is dead-lettered, though its queue is purged or deleted at once."""
    queue = any_mortal_queue(client)
    reject_several(client, queue, bursts=client.random.choice([1, 8]))
    if client.random.random() < 0.5:
        burst(client, ("", queue))
    client.random.choice([purge, delete_queue])(client, queue)
    if client.machine.may_crash and client.random.random() < 0.5:
        raise Crash


def _reject(client, held):
    if held.copy.kind.dead_letters and not is_aside(held.place):
        held.copy.out, held.copy.has_left = False, True
    else:
        client.consumed(held.copy)
    client.send(MAIN, "basic.reject", delivery_tag=held.tag)


STEPS = {
    declare_queue: 5,
    publish_expiring: 4,
    push_out_the_head: 0.5,
    reject: 6,
    reject_and_clear: 2,
}
