"""One seed: random work and crashes, and then a drain that must deliver all that is owed."""

from contextlib import suppress
from random import Random

from leveret.storage.disks import files
from simulation import audit
from simulation.client import MAIN, Client
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from simulation.model import GRAVE, Kind, Model
from simulation.restarts import die, recover
from simulation.scenarios import STEPS, auditing, consuming, history, operating, patterns, topology

_LIVES = 4
_STEPS_PER_LIFE = 30


def simulate(seed):
    """Raises at the first broken promise. Returns counts of what happened."""
    random = Random(seed)
    machine, model = Machine(random, tiny_sizes(random)), Model()
    # Each seed has its own mix, so that some build backlogs and some never delete.
    weights = [weight * random.choice([0.2, 1, 1, 3]) for weight in STEPS.values()]
    try:
        for _ in range(_LIVES):
            _restart(machine, model)
            machine.fuse = random.choice([None, random.randrange(30), random.randrange(200)])
            with suppress(Crash):
                client = _work(machine, model, weights)
                if random.random() < 0.5:
                    patterns.fail_transient(client)
                    machine.checkpoint()
            die(machine)
            while random.random() < 0.3:
                _live_briefly(machine, model)
        _restart(machine, model)
        machine.may_crash = False
        _drain(_work(machine, model, weights))
        machine.disk.lose_power()
        _restart(machine, model)
        assert audit.messages(machine) == []
    except Exception as error:
        error.add_note(f"Repeat with: SEEDS={seed}:{seed + 1} pytest tests/simulation")
        raise
    machine.seen["write refused"] = machine.disk.refusals
    return machine.seen


def _work(machine, model, weights):
    client = Client(machine, model)
    client.open()
    topology.declare(client, GRAVE, Kind({}))
    patterns.set_up(client)
    operating.set_up(client)
    for step in machine.random.choices(list(STEPS), weights, k=_STEPS_PER_LIFE):
        step(client)
        for _ in range(machine.random.choice([0, 0, 2, 8])):
            machine.step()
    audit.check_counters(machine)
    history.check(machine)
    return client


def _live_briefly(machine, model):
    """Mostly too briefly for a checkpoint, so that restarts in a row start from the same one."""
    _restart(machine, model)
    client = Client(machine, model)
    client.open()
    queues = [name for name in topology.QUEUES if name in model.queues]
    for queue in machine.random.sample(queues, min(2, len(queues))):
        (copy,) = client.publish(MAIN, "", queue, delivery_mode=2, priority=3)
        machine.run_until(lambda copy=copy: copy.confirmed)
    die(machine)


def _restart(machine, model):
    found = recover(machine)
    model.recover(*found)
    if machine.random.random() < 0.5:
        machine.disk.lose_power()
        assert recover(machine) == found, "a second restart disagrees with the first"


def _drain(client):
    machine, model = client.machine, client.model
    for queue in list(client.consumers):
        client.cancel(queue)
    while client.held[MAIN]:
        consuming.ack(client)
    for queue in model.queues:
        client.consume(queue, no_ack=True)
    deadline_ms = machine.now_ms + 600_000
    machine.run_until(lambda: not model.owed() or machine.now_ms > deadline_ms)
    patterns.tear_down(client)
    history.tear_down(machine)
    auditing.tear_down(machine)
    machine.run_for(30_000)
    model.check_drained()
    audit.check_counters(machine)
    memory = machine.node.memory
    unrouted = [each for vhost in machine.node.vhosts.values() for each in vhost.routes.unrouted]
    noted_bytes = memory.route_bytes + sum(each.kept_bytes() for each in unrouted)
    defined_bytes = memory.definition_bytes + memory.lane_bytes()
    client_bytes = memory.client_bytes + memory.right_bytes
    assert memory.used_bytes() == defined_bytes + client_bytes + noted_bytes
    assert not machine.hub.alarms.reason

    disk, sizes = machine.disk, machine.sizes
    assert files.numbers(disk, files.PACK) == files.numbers(disk, files.SPILL) == []
    assert files.unfinished(disk) == []
    logs = [files.numbered(files.LOG, number) for number in files.numbers(disk, files.LOG)]
    # Segments that straddle the checkpoint stay whole, and batch headers take room too.
    assert sum(map(disk.size, logs[1:])) < 4 * sizes.checkpoint_bytes + sizes.segment_bytes
