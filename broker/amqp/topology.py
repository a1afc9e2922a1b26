"""The methods of the exchange and queue classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pamqp.commands import Exchange, Queue

from leveret.broker.engine.operations.session import REPLY_TO, Pending
from leveret.broker.engine.routing.binding import Binding
from leveret.protocol.amqp.methods import Method
from leveret.protocol.content.errors import ChannelError, Reply

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel


def queue_name(channel: Channel, name: str) -> str:
    if name or channel.last_queue:
        return name or channel.last_queue
    raise ChannelError(Reply.NOT_FOUND, "no previously declared queue")


def _answer(
    channel: Channel, method: Any, position: int, spec: type[Method], **fields: Any
) -> None:
    if not getattr(method, "nowait", False):
        channel.send_after(position, spec, **fields)


def _answer_bind(channel: Channel, method: Any, done: Pending[Binding], spec: type[Method]) -> bool:
    if not done.value.is_bound():
        return False
    _answer(channel, method, done.position, spec)
    return True


def _has_caught_up(channel: Channel) -> bool:
    return channel.has_waited or channel.session.vhost.catch_up(channel.release)


def exchange_declare(channel: Channel, method: Exchange.Declare) -> None:
    position = 0
    if method.passive:
        channel.session.look_up_exchange(method.exchange)
    else:
        position = channel.session.declare_exchange(
            method.exchange,
            method.exchange_type,
            dict(method.arguments),
            durable=method.durable,
            auto_delete=method.auto_delete,
            internal=method.internal,
        ).position
    _answer(channel, method, position, Exchange.DeclareOk)


def exchange_delete(channel: Channel, method: Exchange.Delete) -> bool:
    if not _has_caught_up(channel):
        return False
    done = channel.session.delete_exchange(method.exchange, if_unused=method.if_unused)
    _answer(channel, method, done.position, Exchange.DeleteOk)
    return True


def exchange_bind(channel: Channel, method: Exchange.Bind) -> bool:
    source, key, retry = method.source, method.routing_key, channel.release
    done = channel.session.bind(
        source, "exchange", method.destination, key, dict(method.arguments), retry
    )
    return _answer_bind(channel, method, done, Exchange.BindOk)


def exchange_unbind(channel: Channel, method: Exchange.Unbind) -> bool:
    if not _has_caught_up(channel):
        return False
    key, arguments = method.routing_key, method.arguments
    done = channel.session.unbind(
        method.source, "exchange", method.destination, key, dict(arguments)
    )
    _answer(channel, method, done.position, Exchange.UnbindOk)
    return True


def queue_declare(channel: Channel, method: Queue.Declare) -> None:
    session, name = channel.session, method.queue
    if name == REPLY_TO or name in session.vhost.reply_queues:
        # Clients probe for direct reply-to, and for a requester that is still there, this way.
        _answer(channel, method, 0, Queue.DeclareOk, queue=name, consumer_count=1)
        return
    if method.passive:
        done = Pending(session.look_up_queue(name or channel.last_queue), 0)
    else:
        done = session.declare_queue(
            name,
            dict(method.arguments),
            durable=method.durable,
            exclusive=method.exclusive,
            auto_delete=method.auto_delete,
        )
    queue = done.value
    channel.last_queue = queue.name
    counts = {"message_count": queue.reported_count(), "consumer_count": len(queue.consumers.all)}
    _answer(channel, method, done.position, Queue.DeclareOk, queue=queue.name, **counts)


def queue_bind(channel: Channel, method: Queue.Bind) -> bool:
    name = queue_name(channel, method.queue)
    key = method.routing_key if method.routing_key or method.queue else name
    done = channel.session.bind(
        method.exchange, "queue", name, key, dict(method.arguments), channel.release
    )
    return _answer_bind(channel, method, done, Queue.BindOk)


def queue_unbind(channel: Channel, method: Queue.Unbind) -> bool:
    if not _has_caught_up(channel):
        return False
    name = queue_name(channel, method.queue)
    key = method.routing_key if method.routing_key or method.queue else name
    done = channel.session.unbind(method.exchange, "queue", name, key, dict(method.arguments))
    _answer(channel, method, done.position, Queue.UnbindOk)
    return True


def queue_purge(channel: Channel, method: Queue.Purge) -> bool:
    session, name = channel.session, queue_name(channel, method.queue)
    if not channel.has_waited and not session.queue_to_read(name).catch_up(channel.release):
        return False
    done = session.purge_queue(name)
    _answer(channel, method, done.position, Queue.PurgeOk, message_count=done.value)
    return True


def queue_delete(channel: Channel, method: Queue.Delete) -> None:
    if not method.nowait:
        channel.hold_cancels()
    done = channel.session.delete_queue(
        queue_name(channel, method.queue), if_unused=method.if_unused, if_empty=method.if_empty
    )
    _answer(channel, method, done.position, Queue.DeleteOk, message_count=done.value)
