"""A client's PUBLISH packets, and the answers that say when they are safe."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.mqtt.sessions import Will
from leveret.broker.engine.operations.publishing import claim_of
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.base import LOGGED, BaseQueue
from leveret.protocol.content import topics
from leveret.protocol.content.errors import ChannelError, Reply
from leveret.protocol.content.properties import Summary
from leveret.protocol.content.strings import MAX_SHORT_BYTES, short_string, to_text
from leveret.protocol.mqtt import reasons
from leveret.protocol.mqtt.conversion import to_properties
from leveret.protocol.mqtt.fields import NONE, TOPIC_ALIAS, WILL_DELAY, check_text
from leveret.protocol.mqtt.packets import PUBACK, PUBCOMP, PUBREC, Publish
from leveret.protocol.mqtt.reasons import refusal
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.mqtt.channel import Channel

RECEIVE_MAXIMUM: Final = 4096
"""The most publishes of QoS 1 and 2 that a client of version 5 may have unanswered."""


@final
class Inflow:
    """From the first publish that wants an answer on, every one counts as one to be confirmed."""

    def __init__(self, channel: Channel) -> None:
        self.was_unrouted = False
        self._channel = channel
        self._state = channel.state
        self._writer = channel.mqtt.writer
        self._exchange = short_string(channel.mqtt.options.exchange)
        self._summary = Summary()
        self._aliases: dict[int, bytes] = {}
        self._owed: dict[int, int] = {}  # By its confirm's tag: an answer's code, kind and id.
        self._unanswered = 0
        # The publish in hand. What its topic comes to is kept, as the next is mostly the same.
        self._qos = 0
        self._packet_id = 0
        self._retains = False
        self._topic = b""
        self._address = b""
        self._is_plain = True

    def publish(self, packet: Publish) -> None:
        """If it raises Unanswered, the same packet can be published again."""
        channel = self._channel
        topic = packet.topic if packet.properties is NONE else self._unalias(packet)
        if topic != self._topic or not topic:
            self._address = address_of(self._exchange, topic)
            self._topic, self._is_plain = topic, topics.is_plain(topic)
        self._qos, self._packet_id, self._retains = packet.qos, packet.packet_id, packet.retain
        if packet.qos:
            channel.start_confirms()
            if packet.qos == 2 and self._is_repeat(packet):
                self._answer_in_turn(reasons.SUCCESS, LOGGED)
                return
            if self._unanswered >= RECEIVE_MAXIMUM and self._writer.is_v5:
                problem = f"more than {RECEIVE_MAXIMUM} publishes await their answers"
                raise refusal(reasons.RECEIVE_MAXIMUM_EXCEEDED, problem)
        properties = to_properties(packet, b"" if self._is_plain else topic)
        self._summary.scan(properties)
        message = Message(self._address, properties, packet.payload, channel.scheduler.now_ms)
        if packet.qos:
            self._publish_for_answer(message)
        else:
            channel.publish(message, self._summary, mandatory=False)

    def prepare(self, message: Message, queues: list[BaseQueue]) -> list[BaseQueue] | None:
        """The queues that the publish in hand is to reach, or None if it is refused.

        Whatever else it changes is done here, and so reaches the log in one batch with it.
        """
        channel, state, topic = self._channel, self._state, self._topic
        if channel.subscriptions.has_no_local and not channel.subscriptions.wants_own(topic):
            queues = [each for each in queues if each is not state.queue]
        if self._qos == 2 and not (state.open_packet_ids().has_room() and _fits(message, queues)):
            return None
        if self._retains:
            retained = state.host.open_retained()
            if not retained.has_room(topic, message):
                problem = "the topics of retained messages have used their quarter of memory_limit"
                channel.complain(refusal(reasons.QUOTA_EXCEEDED, problem))
                return None
            retained.put(topic, message)
            channel.session.producer.note_feeding(None)
        channel.session.producer.has_found_room = self._qos == 2
        if self._qos == 2:
            state.open_packet_ids().receive(self._packet_id)
        is_logged = self._retains or (self._qos == 2 and state.is_persistent)
        if is_logged and self._qos and channel.confirms is not None:
            channel.confirms.note_logged()
        return queues

    def confirm(self, tag: int, *, accepted: bool) -> None:
        owed = self._owed.pop(tag, 0)
        code, kind, packet_id = owed >> 24, owed >> 16 & 0xFF, owed & 0xFFFF
        if not owed:
            return
        if kind == PUBACK or code >= reasons.UNSPECIFIED or not accepted:
            self._unanswered -= 1
        if accepted:
            self._writer.answer(kind, packet_id, code)
            return
        was_taken = kind == PUBREC and self._state.open_packet_ids().release(packet_id)
        if not self._writer.is_v5:  # It has no way to say no, but the client will send it again.
            self._owed.clear()
            self._channel.fail_soon(refusal(reasons.QUOTA_EXCEEDED, "a message found no room"))
        elif was_taken:
            self._channel.open_late().answer(kind, packet_id, reasons.QUOTA_EXCEEDED)
        else:
            self._writer.answer(kind, packet_id, reasons.QUOTA_EXCEEDED)

    def release(self, packet_id: int) -> None:
        """For a PUBREL."""
        was_in_use = self._state.open_packet_ids().release(packet_id)
        code = reasons.SUCCESS if was_in_use else reasons.PACKET_ID_NOT_FOUND
        self._unanswered = max(0, self._unanswered - 1)
        if self._state.is_persistent:
            self._channel.open_late().answer(PUBCOMP, packet_id, code)
        else:
            self._writer.answer(PUBCOMP, packet_id, code)

    def _is_repeat(self, packet: Publish) -> bool:
        """One that does not say so is new, though its id is in use here.

        That id is left from a backup, or from a client that has since lost its own state.
        """
        packet_ids = self._state.open_packet_ids()
        if not packet.is_duplicate:
            packet_ids.release(packet.packet_id)
        return packet.packet_id in packet_ids.received

    def _publish_for_answer(self, message: Message) -> None:
        channel = self._channel
        assert channel.confirms is not None
        tag, self.was_unrouted = channel.confirms.published + 1, False
        try:
            channel.publish(message, self._summary, mandatory=False)
        except ChannelError as error:
            is_denial = error.reply == Reply.ACCESS_REFUSED and not isinstance(error, Unanswered)
            if not (is_denial and self._writer.is_v5):
                raise
            channel.complain(error)
            self._answer_in_turn(reasons.NOT_AUTHORIZED, 0)
        else:
            self._owe(tag, reasons.NO_MATCHING_SUBSCRIBERS if self.was_unrouted else 0)
        self._unanswered += 1

    def _answer_in_turn(self, code: int, outcome: int) -> None:
        """For a publish that goes to no queue."""
        confirms = self._channel.confirms
        assert confirms is not None
        confirms.add(outcome)
        self._owe(confirms.published, code)

    def _owe(self, tag: int, code: int) -> None:
        self._owed[tag] = (
            code << 24 | (PUBACK if self._qos == 1 else PUBREC) << 16 | self._packet_id
        )

    def _unalias(self, packet: Publish) -> bytes:
        alias = packet.properties.numbers.get(TOPIC_ALIAS)
        if alias is None:
            return packet.topic
        most = self._channel.mqtt.options.topic_alias_maximum
        if not 0 < alias <= most:
            problem = f"the topic alias {alias} is not from 1 to {most}"
            raise refusal(reasons.TOPIC_ALIAS_INVALID, problem)
        if packet.topic:
            self._aliases[alias] = packet.topic
        elif alias not in self._aliases:
            raise reasons.violation(f"the topic alias {alias} stands for no topic yet")
        return self._aliases[alias]


def address_of(exchange: bytes, topic: bytes) -> bytes:
    """Given the exchange's name as a short string. Raises MqttFault."""
    check_text(topic)
    if not topic:
        raise reasons.violation("a message must have a topic")
    if not topics.is_topic(topic):
        problem = f"the topic {to_text(topic[:80])!r} has a wildcard"
        raise refusal(reasons.TOPIC_NAME_INVALID, problem)
    if not topics.fits(topic):
        problem = f"the topic {to_text(topic[:80])!r} is longer than {MAX_SHORT_BYTES} bytes"
        raise refusal(reasons.TOPIC_NAME_INVALID, f"{problem}, where a dot or a star counts as 3")
    return exchange + len(topic).to_bytes(1, "big") + topics.routing_key(topic)


def will_of(packet: Publish, exchange: str) -> Will:
    """Raises MqttFault."""
    topic, delay_s = packet.topic, packet.properties.number(WILL_DELAY, 0)
    address = address_of(short_string(exchange), topic)
    properties = to_properties(packet, b"" if topics.is_plain(topic) else topic)
    return Will(topic, address, properties, packet.payload, packet.retain, delay_s)


def check_will(session: Session, will: Will) -> None:
    session.producer.review(claim_of(Message(will.address, will.properties, b"", 0)))


def _fits(message: Message, queues: list[BaseQueue]) -> bool:
    """At QoS 2 all must take it or none, since the client sends a refused message again."""
    for queue in queues:
        if queue.refuses(message):
            queue.run_on_credit()
            if queue.refuses(message):
                queue.count_refusal(message)
                return False
    return True
