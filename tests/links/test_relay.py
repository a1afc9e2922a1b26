"""Confirms in orders that a real broker gives only rarely."""

import asyncio
import random
from itertools import islice

import pytest

from leveret.broker.links.client import ReceivedMessage
from leveret.broker.links.holding import HeldMessages
from leveret.broker.links.intake import Intake
from leveret.broker.links.link import backoff
from leveret.broker.links.relay import Relay

COUNT = 60


class End:
    """Stands for both clients, and holds each ack to the rules."""

    is_full = False
    blocked_by = consumer_tag = ""

    def __init__(self):
        self.failure = asyncio.Future()
        self.unacked, self.safe = set(), set()
        self.published = 0
        self.unconfirmed = {}

    def publish(self, message, mandatory):
        assert message.tag not in self.safe
        self.published += 1
        self.unconfirmed[self.published] = message.tag

    def ack(self, tag, multiple):
        assert tag in self.unacked
        covered = {each for each in self.unacked if each == tag or (multiple and each < tag)}
        assert covered <= self.safe
        self.unacked -= covered

    def confirm(self, last, multiple, accepted):
        numbers = [n for n in self.unconfirmed if n == last or (multiple and n < last)]
        tags = [self.unconfirmed.pop(number) for number in numbers]
        self.safe.update(tags if accepted else [])
        self.on_confirm(last, multiple, accepted)

    def cancel(self):
        pass

    def flush(self):
        pass

    def set_paused(self, paused):
        pass


async def run(seed):
    chance, end = random.Random(seed), End()
    dropped = set(chance.sample(range(1, COUNT + 1), 10))
    end.safe |= dropped
    relay = Relay(lambda _stuck: None)
    tags, nacks = list(range(COUNT, 0, -1)), 3
    with (
        relay.sending_to(end, lambda m: None if m.tag in dropped else m),
        relay.taking_from(Intake(end, "on-confirm", 0, COUNT)),
    ):
        while tags or end.unacked:
            if tags and chance.random() < 0.6:
                end.unacked.add(tags[-1])
                end.on_delivery(ReceivedMessage(tags.pop(), False, b"\0\1q", b"\0\0", b""))
            elif end.unconfirmed:
                is_nack = nacks > 0 and chance.random() < 0.1
                nacks -= is_nack
                number = chance.choice(list(end.unconfirmed))
                end.confirm(number, chance.random() < 0.3, not is_nack)
            elif not tags:
                await asyncio.sleep(0.005)  # Until the relay's next retry.
            if chance.random() < 0.5:
                end.on_activity()
    assert (len(end.safe), relay.forwarded, relay.acked) == (COUNT, COUNT - 10, COUNT), seed


async def test_each_message_is_acked_once_and_never_before_its_confirm():
    await asyncio.gather(*map(run, range(200)))


@pytest.mark.parametrize(("may_return", "repeats"), [(True, 2), (False, 0)])
def test_each_unacked_delivery_excuses_one_repeat(may_return, repeats):
    held, message = HeldMessages(), ReceivedMessage(1, False, b"\0\1q", b"\0\0", b"m")
    held.may_return = may_return
    held.note_unacked(message)
    held.note_unacked(message)
    again = message._replace(redelivered=True)
    assert not held.is_repeat(again._replace(body=b"other"))
    assert sum(held.is_repeat(again) for _ in range(3)) == repeats


def test_a_new_message_is_never_taken_for_a_repeat():
    held, message = HeldMessages(), ReceivedMessage(1, False, b"\0\1q", b"\0\0", b"m")
    held.may_return = True
    held.note_unacked(message)
    assert not held.is_repeat(message)
    assert not held.is_repeat(message._replace(redelivered=True))


@pytest.mark.parametrize(
    ("first", "delays"),
    [(1, [1, 2, 4, 8, 16, 30, 30]), (0.25, [0.25, 0.5, 1, 2, 4, 8, 8]), (60, [60] * 7)],
)
def test_the_wait_between_tries_doubles_up_to_a_limit(first, delays):
    assert list(islice(backoff(first), 7)) == delays
