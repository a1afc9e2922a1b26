"""PUBLISH packets to a client, and its answers.

A packet identifier follows from its message's place in its queue. So a message of QoS 1 can simply
go back there when the connection ends, and is sent again under the same one, even after a crash.
One of QoS 2 stays with the session, which stores its identifier before the client sees that.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.messages.x_death import last_death
from leveret.broker.engine.queues.delivery import ACK, RECALL, REJECT, Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.mqtt_topics import QUEUE_PREFIX
from leveret.broker.hub.consumer import ClientConsumer
from leveret.broker.mqtt.filters import USUAL_TERMS, Filters, Terms
from leveret.protocol.content import topics
from leveret.protocol.content.tables import Table
from leveret.protocol.mqtt import fields, reasons
from leveret.protocol.mqtt.conversion import Content, content_of
from leveret.protocol.mqtt.fields import PacketProperties, number_property
from leveret.protocol.mqtt.packets import DUPLICATE, PUBACK, PUBCOMP, PUBREL, QOS_2, RETAIN, Answer
from leveret.storage.formats.message import NO_TTL, Message

if TYPE_CHECKING:
    from leveret.broker.mqtt.channel import Channel

_PACKET_IDS: Final = 0xFFFF
_SCATTER: Final = 7919
"""It has no factor in common with the above, and keeps two queues' runs out of each other's way."""
_RECEIVED: Final = 0
_ALIAS_BYTES: Final = 4
_ROOM_POLL_MS: Final = 50
_NO_ARGUMENTS: Final[Table] = {}


@final
class Subscriber(ClientConsumer):
    def __init__(self, channel: Channel, queue: Queue, tag: str) -> None:
        super().__init__(channel, queue, tag, _NO_ARGUMENTS)
        self.filters = Filters(channel.connection.memory)
        self._mqtt_channel = channel
        self._outflow = channel.outflow

    def accepts(self, body_bytes: int) -> bool:
        return self._outflow.has_room() and super().accepts(body_bytes)

    def write_message(self, message: Message, tag: int, *, redelivered: bool) -> None:
        self._outflow.send(self, message, tag, redelivered=redelivered)

    def write_cancel(self) -> None:
        problem = f"{self.queue.describe()} has been deleted"
        self._mqtt_channel.fail_soon(reasons.forced(reasons.ADMINISTRATIVE_ACTION, problem))


@final
class Outflow(Task):
    """As a task, it sends again what the last connection left, and rejects what is too large."""

    def __init__(self, channel: Channel, asked: PacketProperties) -> None:
        super().__init__(channel.scheduler)
        options = channel.mqtt.options
        self.is_ready = False
        """Whether new messages may be sent."""
        self._channel = channel
        self._writer = channel.mqtt.writer
        self._deliveries = channel.deliveries
        self._window = min(options.prefetch, asked.number(fields.RECEIVE_MAXIMUM, _PACKET_IDS))
        self._tags: dict[int, int] = {}  # Those of the unanswered, by packet id, or _RECEIVED.
        self._is_awaited = False  # Whether a consumer has found no room.
        self._left: deque[int] | None = None  # The ids that are yet to be sent again.
        self._repeated_id = 0
        self._oversized: list[tuple[int, int]] | None = None  # Tags, and their outcomes.
        self._most_aliases = min(
            options.topic_alias_maximum, asked.number(fields.TOPIC_ALIAS_MAXIMUM, 0)
        )
        self._aliases: dict[bytes, bytes] | None = {} if self._most_aliases else None
        self._address = b""  # That of the last message, with its topic.
        self._topic = b""

    def describe(self) -> str:
        return f"the deliveries to {self._channel.connection.peer.name}"

    def begin(self) -> None:
        packet_ids = self._channel.state.packet_ids
        if packet_ids is not None and packet_ids.sent:
            self._left = deque(packet_ids.sent)
            self.wake()
        else:
            self.is_ready = True
            self.note_room()

    def stop(self) -> None:
        packet_ids = self._channel.state.packet_ids
        self.is_ready, self._left = False, None
        self.cancel_timer()
        self._reject_oversized()
        for packet_id, tag in self._tags.items():
            delivery = self._deliveries.take(tag)
            if delivery is None or delivery.consumer is None:
                continue
            if packet_ids is not None and packet_id in packet_ids.sent:
                delivery.consumer.released(delivery.body_bytes)
                delivery.consumer = None
            else:
                delivery.resolve(RECALL)
        self._tags.clear()

    def has_room(self) -> bool:
        if self.is_ready and self._is_open() and self._oversized is None:
            return True
        self._is_awaited = True
        return False

    def note_room(self) -> None:
        if self._left is not None:
            self.wake()
        elif self._is_awaited:
            self._is_awaited = False
            for subscriber in self._channel.subscriptions.subscribers.values():
                subscriber.resume()

    def send(
        self, subscriber: Subscriber, message: Message, tag: int, *, redelivered: bool
    ) -> None:
        content = content_of(message.properties)
        if message.address != self._address or content.stated_topic:
            self._topic = topics.topic_of(topics.key_in(message.address), content.stated_topic)
            self._address = b"" if content.stated_topic else message.address
        if self._repeated_id:
            self._send_again(subscriber.queue, message, content, tag)
            return
        terms = subscriber.filters.terms_for(self._topic, redelivered=redelivered)
        qos = 0 if terms is None or subscriber.no_ack else min(terms.qos, content.qos)
        if terms is not None:
            properties = self._properties(message, content, terms)
            if self._is_too_large(qos, properties, message.body):
                self._note_oversized(message, tag, is_settled=subscriber.no_ack)
                return
            packet_id = self._take_off(tag, qos) if qos else 0
            flags = qos << 1 | _retain_flag(content, terms)
            flags |= DUPLICATE if redelivered and qos == 1 else 0
            self._write(flags, packet_id, properties, message.body)
        if qos == 0 and not subscriber.no_ack:
            self._deliveries.resolve(tag, ACK)

    def take_answer(self, packet: Answer) -> None:
        """A PUBACK, a PUBREC or a PUBCOMP. One may be left over from the last connection."""
        packet_id, packet_ids = packet.packet_id, self._channel.state.packet_ids
        tag = self._tags.get(packet_id)
        outcome = ACK if packet.code < reasons.UNSPECIFIED else REJECT
        if packet_ids is None or packet_id not in packet_ids.sent:
            if packet.kind == PUBACK and tag is not None:
                self._land(packet_id)
                self._deliveries.resolve(tag, outcome)
            elif packet.kind not in (PUBACK, PUBCOMP):
                self._channel.open_late().answer(PUBREL, packet_id, reasons.PACKET_ID_NOT_FOUND)
        elif packet.kind == PUBCOMP:
            if tag == _RECEIVED:
                self._land(packet_id)
                packet_ids.complete(packet_id)
        elif packet.kind == PUBACK:
            raise reasons.violation(f"the packet {packet_id} has QoS 2, and so needs a PUBREC")
        elif tag is not None:
            self._tags[packet_id], packet_ids.sent[packet_id] = _RECEIVED, None
            if tag != _RECEIVED:
                self._deliveries.resolve(tag, outcome)
            if outcome == ACK:
                self._channel.open_late().answer(PUBREL, packet_id, reasons.SUCCESS)
            else:
                self._land(packet_id)
                packet_ids.complete(packet_id)

    def run(self) -> None:
        self._reject_oversized()
        left = self._left
        while left and self.scheduler.budget > 0 and self._repeat(left[0]):
            self.scheduler.budget -= 1
            left.popleft()
        if left is not None and not left:
            self._left, self.is_ready = None, True
        if self._left is None:
            self.note_room()

    def _is_open(self) -> bool:
        late = self._channel.late
        return len(self._tags) < self._window and (late is None or not late.is_full())

    def _take_off(self, tag: int, qos: int) -> int:
        """Returns the packet id."""
        delivery = self._deliveries.unacked[tag]
        packet_id = (delivery.seq() * _SCATTER + delivery.page.lane.id) % _PACKET_IDS + 1
        while packet_id in self._tags:
            packet_id = packet_id % _PACKET_IDS + 1
        self._tags[packet_id] = tag
        if qos == 2:
            self._channel.state.open_packet_ids().send(packet_id, delivery)
        return packet_id

    def _land(self, packet_id: int) -> None:
        del self._tags[packet_id]
        self.note_room()

    def _properties(self, message: Message, content: Content, terms: Terms) -> bytes:
        if not self._writer.is_v5:
            return b""
        properties = content.forwarded + terms.properties
        if message.ttl_ms == NO_TTL:
            return properties
        waited_ms = max(0, self.scheduler.now_ms - message.time_ms)
        left_s = max(0, message.ttl_ms - waited_ms + 999) // 1000
        return properties + number_property(fields.MESSAGE_EXPIRY, left_s)

    def _is_too_large(self, qos: int, properties: bytes, payload: bytes) -> bool:
        size_bytes = self._writer.publish_size(self._topic, qos, properties, payload)
        return size_bytes > self._channel.mqtt.max_sent_bytes

    def _write(self, flags: int, packet_id: int, properties: bytes, payload: bytes) -> None:
        """Nothing overtakes a packet that waits for the log."""
        channel, topic, aliases = self._channel, self._topic, self._aliases
        if aliases is not None and (topic in aliases or len(aliases) < self._most_aliases):
            size_bytes = self._writer.publish_size(topic, packet_id, properties, payload)
            if size_bytes + 2 * _ALIAS_BYTES <= channel.mqtt.max_sent_bytes:
                is_known = topic in aliases
                if not is_known:
                    aliases[topic] = number_property(fields.TOPIC_ALIAS, len(aliases) + 1)
                topic, properties = b"" if is_known else topic, properties + aliases[topic]
        is_late = flags & QOS_2 != 0 or (channel.late is not None and not channel.late.is_empty())
        writer = channel.open_late().writer() if is_late else self._writer
        writer.publish(flags, topic, packet_id, properties, payload)

    # What the client cannot take.

    def _note_oversized(self, message: Message, tag: int, *, is_settled: bool) -> None:
        """It is rejected later, as a queue may be delivering in the middle of a dead-lettering."""
        limit = f"the client's maximum packet size of {self._channel.mqtt.max_sent_bytes}"
        problem = f"a message for topic {self._topic!r} is larger than {limit}, and is not sent"
        self._channel.complain(reasons.refusal(reasons.PACKET_TOO_LARGE, problem))
        if not is_settled:
            # Its letter may have come straight back, and would then go round for ever.
            is_letter = str(last_death(message).get("queue")).startswith(QUEUE_PREFIX)
            self._oversized = [*(self._oversized or ()), (tag, ACK if is_letter else REJECT)]
            self.wake()

    def _reject_oversized(self) -> None:
        oversized, self._oversized = self._oversized, None
        for tag, outcome in oversized or ():
            self._deliveries.resolve(tag, outcome)

    # What the last connection left.

    def _repeat(self, packet_id: int) -> bool:
        """If False, it is run again when it can go on."""
        channel, sent = self._channel, self._channel.state.open_packet_ids().sent
        delivery = sent[packet_id]
        if delivery is None or delivery.queue.deleted:
            self._release(packet_id)
            return True
        if not self._is_open():
            return False
        if not channel.connection.outbox.has_room():
            self.wake_by(self.scheduler.now_ms + _ROOM_POLL_MS)
            return False
        return self._deliver_again(packet_id, delivery)

    def _deliver_again(self, packet_id: int, delivery: Delivery) -> bool:
        message = delivery.message()
        if message is None:
            delivery.queue.vhost.store.pager.load(delivery.page, self.wake)
            return False
        self._repeated_id = packet_id
        Subscriber(self._channel, delivery.queue, "").take(message, delivery, redelivered=True)
        self._repeated_id = 0
        return True

    def _send_again(self, queue: Queue, message: Message, content: Content, tag: int) -> None:
        subscriber = self._channel.subscriptions.subscribers.get(queue)
        matched = subscriber and subscriber.filters.terms_for(self._topic, redelivered=True)
        terms = matched or USUAL_TERMS
        properties, packet_id = self._properties(message, content, terms), self._repeated_id
        if self._is_too_large(2, properties, message.body):
            self._deliveries.resolve(tag, REJECT)
            self._release(packet_id)
        else:
            self._tags[packet_id] = tag
            flags = QOS_2 | DUPLICATE | _retain_flag(content, terms)
            self._write(flags, packet_id, properties, message.body)

    def _release(self, packet_id: int) -> None:
        self._tags[packet_id] = _RECEIVED
        self._channel.state.open_packet_ids().sent[packet_id] = None
        self._channel.open_late().writer().answer(PUBREL, packet_id)


def _retain_flag(content: Content, terms: Terms) -> int:
    is_set = content.is_retained_copy or (content.retain and terms.retain_as_published)
    return RETAIN if is_set else 0
