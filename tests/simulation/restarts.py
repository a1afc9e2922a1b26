"""Ending a machine's life, and starting its next one."""

from simulation import audit
from simulation.disk import Crash
from simulation.model import LEASE_MS
from simulation.scenarios import auditing, history


def die(machine):
    """A killed process leaves its unsynced writes for a later power cut to spoil."""
    kinds = {name.rpartition(".")[2].rstrip("0123456789+") for name in machine.disk.files}
    machine.seen.update(kinds)
    if machine.random.random() < 0.7:
        machine.disk.lose_power()
    machine.now_ms += machine.random.choice([0] * 9 + [LEASE_MS + 1])


def recover(machine):
    while True:
        machine.fuse = machine.random.choice([None, machine.random.randrange(12)])
        try:
            machine.boot()
            if _unfinished(machine):
                _finish(machine)
                continue
        except Crash:
            machine.seen["crash in recovery"] += 1
            die(machine)
        else:
            machine.fuse = None
            audit.check_counters(machine)
            auditing.check(machine)
            history.check(machine)
            return audit.definitions(machine), audit.messages(machine), audit.stream(machine)


def _unfinished(machine):
    vhost = machine.node.vhosts["/"]
    kinds = {"deletion resumed": vhost.deleted_queues, "commit resumed": vhost.commits}
    kinds["fan-out resumed"] = vhost.fanouts.line
    return [name for name, under_way in kinds.items() if under_way]


def _finish(machine):
    """Only then can the audit tell where their messages belong."""
    machine.seen.update(_unfinished(machine))
    machine.run_until(lambda: not _unfinished(machine))
    position = machine.store.barrier()
    machine.wake()
    machine.run_until(lambda: machine.store.committed() >= position)
    die(machine)
