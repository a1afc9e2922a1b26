"""Declaring, binding, purging and deleting. Names are few, so that they are used again."""

from simulation.client import MAIN
from simulation.model import DUE, LEASE_MS, Clearing, Kind, is_aside

QUEUES = ("a", "b", "c", "d")
EXCHANGES = ("amq.fanout", "x")
KINDS = (
    Kind({}),
    Kind({}, durable=False),
    Kind({"x-max-priority": 2}),
    Kind({"x-queue-type": "quorum"}),
    Kind({"x-expires": LEASE_MS}),
)


def declare(client, name, kind):
    model = client.model
    model.queues[name] = kind
    model.windows[name] = {}
    client.machine.node.vhosts["/"].parameters.delete("policy", name)
    fields = {"queue": name, "durable": kind.durable, "arguments": kind.arguments}
    client.define(model.definitions | {("queue", name)}, "queue.declare", **fields)


def declare_one_of(client, kinds):
    name = client.random.choice(QUEUES)
    if name not in client.model.queues:
        declare(client, name, client.random.choice(kinds))
    return name


def any_queue(client):
    names = [name for name in client.model.queues if name != DUE and not is_aside(name)]
    return client.random.choice(names) if names else declare_queue(client)


def any_exchange(client):
    name, definitions = client.random.choice(EXCHANGES), client.model.definitions
    if name == "x" and ("exchange", name) not in definitions:
        fields = {"exchange": name, "exchange_type": "fanout", "durable": True}
        client.define(definitions | {("exchange", name)}, "exchange.declare", **fields)
    return name


def declare_queue(client):
    return declare_one_of(client, KINDS)


def bind(client, exchange=None):
    exchange, queue = exchange or any_exchange(client), any_queue(client)
    definitions = client.model.definitions | {("binding", exchange, queue)}
    client.define(definitions, "queue.bind", exchange=exchange, queue=queue)


def unbind(client):
    exchange, queue = any_exchange(client), any_queue(client)
    definitions = client.model.definitions - {("binding", exchange, queue)}
    client.define(definitions, "queue.unbind", exchange=exchange, queue=queue)


def delete_exchange(client):
    definitions = {each for each in client.model.definitions if "x" not in each}
    client.define(definitions, "exchange.delete", exchange="x")


def purge(client, queue=None):
    queue = _unconsumed(client, queue)
    doomed = _doom([copy for copy in client.model.copies_of(queue) if not copy.out])
    count = client.call("queue.purge", queue=queue).message_count
    if any(copy.may_leave for copy in doomed):
        client.model.clearings.append(Clearing(doomed, count))
    else:
        assert count == len(doomed)
        for copy in doomed:
            copy.consumed = True
            copy.places.clear()


def delete_queue(client, queue=None):
    model, queue = client.model, _unconsumed(client, queue)
    client.catch_up()
    unacked = [each for each in client.held[MAIN] if each.place == queue]
    for held in unacked:
        held.copy.released = True
    doomed = _doom([copy for copy in model.copies_of(queue) if not copy.out])
    definitions = {each for each in model.definitions if queue not in each}
    answer = client.define(definitions, "queue.delete", queue=queue)
    model.clearings.append(Clearing(doomed, answer.message_count))
    del model.queues[queue]
    for copy in model.copies_of(queue):
        copy.places.discard(queue)
        copy.consumed |= not copy.may_leave
        copy.orphaned = True
    for held in unacked:
        client.held[MAIN].remove(held)
        client.send(MAIN, "basic.ack", delivery_tag=held.tag)


def _doom(copies):
    """Release those that may still be in their queue, and return them."""
    doomed = [copy for copy in copies if not (copy.released or copy.has_left)]
    for copy in doomed:
        copy.released = True
    return doomed


def _unconsumed(client, queue):
    queue = queue or any_queue(client)
    if queue in client.consumers:
        client.cancel(queue)
    return queue


STEPS = {declare_queue: 4, bind: 6, unbind: 1, delete_exchange: 0.5, purge: 1, delete_queue: 1}
