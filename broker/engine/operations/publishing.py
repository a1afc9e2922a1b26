"""Publishing, in two steps, as a transaction puts time between them: `admit`, then `enqueue`."""

from typing import Final

from leveret.broker.auth.access import Access
from leveret.broker.auth.users import WRITE
from leveret.broker.engine.messages.cc_headers import take_copy_keys
from leveret.broker.engine.messages.x_death import MAXLEN
from leveret.broker.engine.queues.dead_letters import forward
from leveret.broker.engine.queues.deduplication import Key
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.routers.base import LazyProperties
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import ChannelError, Reply
from leveret.protocol.content.properties import Summary
from leveret.protocol.content.strings import split_address, to_text
from leveret.storage.formats.message import Message

LOGGED: Final = 1
"""The message is safe only once the log is committed."""
REFUSED: Final = 2
"""At least one queue was full."""
REPEATED: Final = 4
"""At least one queue dropped it as a repeat."""


def admit(vhost: VirtualHost, access: Access, message: Message, summary: Summary) -> list[Queue]:
    """Check that a user may publish a new message, fill it in, and find its queues."""
    try:
        route = vhost.routes.find(message.address)
    except ChannelError:  # Only a user who may write to an exchange learns that it is missing.
        access.check_publish(split_address(message.address)[0])
        raise
    exchange = route.exchange
    access.check_publish(exchange.name)
    if exchange.internal:
        raise ChannelError(
            Reply.ACCESS_REFUSED, f"cannot publish to internal {exchange.describe()}"
        )
    if exchange.is_topic:
        access.check_topic(WRITE, exchange.name, route.key)
    if summary.user_id is not None:
        access.check_user_id(to_text(summary.user_id))

    message.address = route.address  # Equal, but shared.
    message.persistent = summary.persistent
    message.priority = summary.priority
    message.ttl_ms = summary.ttl_ms
    if summary.has_copies:
        keys = take_copy_keys(message)
        for key in keys if exchange.is_topic else []:
            access.check_topic(WRITE, exchange.name, key)
        queues = vhost.routes.walk(exchange, [route.key, *keys], LazyProperties(message.properties))
    else:
        queues = vhost.routes.follow(route, message.properties)
    if queues is not route.queues:  # The route depends on the message, as one that delays does.
        for queue in queues:
            queue.check(message)
    exchange.traffic.count_publish(len(queues))
    vhost.traffic.count_publish(len(queues))
    vhost.node.body_sizes.add(len(message.body))
    return queues


def enqueue(message: Message, queues: list[Queue], *, deduplicate: bool = True) -> int:
    """Put an admitted message in its queues, and return the flags above as they apply."""
    outcome = 0
    for queue in queues:
        if deduplicate and queue.options.deduplicates:
            outcome |= _offer_once(queue, message)
        else:
            outcome |= _offer(queue, message)
    return outcome


def _offer(queue: Queue, message: Message) -> int:
    if not (queue.refuses(message) and _still_refuses(queue, message)):
        return LOGGED if queue.enqueue(message) else 0
    if queue.options.dead_letters_rejected:
        forward(queue, queue.options, message, MAXLEN)
    return REFUSED


def _offer_once(queue: Queue, message: Message) -> int:
    """A repeat counts as logged, so that its confirm waits for the first, which may not be yet."""
    key = queue.open_deduplicator().key_of(message)
    if key is None:
        return _offer(queue, message)
    if key.keys.has(key.digest, message) and _is_still_repeat(queue, key, message):
        queue.open_deduplicator().repeats += 1
        return REPEATED | LOGGED if queue.stored else REPEATED
    outcome = _offer(queue, message)
    if outcome != REFUSED:
        key.keys.add(key.digest, message)
    return outcome


def _still_refuses(queue: Queue, message: Message) -> bool:
    """Messages that have expired do not fill a queue, though they are yet to be dropped."""
    _run_now(queue)
    return queue.refuses(message)


def _is_still_repeat(queue: Queue, key: Key, message: Message) -> bool:
    """The first may be about to be pushed out, or to go to a consumer that does not acknowledge."""
    if queue.awake:
        _run_now(queue)
    return key.keys.has(key.digest, message)


def _run_now(queue: Queue) -> None:
    queue.scheduler.budget = max(1, queue.scheduler.budget)
    queue.run()
