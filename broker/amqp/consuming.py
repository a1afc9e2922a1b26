"""The methods of the basic class that start, stop and pace consumers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pamqp.commands import Basic

from leveret.broker.amqp.subscriptions import Getter, LinkSubscription, Subscription
from leveret.broker.amqp.topology import queue_name
from leveret.broker.engine.arguments.rules import check_consumer_arguments
from leveret.broker.engine.operations.session import REPLY_TO, random_name
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.content.errors import (
    ChannelError,
    ConnectionFault,
    Reply,
)
from leveret.protocol.content.properties import ANNEX_CAPABILITY

if TYPE_CHECKING:
    from leveret.broker.amqp.channel import Channel


def qos(channel: Channel, method: Basic.Qos) -> None:
    deliveries = channel.deliveries
    if method.global_:
        deliveries.global_prefetch.set_limits(method.prefetch_count, method.prefetch_size)
    else:
        deliveries.global_prefetch.set_limits(0, 0)  # As in RabbitMQ.
        deliveries.prefetch_count = method.prefetch_count
        deliveries.prefetch_bytes = method.prefetch_size
        # Celery, on py-amqp, asks for `global` only of a broker named RabbitMQ. Of any other it
        # expects that a change reaches running consumers, or its countdown tasks fill its prefetch.
        if channel.amqp.handshake.client_properties.get("product") == "py-amqp":
            for consumer in deliveries.consumers.values():
                consumer.prefetch_count = method.prefetch_count
                consumer.prefetch_bytes = method.prefetch_size
                consumer.resume()
    channel.send(Basic.QosOk)


def consume(channel: Channel, method: Basic.Consume) -> None:
    deliveries = channel.deliveries
    tag = method.consumer_tag or random_name("amq.ctag-")
    if tag in deliveries.consumers:
        raise ConnectionFault(Reply.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
    is_for_replies = method.queue == REPLY_TO
    if is_for_replies:
        queue = deliveries.add_reply_queue(no_ack=method.no_ack)
    else:
        queue = _consumed_queue(channel, method)
    kind = LinkSubscription if channel.amqp.handshake.client_can(ANNEX_CAPABILITY) else Subscription
    consumer = kind(channel, queue, tag, dict(method.arguments))
    consumer.no_ack = method.no_ack
    consumer.exclusive = method.exclusive
    deliveries.subscribe(consumer)
    if is_for_replies:
        deliveries.reply_consumer = consumer
    if not method.nowait:
        channel.send(Basic.ConsumeOk, consumer_tag=tag)


def _consumed_queue(channel: Channel, method: Basic.Consume) -> Queue:
    queue = channel.session.queue_to_read(queue_name(channel, method.queue))
    check_consumer_arguments(dict(method.arguments), queue.type.name, queue.describe())
    if not queue.type.allows_global_prefetch and channel.deliveries.global_prefetch.count:
        raise ConnectionFault(
            Reply.NOT_IMPLEMENTED, f"{queue.describe()} does not support global qos"
        )
    return queue


def cancel(channel: Channel, method: Basic.Cancel) -> None:
    consumer = channel.deliveries.consumers.get(method.consumer_tag or "")
    if consumer is not None:
        channel.deliveries.cancel(consumer)
    if not method.nowait:
        channel.send(Basic.CancelOk, consumer_tag=method.consumer_tag)


def get(channel: Channel, method: Basic.Get) -> bool:
    queue = channel.session.queue_to_read(queue_name(channel, method.queue))
    if not queue.options.allows_get():
        problem = "a quorum queue with a single active consumer does not support basic.get"
        raise ChannelError(Reply.RESOURCE_LOCKED, f"{queue.describe()} is locked: {problem}")
    getter = Getter(channel, queue)
    getter.no_ack = method.no_ack
    if not queue.get(getter, channel.release):
        return False
    if not getter.served:
        channel.send(Basic.GetEmpty)
    return True


def recover(channel: Channel, method: Basic.Recover | Basic.RecoverAsync) -> None:
    if not method.requeue:
        raise ConnectionFault(Reply.NOT_IMPLEMENTED, "requeue=false")
    if not channel.deliveries.requeue_all():
        channel.backlog.hold()
    if isinstance(method, Basic.Recover):
        channel.send(Basic.RecoverOk)
