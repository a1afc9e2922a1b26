"""Messages that reach too many queues for one step.

Such a message is stored in the step that sends it: in a lane of its own, with its route in a
catalog entry. From then on it reaches its queues in slices, also after a restart, so a crash still
finds it whole or not at all. Its *sender*, such as a channel or a queue that dead-letters, sends no
more meanwhile. One that cannot wait puts even a narrow message in line, which keeps the order.
"""

import struct
from collections import deque
from collections.abc import Callable
from typing import Final, final

from librt.strings import BytesWriter, write_u64_le

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import FANOUT, FANOUT_PROGRESS, Entry, make_key
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.messages import derive
from leveret.broker.engine.queues.base import (
    LANES_PER_QUEUE,
    LOGGED,
    BaseQueue,
    is_routed,
    publish_to,
)
from leveret.protocol.content.tables import decode_table
from leveret.storage.formats.message import Message
from leveret.storage.lanes.lane import Lane

# How the queues take it, as flags.
DEDUPLICATE: Final = 1
OVERFILL: Final = 2
"""All had room when it was sent, so one that would now drop it takes it even so."""
AT_LEAST_ONCE: Final = 4
"""So does one that would now dead-letter it."""

_BODY_BYTES_PER_QUEUE: Final = 256
_WIDEST_SLICE: Final = 16384
_FULL_DISK_POLL_MS: Final = 1000
_URGENT_MS: Final = 1000
_FIXED_BYTES: Final = 1000
_QUEUE_BYTES: Final = 24
_ID: Final = struct.Struct("<Q")


@final
class Fanout:
    def __init__(self, sender: object, spool: Lane, queues: list[BaseQueue], manner: int) -> None:
        self.sender = sender
        self.spool = spool
        self.queues = queues
        self.manner = manner
        self.publisher = b""
        """That of its message, which the spool does not keep."""
        self.done = 0
        self.outcome = 0
        self.on_offer: Callable[[BaseQueue, Message, int], None] | None = None
        """Hears what each queue has just done with the message."""
        self.on_end: Callable[[int], None] | None = None
        """Hears all their flags together."""

    def number(self) -> int:
        return self.spool.id // LANES_PER_QUEUE

    def memory_bytes(self) -> int:
        return _FIXED_BYTES + _QUEUE_BYTES * len(self.queues)


@final
class Fanouts(Task):
    """Those of one virtual host, which go out one after another."""

    def __init__(self, vhost: Scope) -> None:
        super().__init__(vhost.scheduler)
        self.line: deque[Fanout] = deque()
        self._vhost = vhost
        self._node = vhost.shared
        self._senders: dict[object, int] = {}
        self._waiters: dict[Task, None] = {}
        self._memory_bytes = 0

    def describe(self) -> str:
        return f"a fan-out in vhost '{self._vhost.name}'"

    def is_for(self, sender: object, message: Message, queues: list[BaseQueue]) -> bool:
        """Whether a message must go through `add`."""
        if len(queues) > self._node.fanout_width and len(queues) > _least_slice(message):
            return True
        return self.has(sender) and is_routed(queues)

    def has(self, sender: object) -> bool:
        """One from before a restart may be anybody's."""
        return len(self._senders) > 0 and (sender in self._senders or self in self._senders)

    def must_wait(self, sender: object, task: Task) -> bool:
        """For a task that is about to send. If so, it is woken when it may."""
        if self.has(sender):
            self._waiters[task] = None
            return True
        return False

    def is_behind(self) -> bool:
        """Whether those who add to the line, and do not wait for it, should pause."""
        return self._memory_bytes > self._vhost.memory.quarter_bytes // 64

    def add(self, sender: object, message: Message, queues: list[BaseQueue], manner: int) -> Fanout:
        """A recent history takes it at once, for the bindings that are made too late to be here."""
        outcome, count = 0, len(queues)
        while count > 0 and queues[count - 1].is_recent_history:
            count -= 1
            outcome |= _offer(queues[count], message, manner)
        if count < len(queues):
            queues = queues[:count]
        is_stored = any(queue.keeps(message) for queue in queues)
        spool = self._vhost.store.lane(self._node.new_id() * LANES_PER_QUEUE, durable=is_stored)
        spool.append(message, durable=is_stored)
        fanout = Fanout(sender, spool, queues, manner)
        fanout.publisher, fanout.outcome = message.publisher, outcome
        self._line_up(fanout)
        return fanout

    def restore(self, entry: Entry, queues: dict[int, BaseQueue]) -> None:
        """`queues` are those that are left, by id."""
        store = self._vhost.store
        progress = store.contents.definitions.get(make_key(FANOUT_PROGRESS, str(entry["id"])))
        noted: Entry = {"done": 0} if progress is None else decode_table(progress)
        ids = _ID.iter_unpack(entry["queues"][noted["done"] * _ID.size :])
        left = [queues[number] for (number,) in ids if number in queues]
        spool = store.lane(entry["id"] * LANES_PER_QUEUE, durable=True)
        self._line_up(Fanout(self, spool, left if spool.ready else [], entry["manner"]))

    def run(self) -> None:
        store = self._vhost.store
        while self.line and self.scheduler.budget > 0:
            # On a full disk, its sender may be holding back the acknowledgements that would help.
            if not store.space.full and self.scheduler.must_wait_for_disk(self):
                self.wake_by(self.scheduler.now_ms + _FULL_DISK_POLL_MS)
                return
            fanout = self.line[0]
            if fanout.done < len(fanout.queues):
                page = fanout.spool.front()
                if not page.has(page.cursor):
                    store.pager.load(page, self.wake)
                    return
                self._offer_slice(fanout, page.message(page.cursor))
            if fanout.done == len(fanout.queues):
                self._finish(self.line.popleft())

    def _line_up(self, fanout: Fanout) -> None:
        self.line.append(fanout)
        self._senders[fanout.sender] = self._senders.get(fanout.sender, 0) + 1
        self._count(fanout.memory_bytes())
        self.scheduler.budget -= costs.DEFINITION + len(fanout.queues) // 2
        if fanout.spool.durable:
            ids = BytesWriter()
            for queue in fanout.queues:
                write_u64_le(ids, queue.id)
            entry = {"vhost": self._vhost.name, "id": fanout.number(), "manner": fanout.manner}
            catalog, name = self._vhost.catalog, str(fanout.number())
            catalog.save(make_key(FANOUT, name), entry | {"queues": ids.getvalue()})
            catalog.forget(make_key(FANOUT_PROGRESS, name))
            fanout.outcome |= LOGGED
        self.wake()

    def _offer_slice(self, fanout: Fanout, message: Message) -> None:
        scheduler, least = self.scheduler, fanout.done + _least_slice(message)
        end = min(max(least, fanout.done + self._node.fanout_width), len(fanout.queues))
        message.publisher = fanout.publisher
        while fanout.done < end and (scheduler.budget > 0 or fanout.done < least):
            queue = fanout.queues[fanout.done]
            fanout.done += 1
            scheduler.budget -= costs.COLD_QUEUE
            if not queue.deleted:
                message = self._reach(fanout, queue, message)
        scheduler.budget -= len(message.body) // costs.COPIED_BYTES_PER_UNIT
        if fanout.done < len(fanout.queues):
            scheduler.budget = min(scheduler.budget, 0)
            if fanout.spool.durable:
                key = make_key(FANOUT_PROGRESS, str(fanout.number()))
                self._vhost.catalog.save(key, {"done": fanout.done})

    def _reach(self, fanout: Fanout, queue: BaseQueue, message: Message) -> Message:
        """Returns the copy that the rest of the slice should share.

        The wait in line must not use up a short TTL, though a restart may. And only a consumer
        that is served in this very turn can have a message whose TTL is zero.
        """
        now_ms = self.scheduler.now_ms
        is_urgent = fanout.sender is not self and queue.expires_by(message, now_ms + _URGENT_MS)
        if is_urgent and message.time_ms < now_ms:
            message = derive.retimed(message, now_ms)
            message.publisher = fanout.publisher
        outcome = _offer(queue, message, fanout.manner)
        fanout.outcome |= outcome
        if fanout.on_offer is not None:
            fanout.on_offer(queue, message, outcome)
        if is_urgent:
            queue.run_on_credit()
        return message

    def _finish(self, fanout: Fanout) -> None:
        for page in fanout.spool.pages:
            fanout.spool.note_move(page)
        self._vhost.store.drop(fanout.spool)
        for kind in (FANOUT, FANOUT_PROGRESS):
            self._vhost.catalog.forget(make_key(kind, str(fanout.number())))
        self._count(-fanout.memory_bytes())
        self._senders[fanout.sender] -= 1
        if not self._senders[fanout.sender]:
            del self._senders[fanout.sender]
            waiters, self._waiters = self._waiters, {}
            for task in waiters:
                task.wake()
        if fanout.on_end is not None:
            fanout.on_end(fanout.outcome)

    def _count(self, size_bytes: int) -> None:
        self._memory_bytes += size_bytes
        self._vhost.memory.input_bytes += size_bytes


def _least_slice(message: Message) -> int:
    """Each slice logs the body anew, so a larger one goes in wider slices."""
    return min(len(message.body) // _BODY_BYTES_PER_QUEUE, _WIDEST_SLICE)


def _offer(queue: BaseQueue, message: Message, manner: int) -> int:
    insists = manner & AT_LEAST_ONCE or (manner & OVERFILL and not queue.dead_letters_refused())
    if insists and queue.refuses(message):
        return LOGGED if queue.enqueue(message) else 0
    return publish_to(queue, message, deduplicate=manner & DEDUPLICATE != 0)
