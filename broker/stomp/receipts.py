"""RECEIPT frames, which leave only once what they stand for is safe."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core.timers import Timer
from leveret.protocol.content.errors import precondition_failed

if TYPE_CHECKING:
    from leveret.broker.stomp.channel import Channel

_RECEIPT_BYTES: Final = 200
_MOST_LATE_BYTES: Final = 256 * 1024


@final
class Receipts:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._connection = channel.stomp
        self._unconfirmed: dict[int, bytes] = {}  # By the tags of their confirms.
        self._waiting_bytes = 0
        self._is_silent = False

    def await_confirm(self, receipt: bytes, tag: int) -> None:
        if not self._is_silent:
            self._unconfirmed[tag] = receipt
            self._count(_RECEIPT_BYTES + len(receipt))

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
        if self._is_silent:
            return
        vhost = self._channel.session.vhost
        if position <= vhost.store.committed() and not (position and self._waiting_bytes):
            self._write(receipt)
            return
        holds = holds or self._waiting_bytes > _MOST_LATE_BYTES
        if holds:
            self._channel.hold()
        self._count(_RECEIPT_BYTES + len(receipt))
        vhost.scheduler.after_commit(position, partial(self._give_late, receipt, holds=holds))

    def forget(self) -> None:
        """Give no more."""
        self._is_silent = True
        self._unconfirmed.clear()
        self._count(-self._waiting_bytes)

    def _give_late(self, receipt: bytes, *, holds: bool) -> None:
        if not self._is_silent:
            self._count(-_RECEIPT_BYTES - len(receipt))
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
