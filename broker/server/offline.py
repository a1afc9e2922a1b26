"""Changing a stopped broker's state, through the same engine and log as when it runs."""

import asyncio
from collections.abc import Callable

from leveret.broker.engine.core.events import BROKER, THE_OWNER, Actor
from leveret.broker.engine.node.node import Node
from leveret.broker.server.machine import limits_for
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Waking
from leveret.broker.server.workers import OpenStore
from leveret.storage.disks.disk import Disk


def change_offline(disk: Disk, settings: Settings, change: Callable[[Node], None]) -> None:
    """It opens no port and starts no link, and returns once the change is synced."""
    asyncio.run(_change(disk, settings, change))


async def _change(disk: Disk, settings: Settings, change: Callable[[Node], None]) -> None:
    async def apply() -> None:
        runtime.node.events.actor = Actor(THE_OWNER, "offline")
        change(runtime.node)
        runtime.node.events.actor = BROKER

    limits = limits_for(settings)
    runtime = Runtime(OpenStore(disk, limits.memory_bytes), limits)
    try:
        await runtime.load()
        runtime.start()
        await Waking(runtime, apply())
    finally:
        await runtime.close()
