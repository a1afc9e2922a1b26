"""RabbitMQ's management link: a pair of links of one name, which carry HTTP's requests and replies.

A request's `subject` is its method, its `to` is its path, and its body is one value.
"""

from __future__ import annotations

import logging
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.amqp10.assembly import check_size
from leveret.broker.amqp10.operations import Request, Response, carry_out
from leveret.broker.amqp10.publishing import Arrival, IncomingLink
from leveret.broker.amqp10.subscriptions import OutgoingLink
from leveret.protocol.amqp10 import descriptors, encoding, values
from leveret.protocol.amqp10.addresses import MANAGEMENT
from leveret.protocol.amqp10.errors import RESOURCE_LIMIT_EXCEEDED, Fault
from leveret.protocol.amqp10.fields import read_table
from leveret.protocol.amqp10.performatives import Attach
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.strings import printable, to_text
from leveret.storage.formats.message import Message

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel

log: Final = logging.getLogger("leveret.channel")

_MOST_REQUEST_BYTES: Final = 128 * 1024
_MOST_UNSENT_BYTES: Final = 256 * 1024
_REPLY_BYTES: Final = 100
_HTTP_VERSION: Final = encoding.described(
    descriptors.APPLICATION_PROPERTIES,
    encoding.map_of([encoding.string("http:response"), encoding.string("1.1")]),
)


@final
class Requests(IncomingLink):
    def __init__(self, channel: Channel, attach: Attach) -> None:
        super().__init__(channel, attach, MANAGEMENT)
        self._replies: Replies | None = None

    def heeds_alarms(self) -> bool:
        """A purge or a deletion may be what ends one."""
        return False

    def read(self, data: bytes, start: int, end: int) -> Message:
        """All of it becomes the body."""
        check_size(end - start, _MOST_REQUEST_BYTES)
        return Message(b"", b"", data[start:end], 0)

    def take(self, arrival: Arrival) -> bool:
        channel, raw, replies = self.channel, arrival.message.body, self._find_replies()
        channel.begin_request(len(raw))
        fields, body = (
            _section(raw, descriptors.PROPERTIES).items(),
            _section(raw, descriptors.VALUE),
        )
        fields.advance()
        answer = partial(self._answer, arrival, replies, fields.raw())
        fields.skip(1)
        target, method = to_text(fields.next_text() or b""), to_text(fields.next_text() or b"")
        if (method, target) == ("PUT", "/auth/tokens"):
            channel.hold()
            channel.amqp.renew(to_text(body.content()), partial(self._end_renewal, answer))
            return True
        table = read_table(body) if body.type == values.MAP else {}
        request = Request(channel, method, target, table, has_waited=arrival.has_waited)
        with channel.session.vhost.shared.events.by(channel.connection.actor):
            response = carry_out(request)
        arrival.has_waited = response is None
        if response is not None:
            if response.status >= 400:
                log.warning(
                    "%s: %s", channel.name(), printable(f"{method} {target}: {response.status}")
                )
            channel.after_commit(response.position, partial(answer, response))
        return response is not None

    def _end_renewal(self, answer: partial[None]) -> None:
        if self.channel.is_open:
            answer(Response(204))
            self.channel.release()

    def _answer(
        self, arrival: Arrival, replies: Replies, request_id: bytes, response: Response
    ) -> None:
        self.channel.inflow.accept(arrival.delivery_id)
        fields = [*[encoding.NULL] * 3, encoding.string(str(response.status)), encoding.NULL]
        properties = encoding.composite(descriptors.PROPERTIES, *fields, request_id)
        replies.add(
            properties + _HTTP_VERSION + encoding.described(descriptors.VALUE, response.body)
        )

    def _find_replies(self) -> Replies:
        if self._replies is None or not self._replies.is_attached:
            self._replies = None
            for link in self.channel.links.values():
                if isinstance(link, Replies) and link.is_attached and link.name == self.name:
                    self._replies = link
        if self._replies is None:
            raise precondition_failed(f"no link '{self.name}' receives from {MANAGEMENT}")
        if self._replies.unsent_bytes > _MOST_UNSENT_BYTES:
            raise Fault(RESOURCE_LIMIT_EXCEEDED, "too many replies wait for the client's credit")
        return self._replies


@final
class Replies(OutgoingLink):
    def __init__(self, channel: Channel, attach: Attach) -> None:
        super().__init__(channel, attach, MANAGEMENT)
        self.settles = True
        self.unsent_bytes = 0
        self._unsent: deque[bytes] = deque()

    def add(self, reply: bytes) -> None:
        if self.is_attached:
            self._unsent.append(reply)
            self._count(_REPLY_BYTES + len(reply))
            self.resume()

    def resume(self) -> None:
        channel = self.channel
        while self._unsent and self.credit > 0 and channel.outflow.has_room(self):
            reply = self._unsent.popleft()
            self._count(-_REPLY_BYTES - len(reply))
            self.use_credit(1)
            channel.outflow.send(self, channel.deliveries.issue_tag(None, 0), reply, b"", b"")
        is_done = not (self._unsent and self.credit > 0) and not channel.outflow.is_sending(self)
        if self.owes_flow and is_done:
            self.answer_flow(len(self._unsent))

    def end(self) -> None:
        self._unsent.clear()
        self._count(-self.unsent_bytes)
        super().end()

    def _count(self, size_bytes: int) -> None:
        self.unsent_bytes += size_bytes
        self.channel.connection.memory.output_bytes += size_bytes


def _section(request: bytes, descriptor: int) -> values.Values:
    """Or else a null. RabbitMQ's client for Python sends them out of order."""
    section = values.Values(request, 0, len(request))
    while section.advance() and section.descriptor != descriptor:
        pass
    return section
