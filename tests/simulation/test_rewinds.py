"""Power fails while messages come and leave. Each is then in its queue, or can be brought back."""

from contextlib import suppress
from random import Random

from leveret.broker.engine.history.search import Query
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.operations.looking_back import LookUp
from leveret.broker.engine.operations.rewind import Rewind
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.delivery import ACK, REJECT, REQUEUE
from leveret.broker.engine.queues.get_consumer import GetConsumer
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.storage.formats.message import Message
from simulation import audit
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from simulation.scenarios import history

FLAGS = {"durable": True, "exclusive": False, "auto_delete": False}


class Life:
    """Messages are numbered from zero, with no gaps among those that the broker has kept."""

    def __init__(self, machine, first):
        self.machine, self.random = machine, machine.random
        self.next = self.safe_end = first
        self.session = Session(machine.node.vhosts["/"], machine.node.users["guest"])
        self.held = []
        self.declare()

    def declare(self):
        arguments = {"x-history-age": "1D", "x-max-length": 12}
        self.queue = self.session.declare_queue("q", arguments, **FLAGS).value
        self.queue.history.events.segment_bytes = 300
        self.queue.lane(0).in_demand = self.random.random() < 0.7  # As with a consumer.

    def publish(self):
        properties = Properties()
        properties.put("message_id", str(self.next))
        body = (b"%d" % self.next).zfill(self.random.choice([0, 200]))
        now_ms = self.machine.node.scheduler.now_ms
        message = Message(make_address("", "q"), properties.encode(), body, now_ms)
        message.persistent = True
        self.queue.enqueue(message)
        self.next += 1

    def get(self):
        getter = GetConsumer(self.queue)
        self.queue.get(getter, lambda: None)
        self.held += getter.deliveries

    def answer(self):
        if self.held:
            delivery = self.held.pop(self.random.randrange(len(self.held)))
            delivery.resolve(self.random.choice([ACK, ACK, REJECT, REQUEUE]))

    def purge(self):
        self.session.purge_queue("q")

    def replace(self):
        self.session.delete_queue("q", if_unused=False, if_empty=False)
        self.declare()

    def sync(self):
        position, end = self.machine.store.barrier(), self.next
        self.run_until(lambda: self.machine.store.committed() >= position)
        self.safe_end = end

    def work(self):
        steps = {self.publish: 12, self.get: 8, self.answer: 8, self.sync: 2, self.purge: 1}
        steps |= {self.replace: 0.3, self.machine.checkpoint: 1}
        for step in self.random.choices(list(steps), list(steps.values()), k=50):
            step()
            self.machine.wake()
            for _ in range(self.random.choice([0, 0, 2, 8])):
                self.machine.step()

    def rewind(self):
        """Into a queue of its own, which a crash may leave with only the first copies."""
        self.session.delete_queue("copies", if_unused=False, if_empty=False)
        self.session.declare_queue("copies", {}, **FLAGS)
        job = Rewind(self.session, "q", "copies", lambda: "", MessageFilter())
        self.run_until(lambda: job.state != "running")
        assert (job.state, job.skipped, job.refused) == ("done", 0, 0)

    def story(self, number):
        found = LookUp(self.session.vhost, Query(message_id=str(number)), lambda _: True)
        self.run_until(lambda: found.search.is_done)
        return [each.event for each in found.events()]

    def numbers(self, queue):
        return [int(each.body) for each in audit.messages(self.machine) if each.place == queue]

    def run_until(self, condition):
        self.machine.wake()
        self.machine.run_until(condition)


def crash(machine):
    machine.fuse = None
    machine.disk.lose_power()
    machine.boot()
    audit.check_counters(machine)
    history.check(machine)


def crash_four_times(seed):
    """Returns how many crashes cut a rewind short."""
    random = Random(seed)
    machine = Machine(random, tiny_sizes(random))
    machine.boot()
    life, cut_short = Life(machine, 0), 0
    for _ in range(4):
        machine.fuse = random.choice([None, random.randrange(200)])
        with suppress(Crash):
            life.work()
            machine.fuse = random.randrange(40)
            life.rewind()
        crash(machine)
        safe_end, life = life.safe_end, Life(machine, 0)
        partial = life.numbers("copies")
        assert partial == sorted(set(partial)), f"seed {seed}"
        life.run_until(lambda life=life: life.queue.ready_count() <= 12)
        life.rewind()
        crash(machine)
        life = Life(machine, 0)
        queued, copies = life.numbers("q"), life.numbers("copies")
        life.next = life.safe_end = len(queued + copies)
        assert copies == sorted(copies), f"seed {seed}"
        assert sorted(queued + copies) == list(range(life.next)), f"seed {seed}"
        assert life.next >= safe_end, f"seed {seed}"
        for number in random.sample(range(life.next), min(3, life.next)):
            first, *rest = life.story(number)
            has_left = bool({"acked", "rejected", "purged", "dropped"} & set(rest))
            assert (first, has_left) == ("enqueued", number in copies), f"seed {seed}"
        cut_short += 0 < len(partial) < len(copies)
    return cut_short


def test_no_crash_loses_a_body_or_the_word_that_its_message_left():
    assert sum(map(crash_four_times, range(12))) > 0
