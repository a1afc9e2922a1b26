"""The one place where tasks are made, so that no coroutine can touch the engine unnoticed.

Each function takes the runner that the work may touch, or None if it touches no store or engine.
That runner is woken before every step of the work, and stopped by a fatal bug that escapes it.
A turn therefore follows each step, so wait for the engine with `StoreRunner.until`, and never poll.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Never, TypeVar, cast

from leveret.broker.server.store_runner import StoreRunner
from leveret.protocol.content.errors import AmqpError
from leveret.storage.errors import StorageError

T = TypeVar("T")
Work = Coroutine[Any, Any, T]

_NO_BUGS = StopIteration, AmqpError, StorageError, OSError


class Waking(Coroutine[Any, Any, T]):
    """Await it to do some work for a runner within the current task."""

    def __init__(self, runner: StoreRunner, work: Work[T]) -> None:
        self._runner = runner
        self._work = work

    def __await__(self) -> Generator[Any, Any, T]:
        return cast("Generator[Any, Any, T]", self)

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return self._step(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def _step(self, resume: Callable[..., Any], *arguments: object) -> Any:
        self._runner.wake()
        try:
            return resume(*arguments)
        except Exception as error:
            if not isinstance(error, _NO_BUGS):
                self._runner.fail_if_fatal(error)
            raise


def spawn(runner: StoreRunner | None, work: Work[T]) -> asyncio.Task[T]:
    """The caller keeps the task, and sees to its end."""
    return asyncio.create_task(work if runner is None else Waking(runner, work))  # noqa: TID251


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    """And wait for them to end, however they do."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def first_of(runner: StoreRunner | None, *work: Work[T]) -> T:
    """Run coroutines until one returns or raises, and cancel the rest."""
    tasks = [spawn(runner, each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        await cancel(*tasks)


async def within(most_s: float, work: Awaitable[object]) -> bool:
    """Says whether the work ended in time. If not, it has been cancelled."""
    with suppress(TimeoutError):
        async with asyncio.timeout(most_s):
            await work
            return True
    return False


async def forever() -> Never:
    """For work within `first_of` that is done, and must not end the rest."""
    while True:
        await asyncio.Event().wait()


class Tasks(set[asyncio.Task[None]]):
    """Those that are still running, of any number that end with their owner."""

    def spawn(self, runner: StoreRunner | None, work: Work[None]) -> asyncio.Task[None]:
        self.add(task := spawn(runner, work))
        task.add_done_callback(self.discard)
        return task

    async def cancel(self) -> None:
        await cancel(*self)


class Pace:
    """For costly steps that a crowd may take together: only a few go on in one pass of the loop."""

    AT_ONCE = 4

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(self.AT_ONCE)

    async def turn(self) -> None:
        async with self._places:
            await asyncio.sleep(0)
