"""Changing a stopped broker's state, through the same engine and log as when it runs."""

import asyncio
from collections.abc import Callable

from leveret.broker.engine.node.node import Node
from leveret.broker.server.keeper import Keeper
from leveret.broker.server.machine import limits_for
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.settings import Settings
from leveret.storage.disks.disk import Disk


def change_offline(disk: Disk, settings: Settings, change: Callable[[Node], None]) -> None:
    """It opens no port and starts no link, and returns once the change is synced."""
    asyncio.run(_change(disk, settings, change))


async def _change(disk: Disk, settings: Settings, change: Callable[[Node], None]) -> None:
    limits = limits_for(settings)
    runtime = Runtime(Keeper(disk, limits.memory_bytes), limits)
    try:
        change(runtime.node)
    finally:
        await runtime.close()
    if runtime.failure is not None:
        raise runtime.failure
