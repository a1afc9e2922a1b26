"""What a queue asks of its virtual host, and of the client that has it to itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.engine.core.scope import NodeScope, Scope
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.queues.base import BaseQueue

if TYPE_CHECKING:
    from leveret.broker.engine.queues.deletion import Deletion
    from leveret.broker.engine.queues.queue import Queue


class QueueHost(Scope):
    def __init__(self, shared: NodeScope, name: str) -> None:
        super().__init__(shared, name)
        self.deleted_queues: dict[Queue, Deletion] = {}
        """Those that still have dead letters to send."""

    def route_dead_letter(
        self, exchange: str, keys: list[str], properties: LazyProperties
    ) -> list[BaseQueue]:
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
