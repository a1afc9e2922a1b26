"""Publisher confirms. They leave in order, one frame for each run, and only once they are true."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.operations.publishing import LOGGED, REFUSED

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel


@final
class Confirms(Task):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel.session.vhost.scheduler)
        self.enabled = False
        self._channel = channel
        self._store = channel.session.vhost.store
        self._traffic = channel.session.vhost.traffic
        self._published = 0
        self._answered = 0
        # The open run: the publishes after `_sealed`, all accepted or all refused.
        self._sealed = 0
        self._accepted = True
        self._logged = False
        self._runs: list[tuple[int, int, bool]] = []  # Each has a position, last tag and verdict.
        self._withheld: dict[int, bool] = {}  # Verdicts by tag, kept back at a test's request.

    def unconfirmed(self) -> int:
        return self._published - self._answered

    def add(self, outcome: int) -> None:
        """Count a publish, given what enqueueing it returned."""
        accepted = not outcome & REFUSED
        if accepted != self._accepted:
            self.run()
            self._accepted = accepted
        self._published += 1
        self._traffic.publish_confirmed += 1
        if outcome & LOGGED:
            self._logged = True
        self.wake()

    def withhold_last(self) -> None:
        self._withheld[self._published] = self._accepted

    def release_withheld(self) -> None:
        """Send those whose turn has passed. The rest leave with their runs."""
        withheld, self._withheld = self._withheld, {}
        for tag, accepted in withheld.items():
            if tag <= self._answered and self._channel.is_open:
                self._send(tag, accepted=accepted, multiple=False)

    def run(self) -> None:
        """Seal the open run, and answer it now or once the log has it."""
        if self._sealed == self._published:
            return
        position = self._store.barrier() if self._logged else 0
        self._sealed = self._published
        self._logged = False
        self._runs.append((position, self._sealed, self._accepted))
        if position > self._store.committed():
            self.scheduler.after_commit(position, self._answer)
        else:
            self._answer()

    def _answer(self) -> None:
        channel = self._channel
        done = 0
        for position, tag, accepted in self._runs:
            if position > self._store.committed() or not channel.is_open:
                break
            if self._withheld:  # One frame for the run would confirm those too.
                for each in range(self._answered + 1, tag + 1):
                    if each not in self._withheld:
                        self._send(each, accepted=accepted, multiple=False)
            else:
                self._send(tag, accepted=accepted, multiple=tag > self._answered + 1)
            if accepted:
                channel.traffic.confirm += tag - self._answered
                self._traffic.confirm += tag - self._answered
            self._answered = tag
            done += 1
        del self._runs[:done]

    def _send(self, tag: int, *, accepted: bool, multiple: bool) -> None:
        channel = self._channel
        writer = channel.connection.outbox.writer
        writer.confirm(channel.number, tag, accepted=accepted, multiple=multiple)
        channel.connection.touch()
