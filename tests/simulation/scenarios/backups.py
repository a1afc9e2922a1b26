"""A backup restores to all that was confirmed before it began, whatever goes on as it is read."""

from copy import deepcopy
from random import Random

from leveret.storage.snapshot import Snapshot
from simulation import restarts
from simulation.machine import Machine
from simulation.scenarios import consuming, faults, publishing, topology
from support import backups

_MEANWHILE = [*consuming.STEPS, *publishing.STEPS, *topology.STEPS, faults.checkpoint]


def back_up(client):
    machine, random = client.machine, client.random
    if random.random() < 0.3:
        faults.fill_disk(client)
    for _ in range(random.randrange(3)):
        random.choice(list(publishing.STEPS))(client)
        for _ in range(random.randrange(8)):
            machine.step()
    expected, snapshot = deepcopy(client.model), Snapshot(machine.store)
    machine.wake()
    machine.run_until(snapshot.take)
    for key, copy in expected.copies.items():  # Consumers have gone on taking messages.
        copy.released = client.model.copies[key].released
        copy.consumed = client.model.copies[key].consumed

    def carry_on():
        if random.random() < 0.4:
            random.choice(_MEANWHILE)(client)
        machine.seen["backup kept a pack"] += snapshot.is_taking_room()
        machine.seen["backup of a full disk"] += snapshot.memory_bytes() > 0

    earlier = machine.backups if random.random() < 0.8 else []
    packs = [machine.disk.read(pack.name) for pack in snapshot.packs.values()]
    machine.backups = [*earlier, backups.write(snapshot, earlier and earlier[-1], carry_on)]
    machine.seen["backup left a pack out"] += any(p not in machine.backups[-1] for p in packs)
    machine.wake()
    expected.recover(*_restored(machine))


def _restored(machine):
    spare = Machine(Random(machine.random.random()), machine.sizes)
    spare.now_ms = machine.now_ms
    backups.restore(spare.disk, *machine.backups).lose_power()
    return restarts.recover(spare)


STEPS = {back_up: 0.6}
