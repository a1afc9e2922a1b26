"""Confirmed means on disk: SIGKILL under load loses nothing that was confirmed."""

import itertools
import os
import random
from contextlib import suppress

import pytest

QUEUES = ("ledger", "audit")
WINDOW = 400


def kill_plan(seed):
    """How many confirms come before each of ten kills."""
    return random.Random(seed).choices([1, 50, 1500, 6000, 15_000], k=10)


# `make soak` sets KILL_ROUNDS.
PLANS = [kill_plan(seed) for seed in range(int(os.environ.get("KILL_ROUNDS", "0")))]


def body_of(number):
    """A body that names itself, and is now and then large enough to span frames."""
    size = 200_000 if number % 499 == 0 else number % 700
    return b"%d:" % number + random.Random(number).randbytes(size)


class Publisher:
    """Keeps a window of persistent messages in flight, and records which are confirmed."""

    def __init__(self, channel, numbers):
        channel.call("confirm.select")
        self.channel = channel
        self.numbers = numbers
        self.tags = itertools.count(1)
        self.in_flight = {}
        self.confirmed = set()

    def fill_window(self):
        while len(self.in_flight) < WINDOW:
            number = self.in_flight[next(self.tags)] = next(self.numbers)
            self.channel.publish("entries", "", body_of(number), delivery_mode=2)

    def read_confirm(self):
        confirm = self.channel.expect()
        assert confirm.name == "basic.ack"
        last = confirm.delivery_tag
        tags = [tag for tag in self.in_flight if tag <= last] if confirm.multiple else [last]
        self.confirmed.update(map(self.in_flight.pop, tags))


def publish_and_kill(daemon, numbers, confirms):
    """Kill the daemon with a full window unanswered. Returns the numbers it confirmed."""
    publisher = Publisher(daemon.connect().channel(), numbers)
    publisher.fill_window()
    while len(publisher.confirmed) < confirms:
        publisher.read_confirm()
        publisher.fill_window()
    daemon.kill()
    with suppress(EOFError):
        while True:  # Confirms that left before the kill are promises too.
            publisher.read_confirm()
    return publisher.confirmed


def consume_all(channel, queue):
    count = channel.count(queue)
    channel.consume(queue, no_ack=True)
    bodies = [message.body for message in channel.deliveries(count)]
    numbers = [int(body.partition(b":")[0]) for body in bodies]
    assert [n for n, body in zip(numbers, bodies, strict=True) if body != body_of(n)] == []
    return numbers


@pytest.mark.parametrize("plan", PLANS or [(3000, 1, 1500)])
def test_every_confirmed_message_survives_whole_and_in_order(daemon, plan):
    channel = daemon.connect().channel()
    channel.exchange("fanout", name="entries", durable=True)
    for queue in QUEUES:
        channel.bind(channel.queue(name=queue, durable=True), "entries")

    numbers, confirmed = itertools.count(), set()
    for confirms in plan:
        confirmed |= publish_and_kill(daemon, numbers, confirms)
        daemon.restart()

    ledger, audit = (consume_all(daemon.connect().channel(), queue) for queue in QUEUES)
    assert confirmed - set(ledger) == set()
    assert ledger == sorted(set(ledger))
    assert audit == ledger, "a fan-out survives whole or not at all"
