"""Moving messages to another queue, and replaying dead letters to the queues they died in.

A move walks the source's slots in delivery order, as far as they reached when it began, so it ends
however fast publishers are. A message is not touched until its target is known to take it. It is
then taken, enqueued and settled in one operation, so a crash finds it in one place or the other.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final, final

from leveret.broker.auth.users import READ, WRITE
from leveret.broker.engine.arguments.rules import NAME, STREAM, queue_type
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.core.timers import NEVER
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.ttl_history import ttl_at
from leveret.protocol.content.errors import ChannelError, precondition_failed
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.protocol.content.tables import Table, decode_value
from leveret.storage.formats.message import Message
from leveret.storage.lanes.page import DURABLE, READY, Page

RUNNING: Final = "running"
DONE: Final = "done"
CANCELLED: Final = "cancelled"
FAILED: Final = "failed"

_COST: Final = 8
_BYTES_PER_COST: Final = 1024
_DISK_RETRY_MS: Final = 2
_ALARM_RETRY_MS: Final = 100


@final
class Move(Task):
    """Starts at once. With no destination, it is a replay.

    Raises ChannelError if it cannot start. `alarm` says why publishers are blocked, if they are.
    `count` limits it to the first so many messages, whether they can be moved or not.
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
    ) -> None:
        super().__init__(session.vhost.scheduler)
        self._access = session.access
        self._alarm = alarm
        self._allow_transient = allow_transient
        self.source = session.queue_to_read(source)
        self._access.check_publish("")
        if _is_stream(self.source):
            raise precondition_failed(f"{self.source.describe()} is a stream: nothing leaves it")
        self.destination = None if destination is None else self._find_destination(destination)

        self._limit = NEVER if count is None else count
        self.total = min(self._limit, self.source.ready_count())
        """Until the end, an estimate: consumers may take messages first, or return some."""
        self.moved = 0
        self.refused = 0
        self.skipped = 0
        self.reasons: dict[str, int] = {}
        """Why messages were refused or skipped, and how many for each reason."""
        self.state: str = RUNNING
        self.error: str | None = None
        self.waiting = ""
        """The alarm that holds it up."""

        self._spans = deque([(lane, lane.next_seq) for lane in self.source.lanes])
        self._seq = 0  # Of the next slot to look at, in the first span.
        self._gave_way = False
        self._ending = False
        self._retry = self.scheduler.timer(self.wake)
        self.wake()

    def handled(self) -> int:
        return self.moved + self.refused + self.skipped

    def cancel(self) -> None:
        self._end(CANCELLED)

    def run(self) -> None:
        if self._ending:
            return
        try:
            self._check()
        except ChannelError as error:
            self.error = error.reason
            self._end(FAILED)
            return
        self.source.note_use()
        while self.scheduler.budget > 0 and self._step():
            self.scheduler.budget -= 1
        self.total = max(self.total, self.handled())

    def _find_destination(self, name: str) -> Queue:
        self._access.check(WRITE, "queue", name)
        queue = self.source.vhost.queue(name)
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
        if self.source.vhost.node.stopping:
            raise precondition_failed("the broker is stopping")
        for queue in (self.source, self.destination):
            if queue is not None and queue.deleted:
                raise precondition_failed(f"{queue.describe()} was deleted")
        self._access.check(READ, "queue", self.source.name)
        self._access.check_publish("")
        if self.destination is not None:
            self._access.check(WRITE, "queue", self.destination.name)

    def _step(self) -> bool:
        """Deal with a slot, a page or a lane. False if it has ended, or arranged to be woken."""
        if not self._spans or self.handled() >= self._limit:
            self.total = self.handled()
            self._end(DONE)
            return False
        lane, end_seq = self._spans[0]
        index = lane.find(self._seq)
        if lane.pages and self._seq >= lane.pages[index].first_seq + lane.pages[index].slots():
            index += 1
        if index >= len(lane.pages) or max(self._seq, lane.pages[index].first_seq) >= end_seq:
            self._spans.popleft()
            self._seq = 0
            return True
        page = lane.pages[index]
        slot = max(0, self._seq - page.first_seq)
        if page.state(slot) & READY and not (self._can_handle(page) and self._handle(page, slot)):
            return False
        self._seq = page.first_seq + slot + 1
        return True

    def _can_handle(self, page: Page) -> bool:
        store = self.source.vhost.store
        self.waiting = self._alarm()
        if self.waiting:
            self._retry.fire_by(self.scheduler.now_ms + _ALARM_RETRY_MS)
        elif self.source.pauses or store.is_log_behind() or store.is_flush_behind():
            self._retry.fire_by(self.scheduler.now_ms + _DISK_RETRY_MS)
        elif not page.is_resident():
            store.pager.load(page, self.wake)
        else:
            return True
        return False

    def _handle(self, page: Page, slot: int) -> bool:
        """Move a ready message, or count it as staying. False to come back to it."""
        original = page.message(slot)
        size = len(original.body)
        self.scheduler.budget -= _COST + original.stored_bytes() // _BYTES_PER_COST
        is_safe = page.states[slot] & DURABLE != 0
        death = _last_death(original) if self.destination is None else {}
        target = self.destination or self._target_of(death, is_safe=is_safe)
        if target is None:
            return True
        ttl_ms = ttl_at(self.source, page, slot)
        deadline_ms = self.source.options.deadline_ms(original.time_ms, original.ttl_ms, ttl_ms)
        if deadline_ms < self.scheduler.now_ms:
            self._skip("expired")
            return True

        message = self._successor(original, _address_before(death) or original.address)
        # A quorum queue stores transient messages too, and they must stay stored.
        message.persistent = original.persistent or is_safe
        if _has_room(target, message):
            page.lane.take(page, slot, size)
            target.enqueue(message)
            page.lane.settle(page, slot, size)
            self.source.wake()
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
        target = self.source.vhost.queues.get(name) if isinstance(name, str) else None
        if not isinstance(name, str):
            self._skip("not a dead letter")
        elif not self._may_write(name):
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

    def _may_write(self, queue: str) -> bool:
        try:
            self._access.check(WRITE, "queue", queue)
        except ChannelError:
            return False
        return True

    def _successor(self, original: Message, address: bytes) -> Message:
        """As if a client had published it again: its age and `deaths` start from zero."""
        message = Message(address, original.properties, original.body, self.scheduler.now_ms)
        message.ttl_ms = original.ttl_ms
        message.priority = original.priority
        message.blind_keys = original.blind_keys
        return message

    def _skip(self, reason: str) -> None:
        self.skipped += 1
        self._note(reason)

    def _note(self, reason: str) -> None:
        self.reasons[reason] = self.reasons.get(reason, 0) + 1

    def _end(self, state: str) -> None:
        """It is seen to end only once a crash can no longer undo what it reports."""
        if self._ending:
            return
        self._ending = True
        self.waiting = ""
        self._retry.cancel()
        store = self.source.vhost.store
        position = store.barrier()
        if store.committed() >= position:
            self._publish(state)
        else:
            self.scheduler.after_commit(position, partial(self._publish, state))

    def _publish(self, state: str) -> None:
        self.state = state


def _is_stream(queue: Queue) -> bool:
    return queue_type(queue.arguments) == STREAM


def _has_room(queue: Queue, message: Message) -> bool:
    """A queue that would make room by dropping its oldest message has none."""
    if queue.options.drops_head and not _is_stream(queue):
        size = queue.ready_bytes() + len(message.body)
        return not queue.options.is_exceeded_by(queue.ready_count() + 1, size)
    return not queue.refuses(message)


def _last_death(message: Message) -> Table:
    """A client can put anything in x-death, so nothing in the entry is to be relied on."""
    history = Properties(message.properties).header_items("x-death")
    entry = decode_value(history[0]) if history else None
    return entry if isinstance(entry, dict) else {}


def _address_before(death: Table) -> bytes:
    """The exchange and key that a message had when it died, which consumers may dispatch on."""
    exchange, keys = death.get("exchange"), death.get("routing-keys")
    key = keys[0] if isinstance(keys, list) and keys else None
    if NAME.allows(exchange) and NAME.allows(key):
        return make_address(str(exchange), str(key))
    return b""
