"""What a queue asks of its virtual host, and of the client that has it to itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.scope import NodeScope, Scope
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.fanouts import Fanouts
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.engine.queues.consumers import Consumer
    from leveret.broker.engine.queues.deletion import Deletion
    from leveret.broker.engine.queues.queue import Queue


class Tracer:
    """Hears of every publish and delivery in a virtual host, and must change nothing at once."""

    def trace_publish(self, message: Message, queues: list[BaseQueue], channel: int) -> None:
        raise NotImplementedError

    def trace_delivery(self, message: Message, consumer: Consumer, *, redelivered: bool) -> None:
        raise NotImplementedError


class QueueHost(Scope):
    def __init__(self, shared: NodeScope, name: str) -> None:
        super().__init__(shared, name)
        self.deleted_queues: dict[Queue, Deletion] = {}
        """Those that still have dead letters to send."""
        self.rejections: dict[Iterator[None], None] = {}
        """Jobs that are rejecting many messages, which a queue finishes before it is deleted."""
        self.dead_lettering: dict[Queue, None] = {}
        """Among these are all the others that have."""
        self.fanouts = Fanouts(self)
        self.tracer: Tracer | None = None

    def catch_up(self, done: Callable[[], None]) -> bool:
        """Let all dead letters leave, before an exchange, a binding or a policy of theirs goes.

        Returns as `Queue.catch_up` does.
        """
        awaited: set[Queue] = set()

        def note_done(queue: Queue) -> None:
            awaited.remove(queue)
            if not awaited:
                done()

        for queue in [*self.dead_lettering, *self.deleted_queues]:
            if queue.catch_up(partial(note_done, queue)):
                self.dead_lettering.pop(queue, None)
            else:
                awaited.add(queue)
        return not awaited

    def route(self, exchange: str, keys: list[str], properties: LazyProperties) -> list[BaseQueue]:
        raise NotImplementedError

    def follow_history(self, queue: Queue, *, is_new: bool = False) -> None:
        """Begin, change or discard its history, as its options say."""
        raise NotImplementedError

    def save_queue(self, queue: Queue) -> None:
        raise NotImplementedError

    def delete_queue(self, queue: Queue) -> None:
        raise NotImplementedError

    def save_deletion(self, deletion: Deletion) -> None:
        raise NotImplementedError

    def forget_deletion(self, deletion: Deletion) -> None:
        raise NotImplementedError


@final
class ExclusiveOwner:
    """A client, as its exclusive queues know it."""

    def __init__(self) -> None:
        self.queues: dict[Queue, None] = {}
