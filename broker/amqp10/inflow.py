"""What a session takes in: its incoming window, and the outcomes of what was published on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from leveret.protocol.amqp10 import descriptors, encoding
from leveret.protocol.amqp10.errors import RESOURCE_LIMIT_EXCEEDED, WINDOW_VIOLATION, Fault
from leveret.protocol.amqp10.performatives import SERIAL_MASK, encode_error
from leveret.protocol.content.errors import AmqpError

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel

WINDOW: Final = 4096
"""In frames. It is renewed as they are handled, so it closes while the session has to wait."""
_MOST_UNSETTLED: Final = 16384
_UNSETTLED_BYTES: Final = 120


def _rejected(error: AmqpError) -> bytes:
    return encoding.composite(descriptors.REJECTED, encode_error(error))


_ACCEPTED: Final = encoding.described(descriptors.ACCEPTED, b"\x45")
_RELEASED: Final = encoding.described(descriptors.RELEASED, b"\x45")
_REFUSED: Final = _rejected(Fault(RESOURCE_LIMIT_EXCEEDED, "a full queue refused the message"))


@final
class Inflow:
    def __init__(self, channel: Channel, next_id: int) -> None:
        self.next_id = next_id
        self.window: int = WINDOW
        self._channel = channel
        self._memory = channel.connection.memory
        self._unsettled: dict[int, int] = {}  # Delivery ids, by the tags of their confirms.
        self._latest_tag = 0

    def count_frame(self) -> None:
        if self.window == 0:
            raise Fault(WINDOW_VIOLATION, "a transfer came while the incoming window was closed")
        self.next_id = (self.next_id + 1) & SERIAL_MASK
        self.window -= 1
        self._renew()

    def await_confirm(self, tag: int, delivery_id: int) -> None:
        self._latest_tag = tag
        self._unsettled[tag] = delivery_id
        self._memory.input_bytes += _UNSETTLED_BYTES

    def confirm(self, first_tag: int, last_tag: int, *, accepted: bool) -> None:
        """Each run of consecutive ids gets one disposition."""
        state, first, last = _ACCEPTED if accepted else _REFUSED, 0, -1
        for tag in range(first_tag, last_tag + 1):
            delivery_id = self._take(tag)
            if delivery_id < 0:
                continue
            if delivery_id != last + 1 or last < first:
                self._settle(first, last, state)
                first = delivery_id
            last = delivery_id
        self._settle(first, last, state)
        self._renew()

    def release_latest(self) -> None:
        """No queue took it."""
        self.release(self._take(self._latest_tag))

    def accept(self, delivery_id: int) -> None:
        self._settle(delivery_id, delivery_id, _ACCEPTED)

    def release(self, delivery_id: int) -> None:
        self._settle(delivery_id, delivery_id, _RELEASED)

    def reject(self, delivery_id: int, error: AmqpError) -> None:
        self._settle(delivery_id, delivery_id, _rejected(error))

    def has_answered(self, retry: Callable[[], None]) -> bool:
        """Whether no outcome waits for the log. If one does, `retry` is called after it."""
        confirms, vhost = self._channel.confirms, self._channel.session.vhost
        if confirms is None or not confirms.unconfirmed():
            return True
        vhost.scheduler.after_commit(vhost.store.barrier(), retry)
        return False

    def stop(self) -> None:
        self._memory.input_bytes -= _UNSETTLED_BYTES * len(self._unsettled)
        self._unsettled.clear()

    def _renew(self) -> None:
        if self.window <= WINDOW // 2 and len(self._unsettled) < _MOST_UNSETTLED:
            self.window = WINDOW
            self._channel.send_flow()

    def _take(self, tag: int) -> int:
        delivery_id = self._unsettled.pop(tag, -1)
        if delivery_id >= 0:
            self._memory.input_bytes -= _UNSETTLED_BYTES
        return delivery_id

    def _settle(self, first: int, last: int, state: bytes) -> None:
        if 0 <= first <= last:
            channel = self._channel
            channel.amqp.writer.settle(channel.number, first, last, state, received=True)
            channel.amqp.touch()
