"""What a test can do to a broker's clock and clients. All of it runs on the broker's loop."""

import asyncio
import socket
import struct
import sys
from typing import cast

from leveret.broker.hub.faults import Faults
from leveret.broker.server.runtime import Runtime

_RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)  # No lingering.


async def settle(runtime: Runtime) -> None:
    """Run turns until the engine has done all that is due, its waits for the disk included."""
    scheduler, pager, turns = runtime.node.scheduler, runtime.store.pager, runtime.turns

    def is_busy() -> bool:
        awaits_disk = pager.is_loading() or scheduler.awaits_disk()
        return scheduler.has_work() or awaits_disk or _until_timer_ms(runtime) <= 0

    await runtime.until(lambda: runtime.turns > turns and not is_busy())


async def advance(runtime: Runtime, span_ms: int) -> None:
    """Stop at each timer on the way, as its work may set another that is due before the end."""
    scheduler = runtime.node.scheduler
    left_ms = scheduler.due_after(span_ms) - scheduler.now_ms  # Rounded up, just as delays are.
    while left_ms > 0:
        step_ms = min(left_ms, _until_timer_ms(runtime))
        left_ms -= step_ms
        runtime.clock_offset_ms += step_ms
        scheduler.now_ms += step_ms  # A turn that is already due reads no clock.
        await settle(runtime)


def _until_timer_ms(runtime: Runtime) -> int:
    scheduler = runtime.node.scheduler
    return scheduler.timers.next_ms() - scheduler.now_ms


def reset_connections(runtime: Runtime) -> None:
    for connection in list(runtime.hub.connections):
        transport = cast("asyncio.Transport", connection.transport)
        if not transport.is_closing():
            stream = transport.get_extra_info("socket")
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        connection.drop("reset by the test")


def disconnect_clients(runtime: Runtime) -> None:
    """Send the close and await no answer: a client on the test's own thread cannot give one."""
    runtime.stop_serving()
    for connection in list(runtime.hub.connections):
        connection.outbox.send(even_if_full=True)
    runtime.drop_connections("the broker is stopping")


def block_publishers(runtime: Runtime, reason: str) -> None:
    runtime.hub.alarms.impose(reason)


def nack_next(runtime: Runtime, count: int) -> None:
    _faults(runtime).nacks = count


def withhold_confirms(runtime: Runtime, count: int) -> None:
    _faults(runtime).withholdings = count


def release_confirms(runtime: Runtime) -> None:
    _faults(runtime).release_confirms()


def _faults(runtime: Runtime) -> Faults:
    assert runtime.hub.faults is not None
    return runtime.hub.faults
