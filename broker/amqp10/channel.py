"""A session: its frames, in order, and the one place where errors end it or one of its links."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.amqp10 import attaching
from leveret.broker.amqp10.inflow import WINDOW, Inflow
from leveret.broker.amqp10.links import Link
from leveret.broker.amqp10.outflow import Outflow
from leveret.broker.amqp10.publishing import Arrival, IncomingLink
from leveret.broker.amqp10.settling import settle
from leveret.broker.amqp10.subscriptions import OutgoingLink
from leveret.broker.auth.principal import Forbidden
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub import backlog
from leveret.broker.hub.backlog import FLOWING, Waiting
from leveret.broker.hub.channel import ClientChannel
from leveret.protocol.amqp10 import descriptors, encoding
from leveret.protocol.amqp10.errors import HANDLE_IN_USE, ILLEGAL_STATE, UNATTACHED_HANDLE, Fault
from leveret.protocol.amqp10.frames import framing_error
from leveret.protocol.amqp10.performatives import (
    SERIAL_MASK,
    Attach,
    Begin,
    Detach,
    Disposition,
    Flow,
    Transfer,
    encode_error,
)
from leveret.protocol.amqp10.values import ABSENT, Values, first_value
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.strings import printable
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp10.connection import Connection

log: Final = logging.getLogger("leveret.channel")

_HANDLE_MAX: Final = 0xFFFF
_ROLES: Final = {
    descriptors.TRANSFER: backlog.PUBLISH,
    descriptors.DISPOSITION: backlog.ACKNOWLEDGEMENT,
    descriptors.END: backlog.TRANSACTION_START,
}
"""Any other frame is tried ahead of those that an alarm blocks, and may then take its turn."""


@final
class Channel(ClientChannel):
    """Its own number and its links' handles are those that the client has chosen."""

    def __init__(self, connection: Connection, number: int, session: Session, begin: Begin) -> None:
        super().__init__(connection, number, session)
        self.amqp = connection
        """Its `connection`, with all that is particular to this protocol."""
        self.links: dict[int, Link] = {}
        """One that the broker has detached stays until the client has too."""
        self.inflow = Inflow(self, begin.next_outgoing_id)
        self.outflow = Outflow(self, begin.incoming_window)
        self.unbound_queue: Queue | None = None
        """Made for an attach that waits for its binding."""
        self._late_handles: set[int] = set()  # Of links that have frames in the backlog.
        self._handle_max = min(begin.handle_max, _HANDLE_MAX)
        numbers = [encoding.uint(each) for each in (0, WINDOW, SERIAL_MASK, self._handle_max)]
        self.send(descriptors.BEGIN, encoding.ushort(number), *numbers)

    def describe_session(self) -> Table | None:
        links = [link for link in self.links.values() if link.is_attached]
        return {
            "channel_number": self.number,
            "handle_max": self._handle_max,
            "next_incoming_id": self.inflow.next_id,
            "incoming_window": self.inflow.window,
            "next_outgoing_id": self.outflow.next_id,
            "remote_incoming_window": self.outflow.window,
            "outgoing_unsettled_deliveries": len(self.deliveries.unacked),
            "incoming_links": [each.describe() for each in links if isinstance(each, IncomingLink)],
            "outgoing_links": [e.describe() for e in links if not isinstance(e, IncomingLink)],
        }

    def count_links(self) -> tuple[int, int]:
        ways = [isinstance(each, IncomingLink) for each in self.links.values() if each.is_attached]
        return ways.count(True), ways.count(False)

    # Input.

    def receive(self, frame: Values, end: int) -> None:
        """`frame` is at the performative. Any payload follows it, up to `end`."""
        if self.backlog.state == FLOWING:
            if len(self._late_handles):
                self._late_handles.clear()
            self._handle(frame, end)
        else:
            self.backlog.add(_waiting(frame, end))

    def handle_waiting(self, waiting: Waiting) -> None:
        kept, channels = waiting.frame, self.amqp.channels
        if isinstance(kept, Arrival):
            self._hand_over(kept)
        elif isinstance(kept, Flow):
            self._on_link_flow(kept)
        elif channels.get(self.number) is self:
            self._handle(first_value(kept), len(kept))
        else:  # The client has ended it, and may have begun another on its number.
            self.amqp.route(self.number, kept, 0, len(kept))
            if self.number in channels:
                self.backlog.pass_to(channels[self.number].backlog)

    def publish_waiting(self, waiting: Waiting) -> None:
        kept = waiting.frame
        if isinstance(kept, Arrival):
            self._hand_over(kept)
        else:
            self._on_transfer(first_value(kept), len(kept), heeds_alarms=False)

    def _handle(self, frame: Values, end: int) -> None:
        kind = frame.descriptor
        if not self.is_open:
            self.scheduler.budget -= 1
            if kind == descriptors.END:
                del self.amqp.channels[self.number]
            return
        try:
            if kind == descriptors.TRANSFER:
                self._on_transfer(frame, end, heeds_alarms=True)
            elif kind == descriptors.DISPOSITION:
                settle(self, Disposition(frame.items()))
            elif kind == descriptors.FLOW:
                self._on_flow(frame, end)
            else:
                self._on_request(frame, end)
        except Unanswered as unanswered:
            self.backlog.retry(_waiting(frame, end))
            unanswered.then(self.release)
        except AmqpError as error:
            self.fail(error)

    def _on_transfer(self, frame: Values, end: int, *, heeds_alarms: bool) -> None:
        transfer = Transfer(frame.items())
        link = self._link(transfer.handle)
        if not link.is_attached:  # It was on its way as the broker detached.
            self.inflow.count_frame()
            return
        if not isinstance(link, IncomingLink):
            raise Fault(ILLEGAL_STATE, f"a transfer came on link {link.handle}, which receives")
        if heeds_alarms and self.connection.hub.alarms.reason and link.heeds_alarms():
            self.backlog.block(_waiting(frame, end))
            return
        self.inflow.count_frame()
        try:
            arrival = link.receive(transfer, frame.data, frame.end, end)
        except AmqpError as error:
            self.detach(link, error)
            return
        if arrival is not None:
            self._hand_over(arrival)

    def _hand_over(self, arrival: Arrival) -> None:
        """As in RabbitMQ, the lack of a permission ends the session."""
        link = arrival.link
        try:
            if link.is_attached and not link.take(arrival):
                self.backlog.retry(arrival.waiting())
        except Unanswered as unanswered:
            self.backlog.retry(arrival.waiting())
            unanswered.then(self.release)
        except Forbidden as refusal:
            self.fail(refusal)
        except AmqpError as error:
            self.detach(link, error)

    def _on_flow(self, frame: Values, end: int) -> None:
        flow = Flow(frame.items())
        self.scheduler.budget -= costs.AMQP10_FLOW
        self.outflow.set_window(flow)
        if flow.handle == ABSENT:
            if flow.echo:
                self.send_flow()
        elif self.is_blocked() and flow.handle in self._late_handles:
            self.backlog.add(Waiting(flow, end - frame.first, backlog.OTHER))
        else:
            self._on_link_flow(flow)

    def _on_link_flow(self, flow: Flow) -> None:
        try:
            if self.is_open and (link := self._link(flow.handle)).is_attached:
                link.on_flow(flow)
        except AmqpError as error:
            self.fail(error)

    def _on_request(self, frame: Values, end: int) -> None:
        self.begin_request(frame.end - frame.first)
        if frame.descriptor == descriptors.ATTACH:
            self._on_attach(frame, end)
        elif frame.descriptor == descriptors.DETACH:
            self._on_detach(frame, end)
        elif frame.descriptor != descriptors.END:
            raise Fault(ILLEGAL_STATE, f"unexpected frame on channel {self.number}")
        elif not self.inflow.has_answered(self.release):
            self.backlog.retry(_waiting(frame, end))
        else:
            self.shut()
            self.send(descriptors.END)
            del self.amqp.channels[self.number]

    def _on_attach(self, frame: Values, end: int) -> None:
        attach = Attach(frame.items())
        if self._takes_its_turn(frame, end, attach.handle, sends=not attach.is_receiver):
            return
        if attach.handle > self._handle_max:
            problem = f"handle {attach.handle} exceeds handle-max {self._handle_max}"
            raise framing_error(problem)
        if attach.handle in self.links:
            raise Fault(HANDLE_IN_USE, f"handle {attach.handle} is in use")
        self.connection.memory.check_client("a link")
        try:
            with self.session.vhost.shared.events.by(self.connection.actor):
                if not attaching.attach(self, attach):
                    self._late_handles.add(attach.handle)
                    self.backlog.retry(_waiting(frame, end))
        except (Unanswered, Forbidden):
            raise
        except AmqpError as error:
            self.detach(attaching.refuse(self, attach), error)

    def _on_detach(self, frame: Values, end: int) -> None:
        detach = Detach(frame.items())
        sends = not isinstance(self.links.get(detach.handle), OutgoingLink)
        if self._takes_its_turn(frame, end, detach.handle, sends=sends):
            return
        if sends and not self.inflow.has_answered(self.release):
            self.backlog.retry(_waiting(frame, end))
            return
        link = self._link(detach.handle)
        if link.is_attached:
            link.end()
            self.send(
                descriptors.DETACH, encoding.uint(link.handle), encoding.boolean(detach.closed)
            )
        link.forget()

    def _takes_its_turn(self, frame: Values, end: int, handle: int, *, sends: bool) -> bool:
        """During an alarm, only what is for a consumer overtakes, and never its own link's."""
        if not (self.is_blocked() and (sends or handle in self._late_handles)):
            return False
        self._late_handles.add(handle)
        waiting = _waiting(frame, end)
        waiting.role = backlog.OTHER
        self.backlog.add(waiting)
        return True

    def _link(self, handle: int) -> Link:
        link = self.links.get(handle)
        if link is None:
            raise Fault(UNATTACHED_HANDLE, f"no link has the handle {handle}")
        return link

    # Output.

    def send(self, descriptor: int, *fields: bytes) -> None:
        self.amqp.send(self.number, descriptor, *fields)

    def send_flow(self, *link_fields: bytes) -> None:
        numbers = self.inflow.next_id, self.inflow.window, self.outflow.next_id, SERIAL_MASK
        self.send(descriptors.FLOW, *[encoding.uint(each) for each in numbers], *link_fields)

    def after_commit(self, position: int, action: Callable[[], None]) -> None:
        """Act once the log is committed that far, and handle nothing else meanwhile."""
        if position <= self.session.vhost.store.committed():
            action()
        else:
            self.hold()
            self.scheduler.after_commit(position, partial(self._act_and_release, action))

    def write_confirm(self, tag: int, *, accepted: bool, multiple: bool) -> None:
        assert self.confirms is not None
        self.inflow.confirm(self.confirms.answered + 1 if multiple else tag, tag, accepted=accepted)

    def write_return(self, message: Message) -> None:
        self.inflow.release_latest()

    # Its end, and that of its links.

    def detach(self, link: Link, error: AmqpError) -> None:
        """From the broker's side."""
        if link.is_attached and self.is_open:
            self.scheduler.budget -= costs.LINK_ERROR
            self._note(f"detaching link {link.handle}", error)
            link.end()
            self.send(
                descriptors.DETACH, encoding.uint(link.handle), encoding.TRUE, encode_error(error)
            )

    def fail(self, error: AmqpError) -> None:
        self.prepare_to_fail()
        if self.is_open:
            self.scheduler.budget -= costs.LINK_ERROR
            self._note("ending the session", error)
            self.shut()
            self.send(descriptors.END, encode_error(error))
            self.backlog.release_all()

    def review(self) -> None:
        super().review()
        try:
            for link in self.links.values() if self.is_open else ():
                link.review()
        except Forbidden as error:
            self.evict(error)

    def shut(self) -> None:
        if not self.is_open:
            return
        super().shut()
        self.inflow.stop()
        self.outflow.stop()
        self.scheduler.start(self._forget_links())

    def _forget_links(self) -> Iterator[None]:
        for link in self.scheduler.each(list(self.links.values()), costs.CANCEL):
            if link is None:
                yield
            else:
                link.forget()
        if self.unbound_queue is not None and not self.unbound_queue.deleted:
            self.session.vhost.delete_queue(self.unbound_queue)

    def _act_and_release(self, action: Callable[[], None]) -> None:
        if self.is_open:
            action()
            self.release()

    def _note(self, what: str, error: AmqpError) -> None:
        peer = self.connection.peer.name
        log.warning("%s: %s on channel %d: %s", peer, what, self.number, printable(str(error)))
        self.connection.hub.note_error(peer, self.number, str(error))


def _waiting(frame: Values, end: int) -> Waiting:
    role = _ROLES.get(frame.descriptor, backlog.CONSUMING)
    return Waiting(frame.data[frame.first : end], end - frame.first, role)
