"""A virtual host reaches another shard whole or not at all, whenever that one loses power."""

from collections import deque
from contextlib import suppress
from copy import deepcopy
from random import Random

from leveret.broker.engine.operations import relocation
from leveret.storage.image import Image, put_part
from simulation import restarts
from simulation.disk import Crash
from simulation.machine import Machine
from simulation.scenarios import consuming, faults, publishing, topology

_MEANWHILE = [*consuming.STEPS, *publishing.STEPS, *topology.STEPS, faults.checkpoint]


def relocate(client):
    """The source goes on, as it does when a move is called off."""
    machine, random = client.machine, client.random
    vhost = machine.node.vhosts["/"]
    if not relocation.is_at_rest(vhost):
        return
    definitions, lanes = relocation.contents_of(machine.node, vhost)
    expected, image, parts = deepcopy(client.model), Image(machine.store, lanes), []
    held = {lane.id: sum(page.live for page in lane.pages) for lane in lanes}
    for part in image.parts():
        parts.append(part)
        if random.random() < 0.05:
            random.choice(_MEANWHILE)(client)
    image.close()
    machine.wake()

    target = _empty_shard(machine)
    target.fuse = random.choice([None, random.randrange(60)])
    is_committed = False
    with suppress(Crash):
        for part in parts:
            put_part(target.store, part)
            target.wake()
            target.step()
        assert {number: target.store.contents.lanes[number].ready for number in held} == held
        target.node.scheduler.start(relocation.take_in(target.node, "/", definitions))
        position = target.store.barrier()
        target.wake()
        target.run_until(lambda: target.store.committed() >= position)
        is_committed = True
    target.fuse = None
    target.disk.lose_power()
    target.boot()
    if is_committed or "/" in target.node.vhosts:
        machine.seen["arrived"] += 1
        expected.recover(*restarts.recover(target))
    else:
        machine.seen["arrival undone"] += 1
        assert not held.keys() & target.store.contents.lanes.keys()


def _empty_shard(source):
    target = Machine(Random(source.random.random()), source.sizes)
    target.now_ms = source.now_ms
    target.boot()
    deque(relocation.let_go(target.node, target.node.vhosts["/"]), maxlen=0)
    position = target.store.barrier()
    target.run_until(lambda: target.store.committed() >= position)
    return target


STEPS = {relocate: 0.6}
