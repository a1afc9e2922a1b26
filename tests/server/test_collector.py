"""A full collection stops every client, so it is made for garbage, and not for growth."""

import gc
import sys

import pytest

from leveret.broker.server.collector import FullCollections
from support import amqp_wire as wire
from support.sockless import SocklessBroker


@pytest.fixture
def heap(monkeypatch):
    """As if the process held little else, and Python's own count had come round."""
    gc.collect()
    gc.disable()
    count, others = sys.getallocatedblocks, sys.getallocatedblocks() - 20_000
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: count() - others)
    monkeypatch.setattr(gc, "get_count", lambda: (0, 0, 1000))
    yield
    gc.enable()


def test_queues_in_use_make_none_due_but_deleted_ones_do(heap):
    broker = SocklessBroker()
    client, collections = broker.connect(), FullCollections(broker.node)

    def for_each_queue(method, **fields):
        frames = (
            wire.method_frame(1, method, queue=f"q{n}", nowait=True, **fields) for n in range(3000)
        )
        client.write(b"".join(frames))

    for_each_queue("queue.declare", arguments={"x-expires": 60_000})
    assert not collections.is_due()
    for_each_queue("queue.delete")
    assert collections.is_due()
    collections.collect()
    assert not collections.is_due()


def test_other_growth_makes_one_due_only_if_it_lasts(heap):
    collections = FullCollections(SocklessBroker().node)
    load = [[] for _ in range(50_000)]
    answers = [collections.is_due() for _ in range(61)]
    assert answers == [False] * 60 + [True]
    load.clear()
    assert not collections.is_due()
