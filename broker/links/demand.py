"""Consuming only while messages are wanted, so that they otherwise stay at their source."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from leveret.broker.links.intake import Intake
from leveret.broker.links.relay import Relay
from leveret.protocol.content.tables import Table

LOW_PRIORITY: Table = {"x-priority": -1}
"""For a consumer that gets only what a queue's other consumers have no room for."""


class Demand(ABC):
    may_cancel = True
    """If not, a pause only keeps acks back."""

    @abstractmethod
    async def is_wanted(self) -> bool: ...

    @abstractmethod
    async def await_change(self) -> None:
        """Return when it is worth asking again."""

    async def serve(
        self, relay: Relay, intake: Intake, on_ready: Callable[[], None], **fields: Any
    ) -> None:
        """Consume and pause in turn, until cancelled."""
        source = intake.source
        if not await self.is_wanted():
            on_ready()
            await self._until(wanted=True)
        while True:
            await intake.consume(**fields)
            on_ready()
            while source.consumer_tag:
                if await self.is_wanted():
                    await self._until(wanted=False)
                if await intake.pause(partial(self._until, wanted=True), cancels=self.may_cancel):
                    await relay.until(lambda: not source.consumer_tag)
            if not await self.is_wanted():
                await self._until(wanted=True)

    async def _until(self, *, wanted: bool) -> None:
        await self.await_change()
        while await self.is_wanted() != wanted:
            await self.await_change()
