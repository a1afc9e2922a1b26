"""Getting, consuming, acknowledging and requeueing."""

from functools import partial

from simulation.client import MAIN
from simulation.model import DUE, GRAVE, is_aside
from simulation.scenarios.topology import any_queue


def any_source(client):
    return (
        client.random.choice([GRAVE, DUE]) if client.random.random() < 0.25 else any_queue(client)
    )


def take_held(client):
    held = client.held[MAIN]
    return held.pop(client.random.randrange(len(held))) if held else None


def get(client):
    queue = any_source(client)
    for _ in range(client.random.choice([1, 4])):
        client.get(MAIN, queue, no_ack=client.random.random() < 0.3)


def toggle_consumer(client):
    queue = any_source(client)
    if queue in client.consumers:
        client.cancel(queue)
    else:
        client.consume(queue, no_ack=client.random.random() < 0.2)


def ack(client):
    if held := take_held(client):
        client.consumed(held.copy)
        client.send(MAIN, "basic.ack", delivery_tag=held.tag)


def ack_all(client):
    deliveries, client.held[MAIN] = client.held[MAIN], []
    for held in deliveries:
        client.consumed(held.copy)
    if deliveries:
        client.send(MAIN, "basic.ack", delivery_tag=deliveries[-1].tag, multiple=True)


def requeue(client):
    if held := take_held(client):
        copy = held.copy
        copy.out = False
        if (copy.kind.is_quorum or copy.kind.retry_ms) and not is_aside(held.place):
            copy.not_before_ms = client.machine.now_ms + copy.kind.retry_ms
            copy.failures += 1
            client.unsynced.append(partial(setattr, copy, "safe_failures", copy.failures))
        client.send(MAIN, "basic.reject", delivery_tag=held.tag, requeue=True)


def count(client):
    queue, model = any_queue(client), client.model
    kind = model.queues[queue]
    ready = [copy for copy in model.copies_of(queue) if not copy.out and not copy.consumed]
    is_sure = not (kind.retry_ms or any(copy.may_leave for copy in ready))
    if queue not in client.consumers and is_sure:
        assert client.call("queue.declare", queue=queue, passive=True).message_count == len(ready)


STEPS = {get: 10, toggle_consumer: 3, ack: 10, ack_all: 2, requeue: 6, count: 2}
