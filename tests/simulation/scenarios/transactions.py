"""Transactions that take some messages and publish others."""

from simulation.client import TRANSACTED
from simulation.disk import Crash
from simulation.model import Atomic, is_aside
from simulation.scenarios.consuming import any_source
from simulation.scenarios.publishing import any_address, publish


def transact(client):
    random = client.random
    addresses = [any_address(client) for _ in range(random.randrange(4))]
    sources = [any_source(client) for _ in range(random.randrange(4))]
    client.catch_up()
    for queue in sources:
        client.get(TRANSACTED, queue, no_ack=False)
    deliveries, client.held[TRANSACTED] = client.held[TRANSACTED], []

    added = [copy for address in addresses for copy in publish(client, TRANSACTED, address)]
    if random.random() < 0.3:
        client.spool(TRANSACTED)
    acked, rejected = [], []
    for tag, place, copy in deliveries:
        if copy.kind.dead_letters and not is_aside(place) and random.random() < 0.5:
            rejected.append(copy)
            copy.out, copy.has_left = False, True
            client.send(TRANSACTED, "basic.reject", delivery_tag=tag)
        else:
            acked.append(copy)
            client.send(TRANSACTED, "basic.ack", delivery_tag=tag)
    client.model.atomics.append(Atomic(added, [c for c in acked if c.confirmed and c.is_kept]))
    for copy in acked:
        copy.released = copy.consumed = True

    if client.machine.may_crash and random.random() < 0.15:
        client.send(TRANSACTED, "tx.commit")
        for _ in range(random.randrange(30)):
            client.machine.step()
        raise Crash
    client.call("tx.commit", TRANSACTED)
    for copy in added:
        copy.confirmed = True
    for copy in acked:
        copy.places.clear()
    for copy in rejected:
        copy.places.discard(copy.queue)


STEPS = {transact: 5}
