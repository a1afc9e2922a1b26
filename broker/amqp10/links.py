"""What the links of both directions share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.engine.core.memory import LINK_BYTES
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.amqp10 import encoding
from leveret.protocol.amqp10.performatives import SERIAL_MASK, Attach, Flow
from leveret.protocol.content.strings import clipped
from leveret.protocol.content.tables import Table

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel


class Link:
    """It is one of its channel's `links` from when it is made until `forget`."""

    def __init__(self, channel: Channel, attach: Attach, address: str | None) -> None:
        self.channel = channel
        self.handle = attach.handle
        self.name = clipped(attach.name)
        self.address = None if address is None else clipped(address)
        self.is_attached = True
        self.delivery_count = 0
        self.credit = 0
        self.own_queue: Queue | None = None
        """One that was made for it, and goes with it."""
        self._memory_bytes = 0
        channel.links[self.handle] = self
        self.count_memory(LINK_BYTES)

    def describe(self) -> Table:
        counts = {"delivery_count": self.delivery_count, "credit": self.credit}
        return {"handle": self.handle, "link_name": self.name, **counts}

    def on_flow(self, flow: Flow) -> None:
        if flow.echo:
            self.send_flow()

    def send_flow(self, *more_fields: bytes) -> None:
        numbers = self.handle, self.delivery_count, self.credit
        self.channel.send_flow(*[encoding.uint(each) for each in numbers], *more_fields)

    def use_credit(self, count: int) -> None:
        self.credit -= count
        self.delivery_count = (self.delivery_count + count) & SERIAL_MASK

    def review(self) -> None:
        """Raise ChannelError if its user may no longer use it."""

    def end(self) -> None:
        """Give back all that it holds."""
        self.is_attached = False
        queue, vhost = self.own_queue, self.channel.session.vhost
        if queue is not None and not queue.deleted:
            vhost.delete_queue(queue)

    def forget(self) -> None:
        if self.is_attached:
            self.end()
        del self.channel.links[self.handle]
        self.count_memory(-self._memory_bytes)

    def count_memory(self, size_bytes: int) -> None:
        self._memory_bytes += size_bytes
        self.channel.connection.memory.client_bytes += size_bytes
