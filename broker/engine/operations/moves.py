"""Moving messages to another queue, and replaying dead letters to the queues they died in.

A move walks the source's slots in delivery order, as far as they reached when it began, so it ends
however fast publishers are. A message is not touched until its target is known to take it. It is
then taken, enqueued and settled in one operation, so a crash finds it in one place or the other.
The messages that it does not choose keep their slots, and so their order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final

from leveret.broker.auth.principal import READ, WRITE
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.arguments.rules import NAME
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.events import Actor
from leveret.broker.engine.core.parties import because
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.messages import derive
from leveret.broker.engine.messages.x_death import last_death
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.intake import has_room
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.selection import RETRYING, Selection, state_at
from leveret.protocol.content.errors import ChannelError, precondition_failed
from leveret.protocol.content.strings import make_address
from leveret.protocol.content.tables import Table
from leveret.storage.formats.states import DURABLE
from leveret.storage.lanes.cursor import LaneCursor
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

RUNNING: Final = "running"
DONE: Final = "done"
CANCELLED: Final = "cancelled"
FAILED: Final = "failed"

_AUDITED_AS: Final = {
    "move": "messages.moved",
    "replay": "messages.replayed",
    "rewind": "messages.rewound",
}
_PAUSE_RETRY_MS: Final = 2
_ALARM_RETRY_MS: Final = 100


class Move(Task):
    """Starts at once. With no destination, it is a replay.

    Raises ChannelError if it cannot start. `alarm` says why publishers are blocked, if they are.
    `count` limits it to the first so many of the `selection`, whether they can be moved or not.
    That may have ready messages, and those that wait for a retry.
    """

    def __init__(
        self,
        session: Session,
        source: str,
        destination: str | None,
        alarm: Callable[[], str],
        *,
        count: int | None = None,
        allow_transient: bool = False,
        selection: Selection | None = None,
    ) -> None:
        super().__init__(session.vhost.scheduler)
        self._vhost = session.vhost
        self._access = session.access
        self._alarm = alarm
        self._allow_transient = allow_transient
        self.source = session.queue_to_read(source)
        self._access.check_publish("")
        if self.source.type.is_log:
            raise precondition_failed(f"{self.source.describe()} is a stream: nothing leaves it")
        self.destination = None if destination is None else self._find_destination(destination)

        self._party = because(session.producer.party, self.kind())
        self._selection = selection or Selection()
        ids = self._selection.ids
        self._limit = min(NEVER if count is None else count, NEVER if ids is None else len(ids.all))
        self._candidates = self.source.ready_count() if ids is None else NEVER
        self.total = min(self._limit, self._candidates)
        """Until the end, an estimate: a filter may pass over messages, and consumers take some."""
        self.passed = 0
        """The messages that it has not chosen."""
        self.moved = 0
        self.refused = 0
        self.skipped = 0
        self.reasons: dict[str, int] = {}
        """Why messages were refused or skipped, and how many for each reason."""
        self.state: str = RUNNING
        self.error: str | None = None
        self.waiting = ""
        """The alarm that holds it up."""

        self._cursors = deque([LaneCursor(lane) for lane in self.source.lanes])
        self._gave_way = False
        self._ending = False
        self._actor = self._vhost.shared.events.actor
        self._audit("job.started", self._plan(), self._actor)
        self.wake()

    def describe(self) -> str:
        return f"a move from {self.source.describe()}"

    def kind(self) -> str:
        return "replay" if self.destination is None else "move"

    def _plan(self) -> Table:
        """What the audit log says of it at its start."""
        return {"total": self.total}

    def handled(self) -> int:
        return self.moved + self.refused + self.skipped

    def cancel(self) -> None:
        if not self._ending:
            self._audit("job.cancelled", {}, self._vhost.shared.events.actor)
        self._end(CANCELLED)

    def run(self) -> None:
        if self._ending:
            return
        try:
            self._check()
        except Unanswered as unanswered:
            unanswered.then(self.wake)
            return
        except ChannelError as error:
            self.error = error.reason
            self._end(FAILED)
            return
        self.source.note_use()
        try:
            while self.scheduler.budget > 0 and self._step():
                self.scheduler.budget -= 1
        except Unanswered as unanswered:  # About the queue that a message died in.
            unanswered.then(self.wake)
        self.total = max(min(self.total, self._candidates - self.passed), self.handled())

    def _find_destination(self, name: str) -> Queue:
        self._access.check(WRITE, "queue", name)
        queue = self._vhost.queue(name)
        if queue is self.source:
            raise precondition_failed(f"{queue.describe()} is both source and destination")
        if self.source.stored and not queue.stored and not self._allow_transient:
            raise precondition_failed(
                f"{queue.describe()} is transient, so a restart would lose messages that are "
                "safe now; allow a transient destination to move them anyway"
            )
        return queue

    def _check(self) -> None:
        """Whatever let it start may have changed since the last slice."""
        if self._vhost.is_closed:
            raise precondition_failed("its virtual host is moving to another shard")
        if self._vhost.shared.stopping:
            raise precondition_failed("the broker is stopping")
        for queue in (self.source, self.destination):
            if queue is not None and queue.deleted:
                raise precondition_failed(f"{queue.describe()} was deleted")
        self._access.user.check_expiry(self.scheduler.now_ms)
        self._access.check(READ, "queue", self.source.name)
        self._access.check_publish("")
        if self.destination is not None:
            self._access.check(WRITE, "queue", self.destination.name)

    def _step(self) -> bool:
        """Deal with a slot, a page or a lane. False if it has ended, or arranged to be woken."""
        if not self._cursors or self.handled() >= self._limit:
            missing = 0 if self._selection.ids is None else self._limit - self.handled()
            if missing:
                self._skip("no longer in the queue, or out with a consumer", missing)
            self.total = self.handled()
            self._end(DONE)
            return False
        cursor = self._cursors[0]
        page = cursor.page()
        if page is None:
            self._cursors.popleft()
            return True
        slot = cursor.seq - page.first_seq
        if slot == 0 and not self._selection.may_be_in(page):
            self.scheduler.budget -= len(cursor.leave(page)) // costs.ROUTING_STEPS_PER_UNIT
            self.passed += page.ready
            return True
        is_candidate = state_at(page, slot) in self._selection.states
        if is_candidate and not (self._can_handle(page) and self._consider(page, slot)):
            return False
        cursor.seq += 1
        return True

    def _consider(self, page: Page, slot: int) -> bool:
        message = page.message(slot)
        if not self._selection.filter.is_empty():
            self.scheduler.budget -= self._selection.filter.cost(message)
        if self._selection.has(page, slot, message.time_ms):
            return self._handle(page, slot)
        self.passed += 1
        return True

    def _can_handle(self, page: Page) -> bool:
        store = self._vhost.store
        self.waiting = self._alarm()
        if self.waiting:
            self.wake_by(self.scheduler.now_ms + _ALARM_RETRY_MS)
        elif self.source.pauses:
            self.wake_by(self.scheduler.now_ms + _PAUSE_RETRY_MS)
        elif self.scheduler.must_wait_for_disk(self):
            return False
        elif not page.is_resident():
            store.pager.load(page, self.wake)
        else:
            return True
        return False

    def _handle(self, page: Page, slot: int) -> bool:
        """Move a chosen message, or count it as staying. False to come back to it."""
        original = page.message(slot)
        size = original.stored_bytes()
        self.scheduler.budget -= costs.MOVED_MESSAGE + size // costs.COPIED_BYTES_PER_UNIT
        is_safe = page.states[slot] & DURABLE != 0
        death = last_death(original) if self.destination is None else {}
        target = self.destination or self._target_of(death, is_safe=is_safe)
        if target is None:
            return True
        now_ms = self.scheduler.now_ms
        if self.source.deadline_ms(page, slot) < now_ms:
            self._skip("expired")
            return True

        address = _address_before(death) or original.address
        message = derive.republished(original, address, now_ms, was_stored=is_safe)
        if has_room(target, message):
            if state_at(page, slot) == RETRYING:
                self.source.open_retries().end_wait(page, slot, len(original.body))
            message.publisher = self._party
            self.source.move(page, slot, target, message)
            self.moved += 1
            self._gave_way = False
        elif self._gave_way:
            self.refused += 1
            self._note("the target is full")
        else:  # Its consumers may make room, and so may expiry.
            self._gave_way = True
            target.wake()
            self.wake()
            return False
        return True

    def _target_of(self, death: Table, *, is_safe: bool) -> Queue | None:
        """Where to replay a message to. If there is nowhere, it is counted as skipped."""
        name = death.get("queue")
        target = self._vhost.queues.get(name) if isinstance(name, str) else None
        if not isinstance(name, str):
            self._skip("not a dead letter")
        elif not self._access.has(WRITE, "queue", name):
            self._skip("no write access to the queue it died in")
        elif target is None:
            self._skip("the queue it died in is gone")
        elif target is self.source:
            self._skip("already in the queue it died in")
        elif is_safe and not target.stored and not self._allow_transient:
            self._skip("the queue it died in is transient, so a restart would lose it")
        else:
            return target
        return None

    def _skip(self, reason: str, count: int = 1) -> None:
        self.skipped += count
        self._note(reason, count)

    def _note(self, reason: str, count: int = 1) -> None:
        self.reasons[reason] = self.reasons.get(reason, 0) + count

    def _end(self, state: str) -> None:
        """It is seen to end only once a crash can no longer undo what it reports."""
        if self._ending:
            return
        self._ending = True
        self.waiting = ""
        self.cancel_timer()
        action = _AUDITED_AS[self.kind()]
        counts: Table = {"messages": self.moved, "refused": self.refused, "skipped": self.skipped}
        self._audit(action, counts | {"state": state}, self._actor)
        store = self._vhost.store
        position = store.barrier()
        if store.committed() >= position:
            self._publish(state)
        else:
            self.scheduler.after_commit(position, partial(self._publish, state))

    def _audit(self, action: str, details: Table, actor: Actor) -> None:
        fields: Table = {"vhost": self._vhost.name, "name": self.source.name}
        if self.destination is not None:
            fields["destination"] = self.destination.name
        self._vhost.shared.events.audit(action, fields | details, actor)

    def _publish(self, state: str) -> None:
        self.state = state


def _address_before(death: Table) -> bytes:
    """The exchange and key that a message had when it died, which consumers may dispatch on."""
    exchange, keys = death.get("exchange"), death.get("routing-keys")
    key = keys[0] if isinstance(keys, list) and keys else None
    if NAME.allows(exchange) and NAME.allows(key):
        return make_address(str(exchange), str(key))
    return b""
