"""A client's publishes and deliveries, in order. A protocol that has no channels uses one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.auth.principal import READ
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.core.memory import CHANNEL_BYTES
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.operations.transaction import Transaction
from leveret.broker.engine.queues.base import FANNING_OUT, UNROUTED, BaseQueue
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.vhosts.commit import Commit, CommitListener
from leveret.broker.hub.backlog import BLOCKED, FLOWING, Backlog, Waiting
from leveret.broker.hub.client_events import channel_event
from leveret.broker.hub.confirms import Confirms
from leveret.broker.hub.deliveries import Deliveries
from leveret.broker.hub.faults import FaultyConfirms
from leveret.protocol.content.errors import AmqpError, ChannelError, precondition_failed
from leveret.protocol.content.properties import Summary
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.hub.connection import ClientConnection


class ClientChannel(CommitListener):
    def __init__(self, connection: ClientConnection, number: int, session: Session) -> None:
        connection.memory.check_client("a channel")
        self.connection = connection
        self.scheduler = connection.scheduler
        self.number = number
        self.session = session
        self.is_open = True
        """False from the moment either side asks to close."""
        self.evicted = False
        """Whether it is closing for its user's loss of a right, which is no message's fault."""
        self.traffic = Traffic()
        self.since_ms = self.scheduler.now_ms
        self.confirms: Confirms | None = None
        self.transaction: Transaction | None = None
        """The one that the frame in hand belongs to."""
        self.backlog = Backlog(self)
        self.deliveries = Deliveries(self)
        self._commit: Commit | None = None  # From a commit's start until it is answered.
        self._is_fanning_out = False
        connection.memory.client_bytes += CHANNEL_BYTES
        session.vhost.shared.churn.channel_created += 1
        channel_event("channel.created", self)

    def name(self) -> str:
        return f"{self.connection.peer.name} ({self.number})"

    # What a protocol supplies.

    def write_confirm(self, tag: int, *, accepted: bool, multiple: bool) -> None:
        """Answer the publish of this number, and if `multiple` all unanswered ones before it."""
        raise NotImplementedError

    def write_return(self, message: Message) -> None:
        """Give back a mandatory message that no queue took."""
        raise NotImplementedError

    def fail(self, error: AmqpError) -> None:
        """Close from the broker's side, for a reason that no input has just given."""
        raise NotImplementedError

    def handle_waiting(self, waiting: Waiting) -> None:
        """Handle a frame from its backlog."""
        raise NotImplementedError

    def publish_waiting(self, waiting: Waiting) -> None:
        """The same for part of a publish, despite any alarm. Raises AmqpError."""
        raise NotImplementedError

    def open_transactions(self) -> list[Transaction]:
        return [] if self.transaction is None else [self.transaction]

    def describe_session(self) -> Table | None:
        """Its windows and links, if it is a session of AMQP 1.0."""
        return None

    def count_links(self) -> tuple[int, int]:
        """Such a session's incoming ones, and its outgoing ones."""
        return 0, 0

    # Waiting.

    def hold(self) -> None:
        """Handle no more of its input until `release`."""
        self.backlog.hold()

    def release(self) -> None:
        if self.is_open:
            self.backlog.release()

    def is_waiting(self) -> bool:
        return self.backlog.state != FLOWING

    def is_blocked(self) -> bool:
        """Whether what it waits for is the end of an alarm."""
        return self.backlog.state == BLOCKED

    def may_block(self, transaction: Transaction | None) -> bool:
        """A small transaction may finish, since its acknowledgements may clear the alarm."""
        if transaction is None or transaction.is_large():
            return True
        is_worker = transaction.follows_outcomes and bool(self.deliveries.unacked)
        return transaction.operations() == 0 and not is_worker

    def begin_request(self, size_bytes: int) -> None:
        """Before anything but a publish or an acknowledgement, let those take full effect."""
        self.scheduler.budget -= costs.METHOD + size_bytes // costs.PARSED_BYTES_PER_UNIT
        if self.confirms is not None:
            self.confirms.run()
        self.scheduler.catch_up()

    # Messages in, and outcomes of those that went out.

    def start_confirms(self) -> None:
        faults = self.connection.hub.faults
        if self.confirms is None:
            self.confirms = Confirms(self) if faults is None else FaultyConfirms(self, faults)

    def admit(self, message: Message, summary: Summary) -> list[BaseQueue]:
        queues = self.session.producer.admit(message, summary)
        tracer = self.session.vhost.tracer
        if tracer is not None:
            tracer.trace_publish(message, queues, self.number)
        self.traffic.publish += 1
        self.scheduler.budget -= 1
        return queues

    def publish(self, message: Message, summary: Summary, *, mandatory: bool) -> None:
        queues = self.admit(message, summary)
        if self.transaction is not None:
            self.transaction.add_message(message, queues, mandatory=mandatory)
            self._check_transaction(self.transaction)
        elif self.confirms is not None:
            self.confirms.publish(message, queues, mandatory=mandatory)
        else:
            self.enqueue(message, queues, mandatory=mandatory)

    def enqueue(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> int:
        producer = self.session.producer
        fanout = producer.fan_out(self, message, queues)
        if fanout is not None:
            fanout.on_end, self._is_fanning_out = self._end_fanout, True
            self.hold()
            return FANNING_OUT
        outcome = producer.enqueue(message, queues, mandatory=mandatory)
        if outcome & UNROUTED:
            self.note_unroutable(message, mandatory=mandatory)
            if self._is_fanning_out:  # It is closing, and a confirm would be taken for that one's.
                return FANNING_OUT
        return outcome

    def resolve(self, tag: int, delivery: Delivery, outcome: int) -> None:
        if self.transaction is None:
            delivery.resolve(outcome)
        else:
            self.transaction.add_outcome(tag, delivery, outcome)
            self._check_transaction(self.transaction)

    def held_deliveries(self) -> list[Delivery]:
        """Those that are unacknowledged, or whose outcomes wait for a commit."""
        answered = [each for held in self.open_transactions() for each in held.deliveries()]
        return [*self.deliveries.unacked.values(), *answered]

    def commit(self, transaction: Transaction) -> int | None:
        """Returns the log position that the answer must wait for.

        If None, it is under way: call this again once the channel is released.
        """
        if self._commit is None:
            self._commit = transaction.commit(self)
        if not self._commit.is_done:
            return None
        commit, self._commit = self._commit, None
        if commit.is_partial:
            raise precondition_failed("partial tx completion: a full queue refused a message")
        return commit.position

    def roll_back(self, transaction: Transaction) -> list[tuple[int, Delivery]]:
        """Returns the deliveries that are unacknowledged again, with their tags."""
        unacknowledged = transaction.roll_back()
        for tag, delivery in unacknowledged:
            self.deliveries.keep(tag, delivery)
        return unacknowledged

    def note_unroutable(self, message: Message, *, mandatory: bool) -> None:
        self.traffic.count_unroutable(returned=mandatory)
        if mandatory and self.is_open:
            self.scheduler.budget -= costs.METHOD
            self.write_return(message)

    # Its end.

    def review(self) -> None:
        """Close if it is in the middle of something that its user may no longer do."""
        if not self.is_open:
            return
        try:
            queues = self.deliveries.queues()
            for transaction in self.open_transactions():
                queues |= transaction.review()
            for queue in queues:
                if not queue.deleted:
                    self.session.access.check(READ, "queue", queue.name)
        except Unanswered:
            raise
        except ChannelError as error:
            self.evict(error)

    def prepare_to_fail(self) -> None:
        """Call it before closing from the broker's side. It may close the channel itself."""
        if self.is_blocked():
            self.backlog.publish_overtaken()

    def evict(self, error: AmqpError) -> None:
        self.backlog.publish_overtaken()
        self.evicted = True
        self.fail(error)

    def abandon(self) -> None:
        """The connection is ending."""
        self.backlog.publish_overtaken()
        self.backlog.clear()
        self.shut()

    def shut(self) -> None:
        """Give back all that it holds in the engine."""
        if self.is_open:
            if self.confirms is not None:
                self.confirms.run()
            self.is_open = False
            self.session.vhost.shared.churn.channel_closed += 1
            for transaction in self.open_transactions():
                self.roll_back(transaction)
            self.connection.memory.client_bytes -= CHANNEL_BYTES
            self.deliveries.stop(evicted=self.evicted)
            channel_event("channel.closed", self)

    def _end_fanout(self, outcome: int) -> None:
        self._is_fanning_out = False
        if self.is_open and self.confirms is not None:
            self.confirms.add(outcome)
        self.release()

    def _check_transaction(self, transaction: Transaction) -> None:
        limits = self.connection.hub.limits
        if transaction.size_bytes > limits.max_transaction_bytes:
            limit = f"{limits.max_transaction_bytes} bytes"
        elif transaction.memory_bytes() > self.connection.memory.quarter_bytes * 2:
            limit = "half of memory_limit, for the routes of its messages"
        elif transaction.operations() > limits.max_transaction_operations:
            limit = f"{limits.max_transaction_operations} publishes and acknowledgements"
        else:
            return
        raise precondition_failed(f"the open transaction exceeds the limit of {limit}")
