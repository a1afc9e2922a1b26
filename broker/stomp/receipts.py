"""RECEIPT frames, which leave only once what they stand for is safe."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core.timers import Timer
from leveret.broker.engine.operations.transaction import Transaction
from leveret.protocol.content.errors import precondition_failed

if TYPE_CHECKING:
    from leveret.broker.stomp.channel import Channel

_RECEIPT_BYTES: Final = 200
_MOST_LATE_BYTES: Final = 256 * 1024
_MOST_UNCOMMITTED_BYTES: Final = 24 * 1024 * 1024


@final
class Receipts:
    def __init__(self, channel: Channel) -> None:
        self.uncommitted_bytes = 0
        self._channel = channel
        self._connection = channel.stomp
        self._unconfirmed: dict[int, bytes] = {}  # By the tags of their confirms.
        self._uncommitted: dict[Transaction, list[bytes]] = {}
        self._waiting_bytes = 0
        self._is_silent = False

    def await_confirm(self, receipt: bytes, tag: int) -> None:
        if not self._is_silent:
            self._unconfirmed[tag] = receipt
            self._count(_RECEIPT_BYTES + len(receipt))

    def await_commit(self, receipt: bytes, transaction: Transaction) -> None:
        self._uncommitted.setdefault(transaction, []).append(receipt)
        self.uncommitted_bytes += _size_bytes([receipt])
        if self.uncommitted_bytes > _MOST_UNCOMMITTED_BYTES:
            problem = f"receipts that await a COMMIT take over {_MOST_UNCOMMITTED_BYTES} bytes"
            raise precondition_failed(problem)

    def end_transaction(self, transaction: Transaction, position: int | None) -> None:
        """One that was aborted has no position, and its SENDs get no receipts."""
        receipts = self._uncommitted.pop(transaction, [])
        self.uncommitted_bytes -= _size_bytes(receipts)
        if receipts and position is not None:
            self._channel.scheduler.budget -= len(receipts)
            self._give_all(receipts, position, holds=False)

    def confirm(self, tag: int, *, accepted: bool) -> None:
        """A refusal ends the connection in the next turn, as this may be amid a publish."""
        receipt = self._unconfirmed.pop(tag, None)
        if receipt is None:
            return
        self._count(-_RECEIPT_BYTES - len(receipt))
        if accepted:
            self._write(receipt)
        else:
            self.forget()
            self._channel.hold()
            hub = self._connection.hub
            Timer(hub.timers, partial(self._refuse, receipt)).fire_by(hub.now_ms)

    def give(self, receipt: bytes, position: int, *, holds: bool = False) -> None:
        """Once the log is committed that far. If it `holds`, the channel waits for that too."""
        self._give_all([receipt], position, holds=holds)

    def forget(self) -> None:
        """Give no more."""
        self._is_silent = True
        self._unconfirmed.clear()
        self._uncommitted.clear()
        self._count(-self._waiting_bytes)

    def _give_all(self, receipts: list[bytes], position: int, *, holds: bool) -> None:
        if self._is_silent:
            return
        vhost = self._channel.session.vhost
        if position <= vhost.store.committed() and not (position and self._waiting_bytes):
            for receipt in receipts:
                self._write(receipt)
            return
        holds = holds or self._waiting_bytes > _MOST_LATE_BYTES
        if holds:
            self._channel.hold()
        self._count(_size_bytes(receipts))
        vhost.scheduler.after_commit(position, partial(self._give_late, receipts, holds=holds))

    def _give_late(self, receipts: list[bytes], *, holds: bool) -> None:
        if not self._is_silent:
            self._count(-_size_bytes(receipts))
            for receipt in receipts:
                self._write(receipt)
            if holds:
                self._channel.release()

    def _write(self, receipt: bytes) -> None:
        writer = self._connection.writer
        writer.begin(b"RECEIPT")
        writer.header(b"receipt-id", receipt)
        writer.end(b"")
        self._connection.touch()

    def _refuse(self, receipt: bytes) -> None:
        if self._channel.is_open:
            self._connection.receipt = receipt
            self._channel.fail(precondition_failed("a full queue refused the message"))

    def _count(self, size_bytes: int) -> None:
        self._waiting_bytes += size_bytes
        self._connection.memory.input_bytes += size_bytes


def _size_bytes(receipts: list[bytes]) -> int:
    return sum([_RECEIPT_BYTES + len(each) for each in receipts])
