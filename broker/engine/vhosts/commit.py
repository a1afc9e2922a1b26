"""Applying a transaction, whole or not at all, however large it is.

Most fit in one operation, and so in one batch of the log. Of one that does not, the rest is stored
in that first batch: its messages in a lane of their own, the *spool*, and their routes and its
outcomes in a catalog entry. From then on it cannot be undone, and goes on in slices, also after a
restart.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final, final

from librt.strings import BytesWriter

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import COMMIT, Entry, make_key
from leveret.broker.engine.core.memory import DELIVERY_BYTES
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.messages import derive
from leveret.broker.engine.messages.x_death import REJECTED
from leveret.broker.engine.queues.base import LANES_PER_QUEUE, LOGGED, REFUSED, UNROUTED, BaseQueue
from leveret.broker.engine.queues.delivery import ACK, REJECT, Delivery, read_listed, take_listed
from leveret.broker.engine.queues.fanouts import DEDUPLICATE
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.spooled_routes import RouteReader, RouteWriter
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import READY
from leveret.storage.lanes.lane import Lane

if TYPE_CHECKING:
    from leveret.broker.engine.vhosts.vhost import VirtualHost

OPERATION_BYTES: Final = 100


@final
class Publish:
    def __init__(
        self, message: Message | None, queues: list[BaseQueue], seq: int, *, mandatory: bool
    ) -> None:
        self.message = message
        """None once it is in the spool."""
        self.seq = seq
        """Its number there."""
        self.queues = queues
        self.mandatory = mandatory


class CommitListener:
    """Whoever awaits a commit."""

    def note_unroutable(self, message: Message, *, mandatory: bool) -> None:
        """No queue took it."""

    def release(self) -> None:
        """It is done, which it was not when it began."""


_NOBODY: Final = CommitListener()


@final
class Commit(Task):
    """It is filled while its transaction is open, and then either begun or abandoned."""

    def __init__(self, vhost: VirtualHost) -> None:
        super().__init__(vhost.scheduler)
        self.publishes: deque[Publish] = deque()
        self.outcomes: deque[tuple[Delivery, int]] = deque()
        self.spool: Lane | None = None
        self.is_done = False
        self.is_partial = False
        """Whether a full queue refused a message."""
        self.position = 0
        """Once it is done, it may be reported when the log is committed this far."""
        self.memory_bytes = 0
        self._vhost = vhost
        self._listener = _NOBODY
        self._is_logged = False
        self._publisher = b""  # That of the messages in the spool, which does not keep it.

    def describe(self) -> str:
        return f"a transaction in vhost '{self._vhost.name}'"

    def add_publish(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> None:
        self.publishes.append(Publish(message, queues, 0, mandatory=mandatory))
        self.count(OPERATION_BYTES + message.footprint_bytes())
        if self.spool is not None:
            self._write(self.publishes[-1], self.spool)

    def add_outcome(self, delivery: Delivery, outcome: int) -> None:
        self.outcomes.append((delivery, outcome))
        self.count(OPERATION_BYTES + DELIVERY_BYTES)

    def count(self, size_bytes: int) -> None:
        self.memory_bytes += size_bytes
        self._vhost.memory.input_bytes += size_bytes

    def open_spool(self) -> Lane:
        """From now on its messages can leave memory, like those of a queue."""
        if self.spool is None:
            lane_id = self._vhost.shared.new_id() * LANES_PER_QUEUE
            self.spool = self._vhost.store.lane(lane_id, durable=True)
            for publish in self.publishes:
                self._write(publish, self.spool)
        return self.spool

    def begin(self, listener: CommitListener) -> None:
        self._listener = listener
        journal, scheduler = self._vhost.store.contents.journal, self.scheduler
        before, allowance = journal.position(), scheduler.budget
        scheduler.budget = self._vhost.shared.commit_budget
        is_done = self._apply()
        scheduler.budget += allowance - self._vhost.shared.commit_budget
        self._is_logged = self._is_logged or journal.position() > before
        if is_done:
            self._finish()
        else:
            self.save()
            self.wake()

    def abandon(self) -> None:
        self.publishes.clear()
        self.outcomes.clear()
        self._finish()

    def run(self) -> None:
        if self.is_done or self._vhost.shared.stopping:
            return
        if self._adds_messages() and self.scheduler.must_wait_for_disk(self):
            return
        if self._apply():
            self._finish()
            self._listener.release()

    def reject_now(self, queue: Queue) -> None:
        """Before a queue is deleted, hand it the dead letters that are still to come from here."""
        outcomes, self.outcomes = self.outcomes, deque()
        self.scheduler.budget -= len(outcomes) // costs.ROUTING_STEPS_PER_UNIT
        queue.pause()  # The letters are then only listed, which is quick.
        for delivery, outcome in outcomes:
            if delivery.queue is queue and queue.may_dead_letter(outcome):
                _resolve(delivery, outcome)
            else:
                self.outcomes.append((delivery, outcome))
        queue.resume()

    def restore(self, entry: Entry, queues: dict[int, BaseQueue]) -> None:
        """`queues` are by id."""
        lanes = self._vhost.store.contents.lanes
        self.spool = self._vhost.store.lane(entry["id"] * LANES_PER_QUEUE, durable=True)
        routes = RouteReader(entry, queues)
        for page in self.spool.pages:
            for seq, state in enumerate(page.copy_states(), page.first_seq):
                if state & READY:
                    self.publishes.append(Publish(None, routes.find(seq), seq, mandatory=False))
                    self.count(OPERATION_BYTES)
        for lane_id, seq, body_bytes, outcome in read_listed(entry["outcomes"]):
            queue = queues.get(lane_id // LANES_PER_QUEUE)
            if (
                isinstance(queue, Queue)
                and lane_id in lanes
                and (delivery := take_listed(queue, lanes[lane_id], seq, body_bytes))
            ):
                self.add_outcome(delivery, outcome)
        self._vhost.commits[self] = None
        self.wake()

    def save(self) -> None:
        """A restart requeues by itself, and no outcome changes a stream: neither is listed."""
        listed, routes = BytesWriter(), RouteWriter(self._current)
        for delivery, outcome in self.outcomes:
            if outcome in (ACK, REJECT) and not delivery.queue.type.is_log:
                delivery.write(listed, outcome)
        number = self.open_spool().id // LANES_PER_QUEUE
        for publish in self.publishes:
            routes.add(publish.seq, publish.queues)
        entry: Table = {"vhost": self._vhost.name, "id": number, "outcomes": listed.getvalue()}
        self._vhost.catalog.save(make_key(COMMIT, str(number)), entry | routes.fields())
        self._vhost.commits[self] = None
        self._is_logged = True

    def _write(self, publish: Publish, spool: Lane) -> None:
        message, publish.message = publish.message, None
        assert message is not None
        publish.seq, self._publisher = spool.next_seq, message.publisher
        spool.append(message, durable=any(queue.keeps(message) for queue in publish.queues))
        self.count(-message.footprint_bytes())

    def _adds_messages(self) -> bool:
        """Acknowledgements do not, and may be what lets the disk catch up."""
        if self.publishes or not self.outcomes:
            return bool(self.publishes)
        delivery, outcome = self.outcomes[0]
        return delivery.queue.may_dead_letter(outcome)

    def _apply(self) -> bool:
        """Go on while the budget lasts, and nothing need be read back. True once all is done."""
        while not self._vhost.fanouts.must_wait(self, self):
            if not (self.publishes or self.outcomes):
                return True
            if self.scheduler.budget <= 0:
                return False
            self.scheduler.budget -= 1
            if self.spool is not None and self.spool.ready:
                if not self._unspool(self.spool):
                    return False
            elif self.publishes:
                publish = self.publishes.popleft()
                assert publish.message is not None
                self._enqueue(publish.message, publish)
            elif not self._resolve_next():
                return False
        return False

    def _unspool(self, spool: Lane) -> bool:
        page = spool.front()
        if not page.has(page.cursor):
            self._vhost.store.pager.load(page, self.wake)
            return False
        message = derive.retimed(spool.remove(page, page.cursor), 0)
        message.publisher = self._publisher
        self._enqueue(message, self.publishes.popleft())
        return True

    def _current(self, queues: list[BaseQueue]) -> list[BaseQueue]:
        """A queue may have gone since, or been replaced by another of its name."""
        if not any(queue.deleted for queue in queues):
            return queues
        current = [self._vhost.queues.get(each.name) if each.deleted else each for each in queues]
        return [queue for queue in current if queue is not None]

    def _enqueue(self, message: Message, publish: Publish) -> None:
        vhost, queues = self._vhost, self._current(publish.queues)
        message.time_ms = self.scheduler.now_ms
        self.scheduler.budget -= len(message.body) // costs.COPIED_BYTES_PER_UNIT
        if vhost.fanouts.is_for(self, message, queues):
            vhost.fanouts.add(self, message, queues, DEDUPLICATE).on_end = self._note_outcome
            return
        flags = vhost.routes.enqueue(message, queues, returned=publish.mandatory)
        self._note_outcome(flags)
        if flags & UNROUTED:
            self._listener.note_unroutable(message, mandatory=publish.mandatory)

    def _note_outcome(self, flags: int) -> None:
        self._is_logged = self._is_logged or flags & LOGGED != 0
        self.is_partial = self.is_partial or flags & REFUSED != 0

    def _resolve_next(self) -> bool:
        """What may be dead-lettered is pinned, so that it leaves in this very operation."""
        delivery, outcome = self.outcomes[0]
        if delivery.queue.may_dead_letter(outcome):
            if self._vhost.fanouts.must_wait(delivery.queue, self):
                return False
            delivery.pinned = delivery.message()
            if delivery.pinned is None:
                self._vhost.store.pager.load(delivery.page, self.wake)
                return False
        self.outcomes.popleft()
        _resolve(delivery, outcome)
        return True

    def _finish(self) -> None:
        store = self._vhost.store
        if self.spool is not None:
            store.drop(self.spool)
            self._vhost.catalog.forget(make_key(COMMIT, str(self.spool.id // LANES_PER_QUEUE)))
            self.spool = None
        self._vhost.commits.pop(self, None)
        self.count(-self.memory_bytes)
        self.is_done = True
        self.position = store.barrier() if self._is_logged else 0


def _resolve(delivery: Delivery, outcome: int) -> None:
    """After a restart it has no consumer."""
    delivery.note_move()
    if delivery.consumer is not None:
        delivery.resolve(outcome)
    elif not delivery.queue.deleted:
        delivery.note_outcome(outcome, b"")
        if outcome == ACK:
            delivery.settle()
        else:
            delivery.queue.discard(delivery, REJECTED)
