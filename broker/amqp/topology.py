"""The methods of the exchange and queue classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pamqp.commands import Exchange, Queue

from leveret.broker.engine.operations.session import REPLY_TO
from leveret.protocol.amqp.methods import Method
from leveret.protocol.content.errors import ChannelError, Reply

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel


def queue_name(channel: Channel, name: str) -> str:
    if name or channel.last_queue:
        return name or channel.last_queue
    raise ChannelError(Reply.NOT_FOUND, "no previously declared queue")


def _answer(channel: Channel, nowait: bool, spec: type[Method], **fields: Any) -> None:
    position = channel.session.take_promise()
    if not nowait:
        channel.send_after(position, spec, **fields)


def exchange_declare(channel: Channel, method: Exchange.Declare) -> None:
    if method.passive:
        channel.session.find_exchange(method.exchange)
    else:
        channel.session.declare_exchange(
            method.exchange,
            method.exchange_type,
            dict(method.arguments),
            durable=method.durable,
            auto_delete=method.auto_delete,
            internal=method.internal,
        )
    _answer(channel, method.nowait, Exchange.DeclareOk)


def exchange_delete(channel: Channel, method: Exchange.Delete) -> None:
    channel.session.delete_exchange(method.exchange, if_unused=method.if_unused)
    _answer(channel, method.nowait, Exchange.DeleteOk)


def exchange_bind(channel: Channel, method: Exchange.Bind) -> None:
    key, arguments = method.routing_key, method.arguments
    channel.session.bind(method.source, "exchange", method.destination, key, dict(arguments))
    _answer(channel, method.nowait, Exchange.BindOk)


def exchange_unbind(channel: Channel, method: Exchange.Unbind) -> None:
    key, arguments = method.routing_key, method.arguments
    channel.session.unbind(method.source, "exchange", method.destination, key, dict(arguments))
    _answer(channel, method.nowait, Exchange.UnbindOk)


def queue_declare(channel: Channel, method: Queue.Declare) -> None:
    session, name = channel.session, method.queue
    if name == REPLY_TO or name in session.vhost.reply_queues:
        # Clients probe for direct reply-to, and for a requester that is still there, this way.
        _answer(channel, method.nowait, Queue.DeclareOk, queue=name, consumer_count=1)
        return
    if method.passive:
        name = name or channel.last_queue
        session.access.check_any("queue", name)
        queue = session.find_queue(name)
        queue.note_use()
    else:
        queue = session.declare_queue(
            name,
            dict(method.arguments),
            durable=method.durable,
            exclusive=method.exclusive,
            auto_delete=method.auto_delete,
        )
    channel.last_queue = queue.name
    _answer(
        channel,
        method.nowait,
        Queue.DeclareOk,
        queue=queue.name,
        message_count=queue.reported_count(),
        consumer_count=len(queue.consumers.all),
    )


def queue_bind(channel: Channel, method: Queue.Bind) -> None:
    name = queue_name(channel, method.queue)
    key = method.routing_key if method.routing_key or method.queue else name
    channel.session.bind(method.exchange, "queue", name, key, dict(method.arguments))
    _answer(channel, method.nowait, Queue.BindOk)


def queue_unbind(channel: Channel, method: Queue.Unbind) -> None:
    name = queue_name(channel, method.queue)
    key = method.routing_key if method.routing_key or method.queue else name
    channel.session.unbind(method.exchange, "queue", name, key, dict(method.arguments))
    _answer(channel, False, Queue.UnbindOk)


def queue_purge(channel: Channel, method: Queue.Purge) -> bool:
    session, name = channel.session, queue_name(channel, method.queue)
    if not channel.has_waited and not session.queue_to_read(name).catch_up(channel.release):
        return False
    _answer(channel, method.nowait, Queue.PurgeOk, message_count=session.purge_queue(name))
    return True


def queue_delete(channel: Channel, method: Queue.Delete) -> None:
    count = channel.session.delete_queue(
        queue_name(channel, method.queue), if_unused=method.if_unused, if_empty=method.if_empty
    )
    _answer(channel, method.nowait, Queue.DeleteOk, message_count=count)
