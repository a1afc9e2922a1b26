"""The frames of an open connection, in order. Any error ends the connection."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.operations.transaction import Transaction
from leveret.broker.hub import backlog
from leveret.broker.hub.backlog import FLOWING, Waiting
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.stomp import subscribing
from leveret.broker.stomp.declaring import NamedQueues
from leveret.broker.stomp.receipts import Receipts
from leveret.broker.stomp.sender import Sender
from leveret.broker.stomp.subscriptions import Subscription, resolve
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.stomp.frames import (
    ABORT,
    ACK,
    BEGIN,
    COMMIT,
    DISCONNECT,
    NACK,
    SEND,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Frame,
    invalid,
    quoted,
)

if TYPE_CHECKING:
    from leveret.broker.stomp.connection import Connection

_MAX_TRANSACTIONS: Final = 16
_HEADER_BYTES: Final = 120


@final
class Channel(ClientChannel):
    def __init__(self, connection: Connection, session: Session) -> None:
        super().__init__(connection, 1, session)
        self.stomp = connection
        """Its `connection`, with all that is particular to this protocol."""
        self.named_queues = NamedQueues(session)
        self.receipts = Receipts(self)
        self._sender = Sender(self)
        self._transactions: dict[bytes, Transaction] = {}
        self._follows_outcomes = True  # As in a `Transaction`, each of which here commits once.

    def open_transactions(self) -> list[Transaction]:
        return list(self._transactions.values())

    def fail(self, error: AmqpError) -> None:
        self.stomp.close(error)

    def shut(self) -> None:
        super().shut()
        self.receipts.forget()

    # Input.

    def receive(self, frame: Frame) -> None:
        if self.backlog.state == FLOWING:
            self._handle(frame)
        else:
            self.backlog.add(_waiting(frame))

    def handle_waiting(self, waiting: Waiting) -> None:
        self._handle(waiting.frame)

    def publish_waiting(self, waiting: Waiting) -> None:
        frame: Frame = waiting.frame
        if b"transaction" not in frame.headers:  # Or it is about to be rolled back.
            self._sender.send(frame)

    def _handle(self, frame: Frame) -> None:
        receipt = self.stomp.receipt = frame.headers.get(b"receipt")
        try:
            if frame.command == SEND:
                self._send(frame, receipt)
            elif frame.command in (ACK, NACK):
                self.transaction = self._transaction_of(frame)
                self._resolve(frame, receipt)
            else:
                self._request(frame, receipt)
        except Unanswered as unanswered:
            self.backlog.retry(_waiting(frame))
            unanswered.then(self.release)
        finally:
            self.transaction = None
        self.stomp.receipt = None

    def _send(self, frame: Frame, receipt: bytes | None) -> None:
        """From the first that asks for a receipt on, every SEND counts as one to be confirmed."""
        transaction = self._transaction_of(frame)
        if self.connection.hub.alarms.reason and self.may_block(transaction):
            self.backlog.block(_waiting(frame))
        elif receipt is None or transaction is not None:
            self.transaction = transaction
            self._sender.send(frame)
            if receipt is not None and transaction is not None:
                self.receipts.await_commit(receipt, transaction)
        else:
            self.start_confirms()
            assert self.confirms is not None
            tag = self.confirms.published + 1
            self._sender.send(frame)
            self.receipts.await_confirm(receipt, tag)

    def _resolve(self, frame: Frame, receipt: bytes | None) -> None:
        if not resolve(self, frame, partial(self._end_resolving, receipt)):
            self.hold()
        elif receipt is not None:
            self.receipts.give(receipt, 0 if self.transaction else self._barrier())

    def _end_resolving(self, receipt: bytes | None) -> None:
        if receipt is not None and self.is_open:
            self.receipts.give(receipt, self._barrier())
        self.release()

    def _request(self, frame: Frame, receipt: bytes | None) -> None:
        if frame.command == DISCONNECT:
            self.deliveries.flowing = False
        self.begin_request(frame.head_bytes)
        with self.session.vhost.shared.events.by(self.connection.actor):
            position = self._dispatch(frame)
        if position is None:
            self.backlog.retry(_waiting(frame))
        elif receipt is not None:
            self.receipts.give(receipt, position, holds=True)

    def _dispatch(self, frame: Frame) -> int | None:
        """The log position that its receipt waits for, or None if the frame itself must wait."""
        if frame.command == SUBSCRIBE:
            return subscribing.subscribe(self, frame)
        if frame.command == UNSUBSCRIBE:
            return subscribing.unsubscribe(self, frame)
        if frame.command == DISCONNECT:
            return self._barrier() if b"receipt" in frame.headers else 0
        if frame.command == BEGIN:
            return self._begin(frame.require(b"transaction"))
        if frame.command in (COMMIT, ABORT):
            return self._end(frame.require(b"transaction"), commits=frame.command == COMMIT)
        raise invalid("the connection is already open")

    # Transactions.

    def _transaction_of(self, frame: Frame) -> Transaction | None:
        name = frame.headers.get(b"transaction")
        return None if name is None else self._find_transaction(name)

    def _find_transaction(self, name: bytes) -> Transaction:
        if name not in self._transactions:
            raise invalid(f"no transaction {quoted(name)} is open")
        return self._transactions[name]

    def _begin(self, name: bytes) -> int:
        if name in self._transactions:
            raise invalid(f"the transaction {quoted(name)} is already open")
        if len(self._transactions) == _MAX_TRANSACTIONS:
            raise invalid(f"a connection may have at most {_MAX_TRANSACTIONS} open transactions")
        self._transactions[name] = Transaction(self.session)
        self._transactions[name].follows_outcomes = self._follows_outcomes
        return 0

    def _end(self, name: bytes, *, commits: bool) -> int | None:
        transaction = self._find_transaction(name)
        position = self.commit(transaction) if commits else 0
        if position is not None:
            if commits:
                self._follows_outcomes = transaction.follows_outcomes
            self.receipts.end_transaction(transaction, position if commits else None)
            Subscription.note_unacknowledged(self.roll_back(self._transactions.pop(name)))
        return position

    # Receipts.

    def write_confirm(self, tag: int, *, accepted: bool, multiple: bool) -> None:
        assert self.confirms is not None
        for each in range(self.confirms.answered + 1 if multiple else tag, tag + 1):
            self.receipts.confirm(each, accepted=accepted)

    def _barrier(self) -> int:
        if self.confirms is not None:
            self.confirms.run()
        return self.session.vhost.store.barrier()


def _waiting(frame: Frame) -> Waiting:
    """An ACK may pass only SENDs, as nothing else is made up for if the connection ends."""
    if frame.command == SEND:
        role = backlog.PUBLISH
    elif frame.command in (ACK, NACK) and b"transaction" not in frame.headers:
        role = backlog.ACKNOWLEDGEMENT
    else:
        role = backlog.TRANSACTION_START
    size_bytes = frame.head_bytes + _HEADER_BYTES * (2 + frame.header_count) + len(frame.body)
    return Waiting(frame, size_bytes, role)
