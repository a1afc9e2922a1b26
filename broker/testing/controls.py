"""What a test can do to a broker's clock and clients. All of it runs on the broker's loop."""

import asyncio
import socket
import struct
from typing import cast

from leveret.broker.hub.faults import Faults
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.errors import ConnectionFault, Reply

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # Linger for no time.


async def settle(runtime: Runtime) -> None:
    """Run turns until the engine has done all that is due, page reads included."""
    scheduler = runtime.node.scheduler
    runtime.wake()
    await runtime.next_turn()
    while scheduler.has_work() or runtime.store.pager.is_loading() or _until_timer_ms(runtime) <= 0:
        await runtime.next_turn()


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


def close_connections(runtime: Runtime, reason: str) -> None:
    farewell = ConnectionFault(
        Reply.CONNECTION_FORCED, f"broker forced connection closure with reason '{reason}'"
    )
    for connection in list(runtime.hub.connections):
        connection.close(farewell)


def reset_connections(runtime: Runtime) -> None:
    for connection in list(runtime.hub.connections):
        transport = cast("asyncio.Transport", connection.transport)
        if not transport.is_closing():
            stream = transport.get_extra_info("socket")
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        connection.drop("reset by the test")


def send_away(runtime: Runtime) -> None:
    """Say goodbye and await no answer: a client on the test's own thread cannot give one."""
    runtime.wake()
    runtime.node.stopping = True
    close_connections(runtime, "shutdown")
    for connection in list(runtime.hub.connections):
        connection.outbox.send(even_if_full=True)
        connection.drop("the broker is stopping")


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
