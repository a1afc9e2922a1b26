"""Transactions. A commit is one operation in one turn, so it reaches the log in one batch."""

from collections.abc import Callable
from typing import NamedTuple, final

from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.base import LOGGED, REFUSED, BaseQueue
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.storage.formats.message import Message


class Committed(NamedTuple):
    position: int
    """It may be reported once the log is committed this far."""
    is_partial: bool
    """Whether a full queue refused a message."""
    unroutable: list[tuple[Message, bool]]
    """Each with whether it was mandatory."""


@final
class Transaction:
    def __init__(self, session: Session) -> None:
        self.size_bytes = 0
        self._session = session
        self._messages: list[tuple[Message, list[BaseQueue], bool]] = []
        self._outcomes: list[tuple[int, Delivery, int]] = []

    def operations(self) -> int:
        return len(self._messages) + len(self._outcomes)

    def add_message(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> None:
        self._messages.append((message, queues, mandatory))
        self.size_bytes += message.footprint_bytes()

    def add_outcome(self, tag: int, delivery: Delivery, outcome: int) -> None:
        """`tag` is the client's name for the delivery."""
        self._outcomes.append((tag, delivery, outcome))

    def review(self) -> set[Queue]:
        """Raise ChannelError if a publish is no longer allowed. Returns the queues it reads."""
        for message, _, _ in self._messages:
            self._session.producer.review(message)
        return {delivery.queue for _, delivery, _ in self._outcomes}

    def is_ready(self, retry: Callable[[], None]) -> bool:
        """Whether all that a commit may dead-letter is in memory, as it must be to go in one batch.

        If not, a page is being read back, and `retry` is called when it has been.
        """
        for _, delivery, outcome in self._outcomes:
            if delivery.queue.may_dead_letter(outcome):
                delivery.pinned = delivery.message()
                if delivery.pinned is None:
                    self._session.vhost.store.pager.load(delivery.page, retry)
                    return False
        return True

    def commit(self) -> Committed:
        vhost, flags, unroutable = self._session.vhost, 0, []
        before = vhost.store.contents.journal.position()
        for message, routed, mandatory in self._messages:
            # A queue may have gone since, or been replaced by another of its name.
            current = [vhost.queues.get(queue.name) if queue.deleted else queue for queue in routed]
            queues = [queue for queue in current if queue is not None]
            message.time_ms = vhost.scheduler.now_ms
            flags |= self._session.producer.enqueue(message, queues, mandatory=mandatory)
            if not queues:
                unroutable.append((message, mandatory))
        for _, delivery, outcome in self._outcomes:
            delivery.resolve(outcome)
        self._clear()
        is_logged = flags & LOGGED or vhost.store.contents.journal.position() > before
        return Committed(
            vhost.store.barrier() if is_logged else 0, flags & REFUSED != 0, unroutable
        )

    def roll_back(self) -> list[tuple[int, Delivery]]:
        """Returns the deliveries that are unacknowledged again, with their tags."""
        deliveries = [(tag, delivery) for tag, delivery, _ in self._outcomes]
        for _, delivery in deliveries:
            delivery.pinned = None
        self._clear()
        return deliveries

    def _clear(self) -> None:
        self.size_bytes = 0
        self._messages = []
        self._outcomes = []
