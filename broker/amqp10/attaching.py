"""Attaching a link: finding or making what its address names, and the answer.

A backend may have to be asked about a right, so all of those are checked before any queue is made.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final

from leveret.broker.amqp10.links import Link
from leveret.broker.amqp10.management import Replies, Requests
from leveret.broker.amqp10.publishing import IncomingLink, Publisher
from leveret.broker.amqp10.subscriptions import OutgoingLink, Subscription
from leveret.broker.auth.principal import READ
from leveret.broker.engine.arguments.rules import check_consumer_arguments
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.amqp10 import addresses, descriptors, encoding, termini
from leveret.protocol.amqp10.addresses import MANAGEMENT, Address
from leveret.protocol.amqp10.encoding import NULL
from leveret.protocol.amqp10.errors import (
    FRAME_SIZE_TOO_SMALL,
    UNAUTHORIZED_ACCESS,
    Fault,
    invalid,
    unsupported,
)
from leveret.protocol.amqp10.filters import Filters
from leveret.protocol.amqp10.performatives import SETTLED, UNSETTLED, Attach
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.strings import make_address

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel

_DYNAMIC: Final = "amq.dyn-"
_STREAM_CAPABILITIES: Final = encoding.symbols(["AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"])
_PAIRED: Final = encoding.map_of([encoding.symbol("paired"), encoding.TRUE])


def attach(channel: Channel, given: Attach) -> bool:
    """False if it must wait, and be tried again once the channel is released. Raises AmqpError."""
    if given.target.kind == descriptors.COORDINATOR:
        raise unsupported("transactions")
    if given.resumes:
        raise unsupported("resuming a link")
    if given.settles_second and given.settle_mode != SETTLED:
        raise unsupported("rcv-settle-mode second")
    if not all(outcome in descriptors.OUTCOMES for outcome in given.source.outcomes):
        raise unsupported("outcomes beyond accepted, rejected, released and modified")
    own = given.source if given.is_receiver else given.target
    if own.kind != (descriptors.SOURCE if given.is_receiver else descriptors.TARGET):
        raise invalid(f"the link has no {'source' if given.is_receiver else 'target'}")
    if own.address == MANAGEMENT:
        _attach_management(channel, given)
    elif given.is_receiver:
        return _attach_subscription(channel, given)
    else:
        _attach_publisher(channel, given)
    return True


def refuse(channel: Channel, given: Attach) -> Link:
    """An attach with no terminus of the broker's tells the client that a detach will follow."""
    source, target = (NULL, given.target.raw) if given.is_receiver else (given.source.raw, NULL)
    link = Link(channel, given, None)
    link.own_queue, channel.unbound_queue = channel.unbound_queue, None
    _answer(link, given, source, target)
    return link


def _attach_management(channel: Channel, given: Attach) -> None:
    if given.properties.get("paired") is not True:
        raise invalid("a link to /management needs the property 'paired'")
    link = Replies(channel, given) if given.is_receiver else Requests(channel, given)
    _answer(link, given, given.source.raw, given.target.raw, properties=_PAIRED)


def _attach_publisher(channel: Channel, given: Attach) -> None:
    session, terminus, text = channel.session, given.target.raw, given.target.address
    own_queue, target, position = None, None, 0
    if given.target.is_dynamic:
        session.access.check_publish("")
        own_queue = _temporary_queue(session, session.next_name(_DYNAMIC))
        text, target = addresses.queue_address(own_queue.name), Address("", own_queue.name)
        terminus = termini.dynamic_target(text)
    elif text is not None:
        target = addresses.read_target(text)
        position = _check_target(session, target)
    link = Publisher(channel, given, text, target)
    link.own_queue = own_queue
    channel.after_commit(position, partial(_answer, link, given, given.source.raw, terminus))


def _check_target(session: Session, target: Address) -> int:
    """Returns the log position that the answer must wait for."""
    make_address(target.exchange, target.key or "")  # Refuses a name that is too long.
    session.access.check_publish(target.exchange)
    exchange, queue = session.vhost.exchange(target.exchange), target.queue()
    if exchange.internal:
        raise Fault(UNAUTHORIZED_ACCESS, f"cannot publish to internal {exchange.describe()}")
    if queue is None or session.vhost.has_queue(queue):
        return 0
    if not target.declares:
        session.vhost.queue(queue)  # Says that it is missing.
    return _declare(session, queue)


def _attach_subscription(channel: Channel, given: Attach) -> bool:
    session, source, filters = channel.session, given.source, Filters(given.source.filters)
    text, capability, is_own = source.address or "", "", True
    if source.is_dynamic and termini.VOLATILE in source.capabilities:
        if given.settle_mode != SETTLED:
            raise invalid("a link for direct reply-to needs snd-settle-mode settled")
        queue, capability = session.add_reply_queue(), termini.VOLATILE
    elif source.is_dynamic:
        session.access.check(READ, "queue", session.next_name(_DYNAMIC))
        queue, capability = (
            _temporary_queue(session, session.next_name(_DYNAMIC)),
            termini.TEMPORARY,
        )
    elif (address := addresses.read_source(text)).exchange:
        bound = _bound_queue(channel, address)
        if bound is None:
            return False
        queue = bound
    else:
        queue, is_own = _named_queue(session, address), False
    if capability:
        text = addresses.queue_address(queue.name)
    link = Subscription(channel, given, text, queue, filters)
    link.own_queue = queue if is_own else None
    try:
        _check_source(given, queue, filters)
        link.subscribe()
    except AmqpError:
        link.forget()
        raise
    is_log = queue.type.is_log
    terminus = termini.source(
        text, filters.in_effect() if is_log else NULL, capability, copies=is_log
    )
    _answer(link, given, terminus, given.target.raw, _STREAM_CAPABILITIES if is_log else NULL)
    return True


def _check_source(given: Attach, queue: Queue, filters: Filters) -> None:
    """Unless refused, a client would take messages that it only meant to see, or never wanted."""
    if queue.type.is_log:
        check_consumer_arguments(filters.arguments, queue.type.name, queue.describe())
    elif filters.selects():
        raise unsupported(f"filters on {queue.describe()}, which is no stream")
    elif given.source.copies:
        raise unsupported(f"browsing {queue.describe()}, which is no stream")


def _named_queue(session: Session, address: Address) -> Queue:
    name = address.key or ""
    session.access.check(READ, "queue", name)
    if address.declares and name not in session.vhost.queues:
        _declare(session, name)
    return session.queue_to_read(name)


def _bound_queue(channel: Channel, address: Address) -> Queue | None:
    """None if the binding must wait. The queue is then kept for the next try."""
    session, key, queue = channel.session, address.key or "", channel.unbound_queue
    make_address(address.exchange, key)  # Refuses a name that is too long.
    name = session.next_name() if queue is None else queue.name
    session.access.check(READ, "queue", name)
    session.check_binding(address.exchange, "queue", name, key)
    session.vhost.exchange(address.exchange)
    queue = channel.unbound_queue = queue or _temporary_queue(session, name)
    binding = session.bind(address.exchange, "queue", name, key, {}, channel.release).value
    if not binding.is_bound():
        return None
    channel.unbound_queue = None
    return queue


def _temporary_queue(session: Session, name: str) -> Queue:
    return session.declare_queue(name, {}, durable=False, exclusive=True, auto_delete=False).value


def _declare(session: Session, name: str) -> int:
    """It is durable whatever the link says, or an accepted message would not be."""
    addresses.check_name(name)
    return session.declare_queue(
        name, {}, durable=True, exclusive=False, auto_delete=False
    ).position


def _answer(
    link: Link,
    given: Attach,
    source: bytes,
    target: bytes,
    capabilities: bytes = NULL,
    properties: bytes = NULL,
) -> None:
    mode, most_bytes = given.settle_mode, link.channel.connection.hub.limits.max_message_bytes
    if isinstance(link, OutgoingLink):
        mode, most_bytes = SETTLED if link.settles else UNSETTLED, link.most_bytes
    answer = encoding.composite(
        descriptors.ATTACH,
        encoding.string(given.name),
        encoding.uint(link.handle),
        encoding.boolean(not given.is_receiver),
        encoding.ubyte(mode),
        encoding.ubyte(0),  # The receiver settles first.
        *(source, target, NULL, NULL),
        encoding.uint(0) if given.is_receiver else NULL,
        encoding.ulong(most_bytes) if most_bytes else NULL,
        *(capabilities, NULL, properties),
    )
    channel, writer = link.channel, link.channel.amqp.writer
    if not writer.fits(answer):
        channel.fail(Fault(FRAME_SIZE_TOO_SMALL, "the answer to an attach exceeds max-frame-size"))
        return
    writer.frame(channel.number, answer)
    channel.amqp.touch()
    if isinstance(link, IncomingLink):
        link.send_flow()
