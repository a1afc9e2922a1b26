"""Time passing, and the disk filling up."""

from simulation import audit


def wait(client):
    client.machine.run_for(client.random.choice([20, 1000, 2500]))
    audit.check_counters(client.machine)
    audit.check_timers(client.machine)


def checkpoint(client):
    client.catch_up()
    client.machine.checkpoint()


def fill_disk(client):
    """Something else takes the free space for a while, even across a restart."""
    machine = client.machine
    machine.disk.capacity = machine.disk.used_bytes() + client.random.choice([0, 50, 600])
    machine.full_until_ms = machine.now_ms + client.random.choice([50, 1500, 4000])


STEPS = {wait: 5, checkpoint: 1, fill_disk: 1}
