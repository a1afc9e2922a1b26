"""Power fails while the bindings of a deleted queue go in slices, and its successor gets one."""

from contextlib import suppress
from random import Random

from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from simulation.test_moves import log_in

KEYS = {str(number) for number in range(500)}
FLAGS = {"durable": True, "exclusive": False, "auto_delete": False}


def replace_queue(machine, session):
    session.delete_queue("q", if_unused=False, if_empty=False)
    session.declare_queue("q", {"x-max-length": 1}, **FLAGS)
    retries = [None]
    while retries:
        retries.clear()
        bound = session.bind("amq.topic", "queue", "q", "0", {}, lambda: retries.append(None))
        machine.wake()
        machine.run_until(lambda bound=bound: retries or bound.value.is_bound())
    machine.run_for(1000)


def crash_once(seed):
    """Returns whether the crash fell between the deletion and the new binding."""
    random = Random(seed)
    machine = Machine(random, tiny_sizes(random))
    session = log_in(machine)
    session.declare_queue("q", {}, **FLAGS)
    for key in sorted(KEYS):
        session.bind("amq.topic", "queue", "q", key, {})
    machine.checkpoint()
    machine.run_for(1000)
    machine.fuse = random.randrange(12)
    with suppress(Crash):
        replace_queue(machine, session)
    machine.disk.lose_power()
    vhost = log_in(machine).vhost
    queue = vhost.queues["q"]
    keys = {binding.key for binding in vhost.bindings_to(queue)}
    assert keys <= {"0"} if queue.arguments else keys == KEYS, f"seed {seed}"
    return bool(queue.arguments) and not keys


def test_the_old_queue_has_all_its_bindings_or_the_new_one_has_none_of_them():
    assert sum(map(crash_once, range(15))) > 0
