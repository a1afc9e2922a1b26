"""What a session sends out: messages, in as many frames as it takes, within the client's window."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.scheduler import Task
from leveret.protocol.amqp10.errors import WINDOW_VIOLATION, Fault
from leveret.protocol.amqp10.performatives import SERIAL_MASK, Flow, distance

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel
    from leveret.broker.amqp10.subscriptions import OutgoingLink


@final
class _Unsent:
    def __init__(self, link: OutgoingLink, delivery_id: int, parts: list[bytes]) -> None:
        self.link = link
        self.delivery_id = delivery_id
        self.parts = parts
        self.size_bytes = sum([len(part) for part in parts])
        self.sent_bytes = 0


@final
class Outflow(Task):
    """A message of several frames may take several turns. Until it has gone, no other begins."""

    def __init__(self, channel: Channel, window: int) -> None:
        super().__init__(channel.scheduler)
        self.next_id = 0
        self.window = window
        self._known_id = 0  # The client has had all before this.
        self._channel = channel
        self._connection = channel.amqp
        self._writer = channel.amqp.writer
        self._unsent: _Unsent | None = None
        self._waiting: OrderedDict[OutgoingLink, None] = OrderedDict()

    def describe(self) -> str:
        return f"the transfers of {self._channel.name()}"

    def unsent_bytes(self) -> int:
        return 0 if self._unsent is None else self._unsent.size_bytes

    def has_room(self, link: OutgoingLink) -> bool:
        """If not, the link is resumed when there may be."""
        if self._unsent is None and self.window > 0:
            return True
        self._waiting[link] = None
        return False

    def is_sending(self, link: OutgoingLink) -> bool:
        """If so, the link is resumed when that has ended."""
        return self._unsent is not None and self._unsent.link is link

    def send(self, link: OutgoingLink, tag: int, head: bytes, body: bytes, tail: bytes) -> None:
        """A message in three parts. `tag` is the number by which the channel knows it."""
        writer, size_bytes = self._writer, len(head) + len(body) + len(tail)
        delivery_id = (tag - 1) & SERIAL_MASK
        if size_bytes <= writer.room_bytes:
            self._begin_frame(link, delivery_id, size_bytes, more=False)
            writer.raw(head)
            writer.body(body)
            writer.raw(tail)
        else:
            self._unsent = _Unsent(link, delivery_id, [head, body, tail])
            for part in self._unsent.parts:
                self._connection.memory.pin(part)
            self._send_frame(self._unsent)
            self.wake()

    def set_window(self, flow: Flow) -> None:
        under_way = distance(flow.next_incoming_id, self.next_id)
        if under_way < 0:
            raise Fault(WINDOW_VIOLATION, "next-incoming-id is ahead of what the broker has sent")
        if distance(self._known_id, flow.next_incoming_id) < 0:  # A later one has overtaken it.
            return
        self._known_id = flow.next_incoming_id
        self.window = max(0, flow.incoming_window - under_way)
        self.carry_on()

    def carry_on(self) -> None:
        if self._unsent is not None or self._waiting:
            self.wake()

    def forget(self, link: OutgoingLink) -> None:
        self._waiting.pop(link, None)
        if self._unsent is not None and self._unsent.link is link:
            self._let_go(self._unsent)
            self.carry_on()

    def stop(self) -> None:
        self._waiting.clear()
        if self._unsent is not None:
            self._let_go(self._unsent)

    def run(self) -> None:
        outbox = self._connection.outbox
        while self._unsent is not None and self.window > 0 and self.scheduler.budget > 0:
            if not outbox.has_room() and outbox.is_full:
                return
            self._send_frame(unsent := self._unsent)
            if unsent.sent_bytes == unsent.size_bytes:
                unsent.link.resume()
        for _ in range(len(self._waiting)):
            if self._unsent is not None or self.window == 0 or self.scheduler.budget <= 0:
                return
            self.scheduler.budget -= 1
            self._waiting.popitem(last=False)[0].resume()

    def _send_frame(self, unsent: _Unsent) -> None:
        start = unsent.sent_bytes
        end = unsent.sent_bytes = min(start + self._writer.room_bytes, unsent.size_bytes)
        self._begin_frame(
            unsent.link, unsent.delivery_id, end - start, more=end < unsent.size_bytes
        )
        self.scheduler.budget -= 1 + (end - start) // costs.COPIED_BYTES_PER_UNIT
        for part in unsent.parts:
            if start < len(part) and end > 0:
                self._writer.piece(part, max(0, start), min(end, len(part)))
            start, end = start - len(part), end - len(part)
        if unsent.sent_bytes == unsent.size_bytes:
            self._let_go(unsent)

    def _begin_frame(self, link: OutgoingLink, delivery_id: int, size: int, *, more: bool) -> None:
        self.next_id = (self.next_id + 1) & SERIAL_MASK
        self.window -= 1
        self._writer.transfer(
            self._channel.number, link.handle, delivery_id, size, settled=link.settles, more=more
        )
        self._connection.touch()

    def _let_go(self, unsent: _Unsent) -> None:
        self._unsent = None
        for part in unsent.parts:
            self._connection.memory.unpin(part)
