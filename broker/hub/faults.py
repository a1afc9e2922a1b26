"""Confirms that a test has asked to go wrong. Only an embedded broker has any of this."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.queues.base import REFUSED, BaseQueue
from leveret.broker.hub.confirms import Confirms
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.hub.channel import ClientChannel


@final
class Faults:
    def __init__(self) -> None:
        self.nacks = 0
        """How many more publishes in confirm mode are to be discarded and nacked."""
        self.withholdings = 0
        """How many after those are to be enqueued, and left unanswered."""
        self.withholders: dict[FaultyConfirms, None] = {}

    def release_confirms(self) -> None:
        self.withholdings = 0
        withholders, self.withholders = self.withholders, {}
        for confirms in withholders:
            confirms.release_withheld()


@final
class FaultyConfirms(Confirms):
    def __init__(self, channel: ClientChannel, faults: Faults) -> None:
        super().__init__(channel)
        self._faults = faults
        self._withheld: dict[int, bool] = {}  # By tag, whether it was accepted.

    def publish(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> None:
        if self._faults.nacks:
            self._faults.nacks -= 1
            super().add(REFUSED)
        else:
            super().publish(message, queues, mandatory=mandatory)

    def add(self, flags: int) -> None:
        super().add(flags)
        faults = self._faults
        if faults.withholdings:
            faults.withholdings -= 1
            faults.withholders[self] = None
            self._withheld[self.published] = self._accepted

    def write_run(self, last_tag: int, *, accepted: bool) -> None:
        if not self._withheld:
            super().write_run(last_tag, accepted=accepted)
            return
        for tag in range(self.answered + 1, last_tag + 1):
            if tag not in self._withheld:
                self.channel.write_confirm(tag, accepted=accepted, multiple=False)

    def release_withheld(self) -> None:
        """Send those whose turn has passed. The rest leave with their runs."""
        withheld, self._withheld = self._withheld, {}
        for tag, accepted in withheld.items():
            if tag <= self.answered and self.channel.is_open:
                self.channel.write_confirm(tag, accepted=accepted, multiple=False)
