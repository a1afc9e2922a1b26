"""Power fails while a STOMP client sends, commits and acknowledges, all with receipts."""

from contextlib import suppress
from itertools import count
from random import Random

from leveret.broker.auth.login import Peer
from leveret.broker.stomp.connection import Connection
from leveret.broker.stomp.options import Options
from simulation import audit
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from support.stomp import connect_frame, frame, take_frames


class Ledger:
    """What the receipts have promised. A body is its own receipt's name."""

    def __init__(self):
        self.numbers = count()
        self.owed, self.answered, self.gone, self.together = set(), set(), set(), []


class Client:
    """It is also the connection's transport."""

    def __init__(self, machine, ledger):
        self.machine, self.ledger, self.random = machine, ledger, machine.random
        self.held, self.promises, self.output = [], {}, bytearray()
        self.connection = Connection(Options(), machine.hub, self, Peer("simulated", True))

    def write(self, data):
        self.connection.receive(data)
        self.machine.wake()

    def promise(self, kept, bodies):
        receipt = str(next(self.ledger.numbers))
        self.promises[receipt] = kept, bodies
        return receipt

    def new_body(self):
        return (b"%d" % next(self.ledger.numbers)).zfill(self.random.choice([0, 300]))

    def send(self):
        body = self.new_body()
        receipt = self.promise(self.ledger.owed, {body})
        self.write(frame("SEND", body, destination="read", persistent="true", receipt=receipt))

    def commit(self):
        bodies = {self.new_body() for _ in range(3)}
        self.ledger.together.append(bodies)
        within = {"destination": "whole", "persistent": "true", "transaction": "t"}
        sends = b"".join(frame("SEND", body, **within) for body in sorted(bodies))
        end = frame("COMMIT", transaction="t", receipt=self.promise(self.ledger.owed, bodies))
        self.write(frame("BEGIN", transaction="t") + sends + end)

    def ack(self):
        if self.held:
            last = self.random.randrange(len(self.held))
            covered, self.held = self.held[: last + 1], self.held[last + 1 :]
            bodies = {each.body for each in covered}
            self.ledger.answered |= bodies
            receipt = self.promise(self.ledger.gone, bodies)
            self.write(frame("ACK", id=covered[-1].headers["ack"], receipt=receipt))

    def writelines(self, chunks):
        self.output += b"".join(chunks)
        for each in take_frames(self.output):
            assert each.command != "ERROR", each
            if each.command == "MESSAGE":
                self.held.append(each)
            elif each.command == "RECEIPT":
                kept, bodies = self.promises.pop(each.headers["receipt-id"])
                kept |= bodies

    def is_closing(self):
        return False

    def pause_reading(self):
        """The connection keeps what it is given meanwhile."""

    resume_reading = pause_reading


def work(machine, ledger):
    client, random = Client(machine, ledger), machine.random
    client.write(connect_frame() + frame("SUBSCRIBE", destination="read", id=1, ack="client"))
    machine.fuse = random.choice([None, random.randrange(60)])
    for _ in range(20):
        random.choice([client.send, client.send, client.commit, client.ack])()
        for _ in range(random.choice([0, 2, 8])):
            machine.step()


def crash_three_times(seed):
    random, ledger = Random(seed), Ledger()
    machine = Machine(random, tiny_sizes(random))
    machine.boot()
    for _ in range(3):
        with suppress(Crash):
            work(machine, ledger)
        machine.fuse = None
        machine.disk.lose_power()
        machine.boot()
        machine.run_until(lambda: not machine.node.vhosts["/"].commits)
        found = {message.body for message in audit.messages(machine)}
        assert ledger.owed - ledger.answered <= found, f"seed {seed}"
        assert not ledger.gone & found, f"seed {seed}"
        assert all(each <= found or not each & found for each in ledger.together), f"seed {seed}"
    return ledger


def test_no_crash_makes_a_receipt_untrue_or_parts_a_transaction():
    ledgers = [crash_three_times(seed) for seed in range(30)]
    assert sum(len(each.gone) for each in ledgers) > 50
