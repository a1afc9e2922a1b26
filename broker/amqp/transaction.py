"""Transactions. A commit is one operation in one turn, so it reaches the log in one batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from leveret.broker.auth.users import WRITE
from leveret.broker.engine.messages.cc_headers import blind_keys, open_keys
from leveret.broker.engine.operations.publishing import LOGGED, REFUSED
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.strings import split_address, to_text
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel


@final
class Transaction:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._hub = channel.connection.hub
        self._messages: list[tuple[Message, list[Queue], bool]] = []
        self._outcomes: list[tuple[int, Delivery, int]] = []
        self._bytes = 0

    def is_empty(self) -> bool:
        return not self._messages and not self._outcomes

    def add_message(self, message: Message, queues: list[Queue], *, mandatory: bool) -> None:
        self._messages.append((message, queues, mandatory))
        self._grow(message.footprint_bytes())

    def add_outcome(self, tag: int, delivery: Delivery, outcome: int) -> None:
        self._outcomes.append((tag, delivery, outcome))
        self._grow(0)

    def queues(self) -> set[Queue]:
        """Those whose messages it has outcomes on."""
        return {delivery.queue for _, delivery, _ in self._outcomes}

    def check_publishes(self) -> None:
        """Raise ChannelError if the user could no longer publish one of its messages."""
        session, summary = self._channel.session, Summary()
        for message, _, _ in self._messages:
            name, key = split_address(message.address)
            session.access.check_publish(name)
            summary.scan(message.properties)
            if summary.user_id is not None:
                session.access.check_user_id(to_text(summary.user_id))
            exchange = session.vhost.exchanges.get(name)
            if exchange is not None and exchange.is_topic:
                copies = open_keys(Properties(message.properties)) if summary.has_copies else []
                for each in [key, *copies, *blind_keys(message)]:
                    session.access.check_topic(WRITE, name, each)

    def is_ready(self) -> bool:
        """Whether all that a commit may dead-letter is in memory, as it must be to go in one batch.

        If not, a page is being read back, and the channel is released when it has been.
        """
        for _, delivery, outcome in self._outcomes:
            if delivery.queue.may_dead_letter(outcome):
                delivery.pinned = delivery.message()
                if delivery.pinned is None:
                    self._hub.node.store.pager.load(delivery.page, self._channel.release)
                    return False
        return True

    def commit(self) -> int:
        """Apply it, and return the log position that commit-ok must wait for."""
        vhost = self._channel.session.vhost
        before = vhost.store.contents.journal.position()
        outcome = 0
        for message, routed, mandatory in self._messages:
            # A queue may have gone since, or been replaced by another of its name.
            current = [vhost.queues.get(queue.name) if queue.deleted else queue for queue in routed]
            queues = [queue for queue in current if queue is not None]
            message.time_ms = vhost.scheduler.now_ms
            outcome |= self._channel.publisher.send_on(message, queues, mandatory=mandatory)
        for _, delivery, outcome in self._outcomes:
            delivery.resolve(outcome)
        self._clear()
        if outcome & REFUSED:
            raise precondition_failed("partial tx completion: a full queue refused a message")
        logged = outcome & LOGGED or vhost.store.contents.journal.position() > before
        return vhost.store.barrier() if logged else 0

    def roll_back(self) -> None:
        for tag, delivery, _ in self._outcomes:
            delivery.pinned = None
            self._channel.deliveries.keep(tag, delivery)
        self._clear()

    def _grow(self, size: int) -> None:
        self._bytes += size
        self._hub.alarms.client_bytes += size
        self._channel.connection.transaction_bytes += size
        limits = self._hub.limits
        if self._bytes > limits.max_transaction_bytes:
            limit = f"{limits.max_transaction_bytes} bytes"
        elif self._channel.connection.transaction_bytes > 2 * limits.max_transaction_bytes:
            # An alarm does not stop a transaction that has begun, and each channel may have one.
            limit = f"{2 * limits.max_transaction_bytes} bytes for all those of one connection"
        elif len(self._messages) + len(self._outcomes) > limits.max_transaction_operations:
            limit = f"{limits.max_transaction_operations} publishes and acknowledgements"
        else:
            return
        raise precondition_failed(f"the open transaction exceeds the limit of {limit}")

    def _clear(self) -> None:
        self._hub.alarms.client_bytes -= self._bytes
        self._channel.connection.transaction_bytes -= self._bytes
        self._bytes = 0
        self._messages = []
        self._outcomes = []
