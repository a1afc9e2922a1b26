"""Publisher confirms. They leave in order, one for each run, and only once they are true."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.queues.base import FANNING_OUT, LOGGED, REFUSED, BaseQueue
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.hub.channel import ClientChannel


class Confirms(Task):
    """Publishes are numbered from one."""

    def __init__(self, channel: ClientChannel) -> None:
        super().__init__(channel.session.vhost.scheduler)
        self.channel = channel
        self.published = 0
        self.answered = 0
        self._store = channel.session.vhost.store
        self._traffic = channel.session.vhost.traffic
        # The open run: the publishes after `_sealed`, all accepted or all refused.
        self._sealed = 0
        self._accepted = True
        self._logged = False
        self._runs: list[tuple[int, int, bool]] = []  # position, last tag, whether accepted

    def describe(self) -> str:
        return f"the confirms of {self.channel.connection.peer.name}"

    def unconfirmed(self) -> int:
        return self.published - self.answered

    def publish(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> None:
        outcome = self.channel.enqueue(message, queues, mandatory=mandatory)
        if outcome != FANNING_OUT:
            self.add(outcome)

    def note_logged(self) -> None:
        """The publish that is about to be added has had more written for it than its message."""
        self._logged = True

    def add(self, flags: int) -> None:
        """Count a publish, given what enqueueing it returned."""
        accepted = not flags & REFUSED
        if accepted != self._accepted:
            self.run()
            self._accepted = accepted
        self.published += 1
        self._traffic.publish_confirmed += 1
        if flags & LOGGED:
            self._logged = True
        self.wake()

    def run(self) -> None:
        """Seal the open run, and answer it now or once the log has it."""
        if self._sealed == self.published:
            return
        position = self._store.barrier() if self._logged else 0
        self._sealed = self.published
        self._logged = False
        self._runs.append((position, self._sealed, self._accepted))
        if position > self._store.committed():
            self.scheduler.after_commit(position, self._answer)
        else:
            self._answer()

    def write_run(self, last_tag: int, *, accepted: bool) -> None:
        multiple = last_tag > self.answered + 1
        self.channel.write_confirm(last_tag, accepted=accepted, multiple=multiple)

    def _answer(self) -> None:
        done = 0
        for position, tag, accepted in self._runs:
            if position > self._store.committed() or not self.channel.is_open:
                break
            self.write_run(tag, accepted=accepted)
            if accepted:
                self.channel.traffic.confirm += tag - self.answered
                self._traffic.confirm += tag - self.answered
            self.answered = tag
            done += 1
        del self._runs[:done]
