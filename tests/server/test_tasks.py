"""Coroutines beside the engine: a turn follows each step, waiting is idle, and bugs are judged."""

import asyncio
from contextlib import suppress

import pytest

from leveret.broker.engine.operations import admin
from leveret.broker.hub.limits import Limits
from leveret.broker.links.service import Links
from leveret.broker.links.shovel import Shovel
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import Waking, cancel, spawn
from leveret.broker.server.workers import OpenStore
from leveret.protocol.content.errors import ChannelError
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import StorageError


@pytest.fixture
async def runtime():
    runtime = Runtime(OpenStore(MemoryDisk(), Limits().memory_bytes), Limits())
    await runtime.load()
    runtime.start()
    yield runtime
    with suppress(ZeroDivisionError):  # The bug of `break_the_engine`.
        await runtime.close()


async def let_the_loop_run():
    for _ in range(100):
        await asyncio.sleep(0)


async def break_the_engine(runtime):
    runtime.node.scheduler.start(1 / count for count in [0])


@pytest.mark.parametrize("start", [spawn, Waking])
async def test_a_turn_follows_every_step_even_a_cancelled_one(runtime, start):
    due = []

    async def work():
        due.append(runtime.is_turn_due)
        await asyncio.sleep(0.001)
        due.append(runtime.is_turn_due)
        try:
            await asyncio.Future()
        finally:
            due.append(runtime.is_turn_due)

    async def outer():
        await start(runtime, work())

    await let_the_loop_run()
    task = spawn(None, outer())
    while len(due) < 2:
        await let_the_loop_run()
    await let_the_loop_run()
    await cancel(task)
    assert due == [True] * 3


async def test_waiting_runs_no_turns(runtime):
    waiting = spawn(runtime, runtime.until(lambda: "new" in runtime.node.vhosts))
    await let_the_loop_run()
    turns = runtime.turns
    await let_the_loop_run()
    assert runtime.turns <= turns + 2  # A timer may be due.
    assert not waiting.done()
    runtime.run(runtime.node.add_vhost, "new")
    await waiting


async def test_a_bug_in_the_engine_stops_the_broker_and_ends_all_waits(runtime):
    waiting = spawn(runtime, runtime.until(lambda: False))
    with pytest.raises(ZeroDivisionError) as caught:
        await spawn(runtime, break_the_engine(runtime))
    assert runtime.failure is caught.value
    with pytest.raises(StorageError):
        await waiting


async def test_a_refusal_or_a_bug_elsewhere_ends_only_its_task(runtime):
    async def refused():
        admin.find_user(runtime.node, "nobody")

    async def broken():
        raise KeyError

    for work, error in ((refused, ChannelError), (broken, KeyError)):
        with pytest.raises(error):
            await spawn(runtime, work())
    assert runtime.failure is None


async def test_a_link_does_not_retry_past_a_bug_in_the_engine(runtime, monkeypatch):
    monkeypatch.setattr(Shovel, "_attempt", lambda _: break_the_engine(runtime))
    links = Links(runtime)
    links.start()
    shovel = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
    runtime.node.add_vhost("/").parameters.put("shovel", "s", shovel)
    await runtime.failed.wait()
    await links.stop()
    assert isinstance(runtime.failure, ZeroDivisionError)
