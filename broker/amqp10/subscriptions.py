"""The links on which a client receives. Its credit is what a consumer's prefetch is elsewhere."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final, final

from librt.strings import BytesWriter

from leveret.broker.amqp10.links import Link
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.timers import Timer
from leveret.broker.engine.queues.delivery import ACK, RECALL, RELEASE, Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.consumer import ClientConsumer
from leveret.protocol.amqp10 import encoding, messages
from leveret.protocol.amqp10.annex import NO_ENTRIES
from leveret.protocol.amqp10.errors import MESSAGE_SIZE_EXCEEDED, RESOURCE_DELETED, Fault
from leveret.protocol.amqp10.filters import Filters
from leveret.protocol.amqp10.performatives import SERIAL_MASK, SETTLED, Attach, Flow, distance
from leveret.protocol.amqp10.sql import Candidate
from leveret.protocol.amqp10.values import ABSENT
from leveret.protocol.content.properties import has_priority
from leveret.protocol.content.strings import split_address
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel

_DEFAULT_PRIORITY: Final = 4
_FILTER_GROWTH: Final = 64
"""A filter takes about this many times its size once it is parsed."""
_DEATH_HEADER: Final = b"\x07x-deathA"


class OutgoingLink(Link):
    """A drain or an echo is answered once it has sent all that it can."""

    def __init__(self, channel: Channel, attach: Attach, address: str | None) -> None:
        super().__init__(channel, attach, address)
        self.settles = attach.settle_mode == SETTLED
        self.most_bytes = attach.max_message_bytes
        """Zero if the client takes a message of any size."""
        self.owes_flow = False
        self.drains = False

    def resume(self) -> None:
        """It may have credit, or room in its session."""
        raise NotImplementedError

    def describe(self) -> Table:
        return super().describe() | {
            "source_address": self.address,
            "queue_name": "",
            "send_settled": self.settles,
            "max_message_size": self.most_bytes or "unlimited",
            "filter": [],
        }

    def on_flow(self, flow: Flow) -> None:
        if flow.credit != ABSENT:
            under_way = distance(flow.delivery_count, self.delivery_count)
            self.credit = min(max(0, flow.credit - under_way), SERIAL_MASK)
        self.drains = flow.drain
        self.owes_flow = self.owes_flow or flow.drain or flow.echo
        self.resume()

    def answer_flow(self, available: int) -> None:
        if self.drains:
            self.use_credit(self.credit)
        self.owes_flow = False
        self.send_flow(encoding.uint(min(available, SERIAL_MASK)), encoding.boolean(self.drains))

    def end(self) -> None:
        self.channel.outflow.forget(self)
        super().end()


@final
class Subscription(OutgoingLink):
    def __init__(
        self, channel: Channel, attach: Attach, address: str, queue: Queue, filters: Filters
    ) -> None:
        super().__init__(channel, attach, address)
        priority = attach.properties.get("rabbitmq:priority")
        arguments = filters.arguments | ({"x-priority": priority} if type(priority) is int else {})
        self.count_memory(_FILTER_GROWTH * filters.size_bytes)
        self._subscriber = Subscriber(self, queue, arguments, filters)

    def subscribe(self) -> None:
        self.channel.deliveries.subscribe(self._subscriber)
        self._subscriber.pause()

    def describe(self) -> Table:
        filters = [{"name": name} for name in self._subscriber.filters.names]
        return super().describe() | {"queue_name": self._subscriber.queue.name, "filter": filters}

    def resume(self) -> None:
        self._subscriber.resume()
        if self.owes_flow:
            self._subscriber.queue.after_next_run(self._answer_if_done)
            self._subscriber.queue.wake()

    def end(self) -> None:
        """If its whole session is ending, that gives back what is unsettled."""
        channel, subscriber = self.channel, self._subscriber
        self.credit = 0
        if channel.is_open:
            deliveries = channel.deliveries
            if deliveries.consumers.get(subscriber.tag) is subscriber:
                deliveries.cancel(subscriber)
            held = deliveries.unacked.items() if subscriber.unacked else ()
            tags = [tag for tag, delivery in held if delivery.consumer is subscriber]
            channel.scheduler.budget -= len(held) // costs.ROUTING_STEPS_PER_UNIT
            if not deliveries.resolve_tags(tags, RELEASE, channel.release):
                channel.hold()
        super().end()

    def _answer_if_done(self) -> None:
        queue = self._subscriber.queue
        if not (self.is_attached and self.owes_flow and self.channel.is_open) or queue.deleted:
            return
        has_more = self.drains and self.credit > 0 and queue.has_more_for(self._subscriber)
        if has_more or self.channel.outflow.is_sending(self):
            queue.after_next_run(self._answer_if_done)
        else:
            self.answer_flow(0 if queue.type.is_log else queue.reported_count())


@final
class Subscriber(ClientConsumer):
    """The consumer behind a subscription."""

    def __init__(
        self, link: Subscription, queue: Queue, arguments: Table, filters: Filters
    ) -> None:
        super().__init__(link.channel, queue, str(link.handle), arguments)
        self.link = link
        self.filters = filters
        # Where a message may prove too large, it must still be there to be given back.
        self.no_ack = link.settles and not link.most_bytes
        self._outflow = link.channel.outflow
        self._address = b""
        self._routing = NO_ENTRIES
        self._failures = 0
        self._head, self._body, self._tail = b"", b"", b""

    def has_credit(self) -> bool:
        return True

    def accepts(self, body_bytes: int) -> bool:
        link = self.link
        return link.credit > 0 and self._outflow.has_room(link) and super().accepts(body_bytes)

    def wants(self, message: Message) -> bool:
        tests, scheduler = self.filters.tests, self.queue.scheduler
        if not tests:
            return True
        priority = message.priority if has_priority(message.properties) else _DEFAULT_PRIORITY
        annex = message.annex()
        candidate = Candidate(
            messages.sections_of(message.properties, annex), priority, scheduler.now_ms
        )
        is_wanted = all(test(candidate) is True for test in tests)
        steps = (
            self.filters.size_bytes + 2 * (len(message.properties) + len(annex)) + candidate.steps
        )
        scheduler.budget -= costs.AMQP10_MESSAGE + steps // costs.PARSED_BYTES_PER_UNIT
        return is_wanted

    def note_failures(self, count: int) -> None:
        self._failures = count

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        link = self.link
        self._encode(message, redelivered=redelivered)
        size_bytes = len(self._head) + len(self._body) + len(self._tail)
        if delivery is not None and 0 < link.most_bytes < size_bytes:
            self._refuse(delivery, size_bytes)
        elif delivery is not None and link.settles:
            super().deliver(message, None, redelivered=redelivered)
            self._resolve_now(delivery, ACK)
        else:
            super().deliver(message, delivery, redelivered=redelivered)
        self._head = self._body = self._tail = b""

    def write_message(self, message: Message, tag: int, *, redelivered: bool) -> None:
        self.link.use_credit(1)
        self._outflow.send(self.link, tag, self._head, self._body, self._tail)

    def write_cancel(self) -> None:
        problem = f"{self.queue.describe()} has been deleted"
        self.link.channel.detach(self.link, Fault(RESOURCE_DELETED, problem))

    def _encode(self, message: Message, *, redelivered: bool) -> None:
        properties, head, annex = message.properties, BytesWriter(), message.annex()
        if message.address != self._address:
            self._address = message.address
            self._routing = messages.routing_entries(*split_address(message.address))
            self.queue.scheduler.budget -= costs.AMQP10_MESSAGE
        priority = message.priority if has_priority(properties) else ABSENT
        is_first = not (redelivered or _DEATH_HEADER in properties)
        messages.write_header(
            head,
            priority,
            message.ttl_ms,
            self._failures,
            durable=message.persistent,
            is_first=is_first,
        )
        self._body, self._tail = messages.write_up_to_body(
            head, properties, annex, message.body, self._routing
        )
        self._head, self._failures = head.getvalue(), 0
        self.queue.scheduler.budget -= 1 + len(self._head) // costs.AMQP10_BYTES_PER_UNIT

    def _refuse(self, delivery: Delivery, size_bytes: int) -> None:
        """The link ends in the next turn, as this is amid its queue's."""
        link, hub = self.link, self.channel.connection.hub
        link.credit = 0
        self._resolve_now(delivery, RECALL)
        problem = f"a message of {size_bytes} bytes exceeds max-message-size {link.most_bytes}"
        detach = partial(link.channel.detach, link, Fault(MESSAGE_SIZE_EXCEEDED, problem))
        Timer(hub.timers, detach).fire_by(hub.now_ms)

    def _resolve_now(self, delivery: Delivery, outcome: int) -> None:
        self.channel.deliveries.global_prefetch.take(delivery.body_bytes)  # Resolving frees it.
        delivery.resolve(outcome)
