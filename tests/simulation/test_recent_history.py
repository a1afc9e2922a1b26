"""Power fails while an exchange adds to its history and replays it."""

from contextlib import suppress
from random import Random

from simulation import audit
from simulation.client import MAIN, Client
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from simulation.model import Copy, Kind, Model

LENGTH = 7


class Publisher:
    """Its messages are numbered from zero, with no gaps among those that the broker has kept."""

    def __init__(self, machine, first):
        self.client = Client(machine, Model())
        self.first, self.copies = first, []

    def publish(self):
        number = self.first + len(self.copies)
        body = (b"%d" % number).zfill(self.client.random.choice([0, 200]))
        self.copies.append(Copy("news", Kind({}), number, body, True, 0, set()))
        self.client.send_message(MAIN, "news", "", body, self.copies[-1:], {"delivery_mode": 2})

    def confirmed_end(self):
        return self.first + sum(copy.confirmed for copy in self.copies)


def work(machine, publisher, queue, bound):
    """Adds the queue to `bound` once its binding has been answered."""
    client, random = publisher.client, machine.random
    client.open()
    declared = {"exchange": "news", "exchange_type": "x-recent-history", "durable": True}
    client.call("exchange.declare", arguments={"x-recent-history-length": LENGTH}, **declared)
    client.call("queue.declare", queue=queue, durable=True)
    binding_step = random.randrange(20)
    for step in range(20):
        if step == binding_step:
            if random.random() < 0.5:
                machine.checkpoint()
            machine.fuse = random.choice([None, random.randrange(8), random.randrange(80)])
            first = max(0, publisher.first + len(publisher.copies) - LENGTH)
            client.call("queue.bind", exchange="news", queue=queue)
            bound[queue] = first
        publisher.publish()
        for _ in range(random.choice([0, 2, 8])):
            machine.step()
    audit.check_counters(machine)


def crash_five_times(seed):
    """Returns how many crashes cut a replay short."""
    random = Random(seed)
    machine, bound, end = Machine(random, tiny_sizes(random)), {}, 0
    machine.boot()
    for queue in "abcde":
        publisher = Publisher(machine, end)
        with suppress(Crash):
            work(machine, publisher, queue, bound)
        machine.fuse = None
        machine.disk.lose_power()
        machine.boot()
        machine.run_until(lambda: not machine.node.vhosts["/"].fanouts.line)
        audit.check_counters(machine)
        found = {}
        for message in audit.messages(machine):
            found.setdefault(message.place, []).append(int(message.body))
        history = found.get("news", [])
        end = history[-1] + 1 if history else 0
        assert end >= publisher.confirmed_end(), f"seed {seed}"
        assert history[-LENGTH:] == list(range(end))[-LENGTH:], f"seed {seed}"
        for name, first in bound.items():
            assert found.get(name, []) == list(range(first, end)), f"seed {seed}"
    bindings = {each[2] for each in audit.definitions(machine) if each[0] == "binding"}
    return len(found.keys() - {"news"} - bindings)


def test_no_crash_loses_the_history_or_leaves_a_bound_queue_without_it():
    assert sum(map(crash_five_times, range(30))) > 0
