"""Power fails while messages go to the back of their queue. Each is then there exactly once."""

from contextlib import suppress
from random import Random

from leveret.broker.engine.queues.delivery import RETRY
from leveret.broker.engine.queues.get_consumer import GetConsumer
from leveret.protocol.content.properties import NO_PROPERTIES
from leveret.protocol.content.strings import make_address
from leveret.storage.formats.message import Message
from simulation import audit
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from simulation.test_moves import log_in

COUNT = 12


def requeue_for_a_while(machine, queue):
    consumer = GetConsumer(queue)
    consumer.prefetch_count = 3
    queue.subscribe(consumer)
    for _ in range(40):
        machine.wake()
        machine.run_until(lambda: consumer.deliveries)
        machine.run_for(machine.random.choice([0, 50]))
        consumer.deliveries.pop(0).resolve(RETRY)
    audit.check_counters(machine)


def crash_five_times(seed):
    """Returns how many crashes left the messages in a new order."""
    random = Random(seed)
    machine, reordered = Machine(random, tiny_sizes(random)), 0
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": -1}
    flags = {"durable": True, "exclusive": False, "auto_delete": False}
    queue = log_in(machine).declare_queue("q", arguments, **flags).value
    for number in range(COUNT):
        queue.enqueue(Message(make_address("", "q"), NO_PROPERTIES, b"%0100d" % number, 0))
    machine.checkpoint()
    for _ in range(5):
        machine.fuse = random.randrange(60)
        with suppress(Crash):
            requeue_for_a_while(machine, queue)
        machine.disk.lose_power()
        queue = log_in(machine).vhost.queues["q"]
        audit.check_counters(machine)
        found = [int(each.body) for each in audit.messages(machine)]
        assert sorted(found) == list(range(COUNT)), f"seed {seed}"
        reordered += found != sorted(found)
    return reordered


def test_a_crash_neither_loses_nor_repeats_a_message_that_goes_to_the_back():
    assert sum(map(crash_five_times, range(20))) > 20
