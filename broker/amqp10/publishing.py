"""The links on which a client sends: transfers in, and whole messages on to their exchange."""

from __future__ import annotations

from io import BytesIO
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import mypyc_attr

from leveret.broker.amqp10.assembly import Assembly, check_size
from leveret.broker.amqp10.links import Link
from leveret.broker.engine.core import costs
from leveret.broker.engine.queues.base import BaseQueue, is_routed
from leveret.broker.hub.backlog import PUBLISH, Waiting
from leveret.protocol.amqp10.addresses import Address, read_version_2
from leveret.protocol.amqp10.annex import Annex, make_annex
from leveret.protocol.amqp10.errors import (
    RESOURCE_DELETED,
    UNAUTHORIZED_ACCESS,
    Fault,
    invalid,
    unsupported,
)
from leveret.protocol.amqp10.performatives import MIXED, SETTLED, Attach, Transfer
from leveret.protocol.amqp10.sections import Sections
from leveret.protocol.amqp10.to_amqp091 import to_properties
from leveret.protocol.amqp10.values import ABSENT
from leveret.protocol.content.errors import ChannelError, Reply, precondition_failed
from leveret.protocol.content.properties import Summary
from leveret.protocol.content.strings import make_address, to_text
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel

CREDIT: Final = 2048
_SETTLE_MODES: Final = ("unsettled", "settled", "mixed")
# Places among a message's properties.
_TO: Final = 2
_SUBJECT: Final = 3


@final
@mypyc_attr(acyclic=True)
class Arrival:
    """A whole message. It has no address as yet."""

    def __init__(self, link: IncomingLink, delivery_id: int, message: Message) -> None:
        self.link = link
        self.delivery_id = delivery_id
        """ABSENT if the client has settled it."""
        self.message = message
        self.has_waited = False

    def waiting(self) -> Waiting:
        return Waiting(self, self.message.footprint_bytes(), PUBLISH)


class IncomingLink(Link):
    """Its credit is renewed as it is used, so only a session that has to wait holds it back."""

    def __init__(self, channel: Channel, attach: Attach, address: str | None) -> None:
        super().__init__(channel, attach, address)
        self.delivery_count = attach.initial_delivery_count
        self.credit = CREDIT
        self._settle_mode = attach.settle_mode
        self._most_bytes = channel.connection.hub.limits.max_message_bytes
        self._assembly: Assembly | None = None
        self._delivery_id = 0
        self._is_settled = False

    def read(self, data: bytes, start: int, end: int) -> Message:
        raise NotImplementedError

    def read_assembled(self, whole: BytesIO) -> Message:
        return self.read(whole.getvalue(), 0, whole.tell())

    def take(self, arrival: Arrival) -> bool:
        """False if it must wait. It is then given again once the channel is released."""
        raise NotImplementedError

    def heeds_alarms(self) -> bool:
        """A message that has begun may end."""
        return self._assembly is None

    def describe(self) -> Table:
        return super().describe() | {
            "target_address": self.address,
            "snd_settle_mode": _SETTLE_MODES[self._settle_mode],
            "max_message_size": self._most_bytes,
        }

    def receive(self, transfer: Transfer, data: bytes, start: int, end: int) -> Arrival | None:
        """Returns the message once it is whole. Raises AmqpError."""
        if transfer.unsupported:
            raise unsupported(transfer.unsupported)
        if self._assembly is None:
            self._begin(transfer)
        elif transfer.delivery_id not in (ABSENT, self._delivery_id):
            raise invalid(f"delivery {transfer.delivery_id} began before the last had ended")
        self._is_settled = self._is_settled or transfer.settled
        if transfer.aborted:
            self._drop_assembly()
            return None
        assembly = self._assembly
        if assembly is None and not transfer.more:
            check_size(end - start, self._most_bytes)
            return self._arrival(self.read(data, start, end))
        if assembly is None:
            assembly = self._assembly = Assembly(self.channel.connection, self._time_out)
        assembly.add(data, start, end)
        if transfer.more:
            return None
        self._drop_assembly()
        return self._arrival(self.read_assembled(assembly.whole))

    def end(self) -> None:
        self._drop_assembly()
        super().end()

    def _begin(self, transfer: Transfer) -> None:
        if transfer.delivery_id == ABSENT:
            raise invalid("the first transfer of a message has no delivery-id")
        if transfer.message_format:
            raise unsupported(f"message format {transfer.message_format}")
        self._delivery_id, self._is_settled = transfer.delivery_id, False
        self.use_credit(1)
        if self.credit <= CREDIT // 2:
            self.credit = CREDIT
            self.send_flow()

    def _arrival(self, message: Message) -> Arrival:
        if self._settle_mode != MIXED and self._is_settled != (self._settle_mode == SETTLED):
            mode = _SETTLE_MODES[self._settle_mode]
            raise invalid(f"a transfer goes against snd-settle-mode {mode}")
        return Arrival(self, ABSENT if self._is_settled else self._delivery_id, message)

    def _time_out(self, error: ChannelError) -> None:
        if self._assembly is not None and self.channel.is_waiting():  # The rest may be waiting too.
            self._assembly.add(b"", 0, 0)
        else:
            self.channel.detach(self, error)

    def _drop_assembly(self) -> None:
        if self._assembly is not None:
            self._assembly.stop()
            self._assembly = None


@final
class Publisher(IncomingLink):
    """Without a target it is the anonymous relay, and each message's `to` is its address."""

    def __init__(
        self, channel: Channel, attach: Attach, address: str | None, target: Address | None
    ) -> None:
        has_key = target is not None and target.key is not None
        self._address = (
            make_address(target.exchange, target.key or "") if target and has_key else b""
        )
        super().__init__(channel, attach, address)
        self._target = target
        self._summary = Summary()
        self._last_to: str | None = None

    def review(self) -> None:
        if self.is_attached and self._target is not None:
            self.channel.session.access.check_publish(self._target.exchange)

    def read(self, data: bytes, start: int, end: int) -> Message:
        sections = Sections(data, start, end)
        message = self._without_body(sections)
        message.body = sections.body()
        return message

    def read_assembled(self, whole: BytesIO) -> Message:
        sections = Sections(whole.getvalue(), 0, whole.tell())
        message = self._without_body(sections)
        message.body = sections.take_body(whole)
        return message

    def take(self, arrival: Arrival) -> bool:
        channel, message, delivery_id = self.channel, arrival.message, arrival.delivery_id
        self._summary.scan(message.properties)
        if self._summary.user_id is not None:
            self._check_user_id(self._summary.user_id)
        queues = self._route(arrival)
        if queues is None:
            return True
        if delivery_id == ABSENT:
            channel.enqueue(message, queues, mandatory=False)
        else:
            channel.start_confirms()
            assert channel.confirms is not None
            channel.inflow.await_confirm(channel.confirms.published + 1, delivery_id)
            channel.confirms.publish(message, queues, mandatory=True)
        if not is_routed(queues):
            self._check_queue()
        return True

    def _without_body(self, sections: Sections) -> Message:
        properties, scheduler = to_properties(sections), self.channel.scheduler
        message = Message(b"", properties, b"", scheduler.now_ms)
        message.hidden = make_annex(sections, properties)
        scheduler.budget -= costs.AMQP10_MESSAGE
        scheduler.budget -= (len(properties) + len(message.hidden)) // costs.AMQP10_BYTES_PER_UNIT
        return message

    def _route(self, arrival: Arrival) -> list[BaseQueue] | None:
        """None if the message is rejected, which the relay does in place of detaching."""
        try:
            arrival.message.address = self._address_of(arrival)
            return self.channel.admit(arrival.message, self._summary)
        except ChannelError as error:
            if error.reply == Reply.ACCESS_REFUSED or arrival.delivery_id == ABSENT:
                raise
            if self._target is not None and error.reply == Reply.NOT_FOUND:
                self.channel.inflow.release(arrival.delivery_id)
                raise
            self.channel.scheduler.budget -= costs.METHOD
            self.channel.inflow.reject(arrival.delivery_id, error)
            return None

    def _address_of(self, arrival: Arrival) -> bytes:
        if self._target is None:
            to = _text_property(arrival.message, _TO)
            if to is None:
                raise precondition_failed(
                    "a message for the anonymous relay needs the property 'to'"
                )
            if to != self._last_to:
                self.channel.scheduler.budget -= costs.AMQP10_MESSAGE
                found = read_version_2(to)
                self._address, self._last_to = make_address(found.exchange, found.key or ""), to
        elif self._target.key is None:
            return make_address(
                self._target.exchange, _text_property(arrival.message, _SUBJECT) or ""
            )
        return self._address

    def _check_user_id(self, user_id: bytes) -> None:
        try:
            self.channel.session.access.check_user_id(to_text(user_id))
        except ChannelError as error:
            raise Fault(UNAUTHORIZED_ACCESS, error.reason) from None

    def _check_queue(self) -> None:
        name = None if self._target is None else self._target.queue()
        if name is not None and not self.channel.session.vhost.has_queue(name):
            raise Fault(RESOURCE_DELETED, f"queue '{name}' has been deleted")


def _text_property(message: Message, place: int) -> str | None:
    fields = Annex(message.annex()).sections().properties()
    fields.skip(place)
    text = fields.next_text()
    return None if text is None else to_text(text)
