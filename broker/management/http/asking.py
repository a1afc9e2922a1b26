"""Holding a request while a backend is asked about its user's rights."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from leveret.broker.auth.questions import Unanswered

P = ParamSpec("P")
T = TypeVar("T")

_MOST_RETRIES = 200
"""A request may need more answers than can be kept."""


async def until_answered(work: Callable[[], Awaitable[T]]) -> T:
    """Start it afresh after each answer. So it must make its checks before it changes anything."""
    for _ in range(_MOST_RETRIES):
        try:
            return await work()
        except Unanswered as unanswered:
            done = asyncio.Event()
            unanswered.then(done.set)
        await done.wait()
    return await work()


async def answered(check: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """For a check amid work that cannot start afresh."""

    async def work() -> T:
        return check(*arguments, **options)

    return await until_answered(work)
