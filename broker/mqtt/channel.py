"""The packets of an open connection, in order."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.timers import Timer
from leveret.broker.engine.mqtt.sessions import MqttSession
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.base import REFUSED, UNROUTED, BaseQueue
from leveret.broker.hub import backlog
from leveret.broker.hub.backlog import FLOWING, Waiting
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.mqtt.inflow import Inflow, check_will
from leveret.broker.mqtt.late_output import LateOutput
from leveret.broker.mqtt.outflow import Outflow
from leveret.broker.mqtt.subscribing import Subscriptions
from leveret.protocol.content.errors import AmqpError, ChannelError
from leveret.protocol.content.strings import printable
from leveret.protocol.mqtt import reasons
from leveret.protocol.mqtt.fields import SESSION_EXPIRY, PacketProperties
from leveret.protocol.mqtt.packets import (
    PINGRESP,
    PUBLISH,
    PUBREL,
    SUBACK,
    SUBSCRIBE,
    UNSUBACK,
    Answer,
    Packet,
    Publish,
    Subscribe,
)
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.mqtt.connection import Connection

log: Final = logging.getLogger("leveret.connection")

_PARSED_BYTES_PER_BYTE: Final = 40
"""At worst, for tiny user properties or topic filters."""


@final
class Channel(ClientChannel):
    def __init__(
        self, connection: Connection, session: Session, state: MqttSession, asked: PacketProperties
    ) -> None:
        """`asked` are the properties of its CONNECT."""
        super().__init__(connection, 1, session)
        self.mqtt = connection
        """Its `connection`, with all that is particular to this protocol."""
        self.state = state
        self.late: LateOutput | None = None
        self.outflow = Outflow(self, asked)
        self.subscriptions = Subscriptions(self)
        self._inflow: Inflow | None = None
        self._has_complained = False
        self.deliveries.flowing = False

    def open_late(self) -> LateOutput:
        self.late = self.late or LateOutput(self)
        return self.late

    def answer_after(self, position: int, answer: Callable[[], None]) -> None:
        """Once the log is committed that far. Packets and deliveries both wait for it."""
        if position <= self.session.vhost.store.committed():
            self._answer(answer)
        else:
            self.hold()
            self.deliveries.flowing = False
            self.scheduler.after_commit(position, partial(self._answer_late, answer))

    def complain(self, error: AmqpError) -> None:
        """Of a refusal that leaves the connection open. Only the first is logged."""
        name = self.connection.peer.name
        self.connection.hub.note_error(name, 0, str(error))
        if not self._has_complained:
            self._has_complained = True
            log.warning("%s: %s", name, printable(str(error)))

    def _answer(self, answer: Callable[[], None]) -> None:
        answer()
        self.connection.touch()
        self.deliveries.flowing = True
        self.deliveries.resume_consumers()

    def _answer_late(self, answer: Callable[[], None]) -> None:
        if self.is_open:
            self._answer(answer)
            self.release()

    # Its end.

    def fail(self, error: AmqpError) -> None:
        self.mqtt.close(error)

    def fail_soon(self, error: AmqpError) -> None:
        """In the next turn, for when this is amid a publish or a delivery."""
        hub = self.connection.hub
        self.hold()
        Timer(hub.timers, partial(self.fail, error)).fire_by(hub.now_ms)

    def disconnect(self, packet: Packet) -> None:
        state, wanted_s = self.state, packet.properties.number(SESSION_EXPIRY, -1)
        if wanted_s > 0 and state.expiry_s == 0:
            raise reasons.violation("DISCONNECT cannot keep a session that CONNECT did not")
        if wanted_s >= 0:
            state.expiry_s = min(wanted_s, self.connection.hub.node.mqtt.most_expiry_s)
        if isinstance(packet, Answer) and packet.code == reasons.SUCCESS:
            state.will = None
        self.outflow.is_ready = False
        if self.confirms is not None:
            self.confirms.run()

    def review(self) -> None:
        try:
            self.subscriptions.check_rights()
        except Unanswered:
            raise
        except ChannelError as error:
            self.evict(error)
        super().review()

    def shut(self) -> None:
        if not self.is_open:
            return
        self.deliveries.flowing = False
        self.outflow.stop()
        super().shut()
        self.subscriptions.forget()
        if self.late is not None:
            self.late.forget()
        if not (self.mqtt.is_accepted and self._may_leave_will()):
            self.state.will = None
        self.state.detach()

    def _may_leave_will(self) -> bool:
        """If a backend is slow to say, its answer at the CONNECT stands."""
        try:
            if self.state.will is not None:
                check_will(self.session, self.state.will)
        except ChannelError as error:
            return isinstance(error, Unanswered)
        return True

    # Input.

    def receive(self, packet: Packet) -> None:
        if self.backlog.state == FLOWING:
            self._handle(packet)
        else:
            self.backlog.add(_waiting(packet))

    def handle_waiting(self, waiting: Waiting) -> None:
        self._handle(waiting.frame)

    def publish_waiting(self, waiting: Waiting) -> None:
        self._open_inflow().publish(waiting.frame)

    def _handle(self, packet: Packet) -> None:
        try:
            if isinstance(packet, Publish):
                if self.connection.hub.alarms.reason:
                    self.backlog.block(_waiting(packet))
                else:
                    self._open_inflow().publish(packet)
            elif isinstance(packet, Subscribe):
                self._subscribe(packet)
            elif packet.kind == PUBREL:
                self._open_inflow().release(packet.packet_id)
            elif isinstance(packet, Answer):
                self.outflow.take_answer(packet)
            else:
                self.mqtt.writer.packet(PINGRESP)
        except Unanswered as unanswered:
            self.backlog.retry(_waiting(packet))
            unanswered.then(self.release)

    def _subscribe(self, packet: Subscribe) -> None:
        """One topic filter at a time, as there may be thousands."""
        if not packet.codes:
            self.begin_request(packet.size_bytes)
        self.deliveries.flowing = False
        with self.session.vhost.shared.events.by(self.connection.actor):
            while packet.has_more():
                self.scheduler.budget -= costs.METHOD
                code = self.subscriptions.change(packet, packet.requests[len(packet.codes)])
                if code is not None:
                    packet.codes.append(code)
                if code is None or (self.scheduler.budget < 0 and packet.has_more()):
                    self.backlog.retry(_waiting(packet))
                    if code is not None:
                        self.release()
                    return
        kind = SUBACK if packet.kind == SUBSCRIBE else UNSUBACK
        position = self.session.vhost.catalog.position if self.state.is_persistent else 0
        self.answer_after(
            position, partial(self.mqtt.writer.codes, kind, packet.packet_id, packet.codes)
        )

    # Messages in.

    def enqueue(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> int:
        inflow = self._open_inflow()
        chosen = inflow.prepare(message, queues)
        if chosen is None:
            return REFUSED
        outcome = super().enqueue(message, chosen, mandatory=mandatory)
        inflow.was_unrouted = outcome & UNROUTED != 0
        return outcome

    def write_confirm(self, tag: int, *, accepted: bool, multiple: bool) -> None:
        assert self.confirms is not None
        inflow = self._open_inflow()
        for each in range(self.confirms.answered + 1 if multiple else tag, tag + 1):
            inflow.confirm(each, accepted=accepted)
        self.connection.touch()

    def _open_inflow(self) -> Inflow:
        if self._inflow is None:
            self._inflow = Inflow(self)
        return self._inflow


def _waiting(packet: Packet) -> Waiting:
    role, parsed_bytes = backlog.OTHER, packet.properties.size_bytes
    if packet.kind == PUBLISH:
        role = backlog.PUBLISH
    elif isinstance(packet, Subscribe):
        parsed_bytes = packet.size_bytes
    elif isinstance(packet, Answer) and packet.kind != PUBREL:
        role = backlog.ACKNOWLEDGEMENT
    return Waiting(packet, packet.size_bytes + _PARSED_BYTES_PER_BYTE * parsed_bytes, role)
