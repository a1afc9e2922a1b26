"""Power fails while a client of AMQP 1.0 publishes, and gives its messages every outcome."""

import os
from contextlib import suppress
from itertools import count
from random import Random

from leveret.broker.amqp10.connection import Connection
from leveret.broker.auth.login import Peer
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from support.amqp10 import DURABLE, Client, bare, section, symbolic

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:30").split(":")))
DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


class Ledger:
    """Bare messages."""

    def __init__(self):
        self.numbers = count()
        self.sent, self.accepted, self.consumed = set(), set(), set()


class Simulated(Client):
    """It is also the connection's transport."""

    def __init__(self, machine, ledger):
        super().__init__()
        self.machine, self.ledger, self.random = machine, ledger, machine.random
        self.unsettled = {}
        self.connection = Connection(machine.hub, self, Peer("simulated", True))

    def write(self, data):
        self.connection.receive(data)
        self.machine.wake()

    def read(self):
        self.machine.run_until(lambda: self.unread)

    def send_one(self, handle):
        number = next(self.ledger.numbers)
        body = self.random.choice([bytes(self.random.choice([0, 700])), "text"])
        raw = bare(body, {"n": number}, subject="s") + section(0x78, symbolic({"x-n": number}))
        self.ledger.sent.add(raw)
        self.unsettled[self.transfer(handle, DURABLE + raw, piece=400)] = raw

    def answer_one(self):
        self.gather()
        if any(each.kind == "transfer" and not each.more for each in self.frames):
            found, outcome = (
                self.delivery(),
                self.random.choice(["accepted", "rejected", "released"]),
            )
            assert found.bare in self.ledger.sent
            if self.random.random() < 0.5:
                fields = {"undeliverable": outcome == "rejected", "failed": outcome == "accepted"}
                self.settle(found, "modified", annotations=symbolic({"x-seen": True}), **fields)
                return
            if outcome == "accepted":
                self.ledger.consumed.add(found.bare)
            self.settle(found, outcome)

    def writelines(self, chunks):
        self.unread += b"".join(chunks)

    def note_outcomes(self):
        self.gather()
        for each in self.frames:
            assert each.kind not in ("detach", "end", "close"), each
            if each.kind == "disposition" and each.state.kind == "accepted":
                self.ledger.accepted |= {
                    self.unsettled[n] for n in range(each.first, each.last + 1)
                }

    def is_closing(self):
        return False

    def pause_reading(self):
        """The connection keeps what it is given meanwhile."""

    resume_reading = pause_reading


def work(machine, client, arguments):
    random = machine.random
    client.declare("dead")
    address = client.declare("q", **arguments, **DEAD)
    handle = client.sender(address)
    client.receiver(address, 1000)
    machine.fuse = random.choice([None, random.randrange(60)])
    for _ in range(30):
        client.send_one(handle) if random.random() < 0.4 else client.answer_one()
        for _ in range(random.choice([0, 2, 8])):
            machine.step()


def crash_three_times(seed):
    random, ledger = Random(seed), Ledger()
    machine = Machine(random, tiny_sizes(random))
    arguments = random.choice([{}, {"queue_type": "quorum", "delivery_limit": 2}])
    arguments |= random.choice([{}, {"history_age": "1h"}])
    machine.boot()
    for _ in range(3):
        client = Simulated(machine, ledger).open(frame_max=512)
        with suppress(Crash):
            work(machine, client, arguments)
        client.note_outcomes()
        machine.fuse = None
        machine.disk.lose_power()
        machine.boot()
    client = Simulated(machine, ledger).open()
    found = [each.bare for name in ("q", "dead") for each in client.take_all(f"/queues/{name}")]
    assert ledger.accepted - ledger.consumed <= set(found) <= ledger.sent, f"seed {seed}"
    assert len(found) == len(set(found)), f"seed {seed}"
    return ledger


def test_no_crash_loses_doubles_or_alters_an_accepted_message():
    ledgers = [crash_three_times(seed) for seed in SEEDS]
    assert sum(len(each.accepted - each.consumed) for each in ledgers) > 5 * len(SEEDS)
