"""The consuming half of a channel: consumers, their shared limits, and what is unacknowledged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.memory import CONSUMER_BYTES, DELIVERY_BYTES, table_bytes
from leveret.broker.engine.core.timers import Timer
from leveret.broker.engine.queues.delivery import (
    RECALL,
    REQUEUE,
    Delivery,
    resolve_all,
    resolve_each,
)
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.client_events import consumer_event
from leveret.broker.hub.consumer import ClientConsumer
from leveret.broker.hub.global_prefetch import GlobalPrefetch
from leveret.protocol.content.errors import ChannelError, precondition_failed
from leveret.storage.sizes import NEVER

if TYPE_CHECKING:
    from leveret.broker.hub.channel import ClientChannel


@final
class Deliveries:
    def __init__(self, channel: ClientChannel) -> None:
        self.consumers: dict[str, ClientConsumer] = {}
        self.reply_consumer: ClientConsumer | None = None
        self.unacked: dict[int, Delivery] = {}
        self.flowing = True
        # What each consumer that starts from now on may have unacknowledged.
        self.prefetch_count = 0
        self.prefetch_bytes = 0
        self.global_prefetch = GlobalPrefetch(channel.scheduler)
        self._paused: dict[ClientConsumer, None] = {}
        self.last_tag = 0
        self._oldest_tag = 1  # No tag below this is unacknowledged.
        self._channel = channel
        self._hub = channel.connection.hub
        self._outbox = channel.connection.outbox
        self._scheduler = channel.session.vhost.scheduler
        self._memory = channel.connection.memory
        self._ack_timer = Timer(self._hub.timers, self._check_ack_deadlines)

    def subscribe(self, consumer: ClientConsumer) -> None:
        self._memory.check_client("a consumer")
        consumer.prefetch_count = self.prefetch_count
        consumer.prefetch_bytes = self.prefetch_bytes
        consumer.queue.subscribe(consumer)
        self.consumers[consumer.tag] = consumer
        self._memory.client_bytes += CONSUMER_BYTES + table_bytes(consumer.arguments)
        consumer_event("consumer.created", consumer)

    def add_reply_queue(self, *, no_ack: bool) -> Queue:
        """For direct reply-to. Whoever subscribes to it is to be the `reply_consumer`."""
        if self.reply_consumer is not None:
            raise precondition_failed("reply consumer already set")
        if not no_ack:
            raise precondition_failed("reply consumer cannot acknowledge")
        return self._channel.session.add_reply_queue()

    def reply_queue_name(self) -> str:
        if self.reply_consumer is None:
            raise precondition_failed("fast reply consumer does not exist")
        return self.reply_consumer.queue.name

    def cancel(self, consumer: ClientConsumer) -> None:
        self.forget(consumer)
        consumer.queue.unsubscribe(consumer)

    def forget(self, consumer: ClientConsumer) -> None:
        del self.consumers[consumer.tag]
        self._memory.client_bytes -= CONSUMER_BYTES + table_bytes(consumer.arguments)
        self._paused.pop(consumer, None)
        self.global_prefetch.forget(consumer)
        consumer_event("consumer.deleted", consumer)
        if consumer is self.reply_consumer:
            self.reply_consumer = None

    def has_room(self, consumer: ClientConsumer, body_bytes: int) -> bool:
        """If not, the consumer is resumed when there may be."""
        if not self._outbox.has_room():
            self._outbox.waiting[self] = None
        elif not (consumer.no_ack or self._memory.may_deliver(len(self.unacked))):
            self._hub.short_of_memory[self] = None
        elif self.flowing:
            # As in RabbitMQ, a full window holds up no-ack consumers too, but not direct replies.
            is_free = not self.global_prefetch.is_set or consumer is self.reply_consumer
            return is_free or self.global_prefetch.admits(consumer, body_bytes)
        self._paused[consumer] = None
        return False

    def resume_consumers(self) -> None:
        paused, self._paused = self._paused, {}
        for consumer in paused:
            consumer.resume()

    def issue_tag(self, delivery: Delivery | None, timeout_ms: int) -> int:
        self.last_tag += 1
        if delivery is not None:
            delivery.deadline_ms = self._hub.now_ms + timeout_ms if timeout_ms else NEVER
            self.keep(self.last_tag, delivery)
        return self.last_tag

    def keep(self, tag: int, delivery: Delivery) -> None:
        if not self.unacked or tag < self._oldest_tag:
            self._oldest_tag = tag
        self.unacked[tag] = delivery
        self._memory.delivery_bytes += DELIVERY_BYTES
        self._ack_timer.fire_by(delivery.deadline_ms)

    def take(self, tag: int) -> Delivery | None:
        delivery = self.unacked.pop(tag, None)
        if delivery is not None:
            self._memory.delivery_bytes -= DELIVERY_BYTES
        return delivery

    def resolve(self, tag: int, outcome: int) -> None:
        delivery = self.take(tag)
        if delivery is None:
            raise _unknown(tag)
        self._channel.resolve(tag, delivery, outcome)

    def resolve_through(self, last_tag: int, outcome: int) -> bool:
        """Resolve all up to a tag, or all if it is zero.

        Returns False if there are too many for one turn, and releases the channel when done.
        """
        if last_tag and last_tag not in self.unacked:
            raise _unknown(last_tag)
        tags = self._tags_through(last_tag or self.last_tag)
        return self.resolve_tags(tags, outcome, self._channel.release)

    def resolve_tags(self, tags: Iterable[int], outcome: int, done: Callable[[], None]) -> bool:
        """Those that are unacknowledged. If they are too many, returns False and calls `done`."""
        if self._channel.transaction is None:
            return resolve_all(self._channel.session.vhost, self._take_each(tags), outcome, done)
        for tag in tags:
            self._scheduler.budget -= 1
            if tag in self.unacked:
                self.resolve(tag, outcome)
        return True

    def tags_between(self, first_tag: int, last_tag: int) -> Iterable[int]:
        """Tags that include every unacknowledged one of these, and not many more."""
        span, most = max(0, last_tag - first_tag), 4 * len(self.unacked)
        self._scheduler.budget -= min(span, most) // costs.ROUTING_STEPS_PER_UNIT
        if span <= most:
            return range(first_tag, last_tag + 1)
        # A rollback disorders them.
        return sorted([tag for tag in self.unacked if first_tag <= tag <= last_tag])

    def requeue_all(self) -> bool:
        """Returns as `resolve_through` does. It is no part of any transaction."""
        channel, all_held = self._channel, self._take_each(self._tags_through(self.last_tag))
        return resolve_all(channel.session.vhost, all_held, REQUEUE, channel.release)

    def queues(self) -> set[Queue]:
        """Those that it consumes from or holds messages of, apart from its own reply queues."""
        replies = self._channel.session.vhost.reply_queues
        found = {each.queue for each in self.consumers.values() if each.queue.name not in replies}
        found.update([delivery.queue for delivery in self.unacked.values()])
        return found

    def stop(self, *, evicted: bool) -> None:
        self._ack_timer.cancel()
        self._outbox.waiting.pop(self, None)
        self._hub.short_of_memory.pop(self, None)
        self.flowing = False
        if self.consumers or self.unacked:
            self._scheduler.start(self._give_back(RECALL if evicted else REQUEUE))

    def _give_back(self, outcome: int) -> Iterator[None]:
        for consumer in self._scheduler.each(list(self.consumers.values()), costs.CANCEL):
            if consumer is None:
                yield
            elif consumer.tag in self.consumers:
                self.cancel(consumer)
        yield from resolve_each(self._scheduler, self._take_each(sorted(self.unacked)), outcome)

    def _tags_through(self, last_tag: int) -> Iterable[int]:
        oldest, self._oldest_tag = self._oldest_tag, last_tag + 1
        return self.tags_between(oldest, last_tag)

    def _take_each(self, tags: Iterable[int]) -> Iterator[Delivery]:
        for tag in tags:
            delivery = self.take(tag)
            if delivery is not None:
                yield delivery

    def _check_ack_deadlines(self) -> None:
        """RabbitMQ's guard against a consumer that is stuck with its messages."""
        if not self.unacked:
            return
        deadline_ms = min(delivery.deadline_ms for delivery in self.unacked.values())
        if self._channel.connection.is_held_back():  # Its acks may be in the socket, unread.
            deadline_ms = max(deadline_ms, self._hub.now_ms + 1000)
        if deadline_ms > self._hub.now_ms:
            self._ack_timer.fire_by(deadline_ms)
            return
        problem = (
            f"delivery acknowledgement on channel {self._channel.number} timed out. The limit is "
            "set by the consumer_timeout setting and the x-consumer-timeout argument"
        )
        self._channel.fail(precondition_failed(problem))


def _unknown(tag: int) -> ChannelError:
    return precondition_failed(f"unknown delivery tag {tag}")
