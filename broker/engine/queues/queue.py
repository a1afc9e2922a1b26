"""A queue: one lane of messages for each priority in use, and the consumers that take from them.

Enqueueing and resolving only wake the queue. When it runs, it delivers what it can, and then
drops from the front whatever has expired or overflows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from leveret.broker.engine.arguments.options import QueueOptions, options_for
from leveret.broker.engine.arguments.rules import UNSET
from leveret.broker.engine.core.timers import NEVER
from leveret.broker.engine.messages.x_death import DELIVERY_LIMIT, REJECTED
from leveret.broker.engine.queues import expiry
from leveret.broker.engine.queues.consumers import Consumer, Consumers
from leveret.broker.engine.queues.dead_letters import DeadLetters
from leveret.broker.engine.queues.deduplication import KEY_LANES, Deduplicator
from leveret.broker.engine.queues.deletion import begin_deletion, continue_deletion
from leveret.broker.engine.queues.delivery import ACK, RECALL, REJECT, RETRY, Delivery
from leveret.broker.engine.queues.idle_expiry import IdleExpiry
from leveret.broker.engine.queues.retries import Retries
from leveret.broker.engine.queues.ttl_history import PastTtl, retire_ttl
from leveret.broker.engine.routing.binding import Resource
from leveret.protocol.content.errors import ChannelError, Reply
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.operations.session import Session
    from leveret.broker.engine.vhosts.vhost import VirtualHost

LANES_PER_QUEUE: Final = 1024
"""A lane's id is its queue's id times this, plus its priority or else one of KEY_LANES."""


class Queue(Resource):
    def __init__(self, vhost: VirtualHost, name: str, arguments: Table, number: int) -> None:
        super().__init__(vhost, "queue", name, arguments)
        self.id = number
        self.options = options_for(arguments)
        self.past_ttls: list[PastTtl] = []
        """For each lane, oldest first."""
        self.owner: Session | None = None
        """The session that an exclusive queue belongs to."""
        self.consumers = Consumers(self.options)
        self.unacked = 0
        self.unacked_bytes = 0
        self.pauses = 0
        """While above zero, nothing is taken from the queue."""
        self.lanes: list[Lane] = []
        """Highest priority first."""
        self.lease: IdleExpiry | None = None
        self.retries: Retries | None = None
        self.deduplicator: Deduplicator | None = None
        self.frees_header_keys = True
        """See `deduplication`. False for a queue that release 0.1 stored."""
        self.dead_letters: DeadLetters | None = None
        self.deleted_ms = NEVER
        self.timer = self.scheduler.timer(self.wake)
        self._lane_by_priority: list[Lane | None] = [None] * (self.options.max_priority + 1)
        self._waiters: list[Callable[[], None]] = []

    def recover(self) -> None:
        """Take up what the store holds under this queue's id."""
        recovered, first = self.vhost.store.contents.lanes, self.id * LANES_PER_QUEUE
        for priority in range(self.options.max_priority + 1):
            if first + priority in recovered:
                lane = self.lane(priority)
                if lane.deferred and not self.deleted:
                    self._open_retries().recover(lane)
        if any(first + number in recovered for number in KEY_LANES):
            self.open_deduplicator()
        if self.options.expires_ms != UNSET and not self.deleted:
            self.lease = IdleExpiry(self)
        self.wake()

    def change_options(self, options: QueueOptions) -> None:
        """Follow a policy. A stream's age limit is for retention, so it covers all messages."""
        before = self.options
        if options.ttl_ms != before.ttl_ms and not options.is_stream:
            retire_ttl(self)
        self.options = options
        if options.expires_ms != before.expires_ms:
            self.note_use()
        if self.dead_letters is not None and options.dead_letter_exchange is not None:
            self.dead_letters.options = options
        if self.deduplicator is not None:
            self.deduplicator.wake()
        self.wake()

    def ready_count(self) -> int:
        count = 0
        for lane in self.lanes:
            count += lane.ready
        return count

    def ready_bytes(self) -> int:
        size = 0
        for lane in self.lanes:
            size += lane.ready_bytes
        return size

    def reported_count(self) -> int:
        """The ready messages, less those that are only waiting to be dropped."""
        if self.options.drops_head and self.options.max_length != UNSET:
            return min(self.ready_count(), self.options.max_length)
        return self.ready_count()

    def retrying_count(self) -> int:
        """The messages that wait out a retry delay. They are neither ready nor unacknowledged."""
        return 0 if self.retries is None else self.retries.count()

    def refused_letter_count(self) -> int:
        """The dead letters that wait, under at-least-once, for a queue that will take them."""
        return 0 if self.dead_letters is None else self.dead_letters.refused_count

    def lane(self, priority: int) -> Lane:
        lane = self._lane_by_priority[priority]
        if lane is None:
            lane = self.open_lane(priority)
            lane.in_demand = bool(self.consumers.all)
            self._lane_by_priority[priority] = lane
            self.lanes = [each for each in reversed(self._lane_by_priority) if each is not None]
        return lane

    def open_lane(self, number: int) -> Lane:
        return self.vhost.store.lane(self.id * LANES_PER_QUEUE + number, durable=self.stored)

    def open_deduplicator(self) -> Deduplicator:
        if self.deduplicator is None:
            self.deduplicator = Deduplicator(self)
        return self.deduplicator

    def check(self, message: Message) -> None:
        """Raise ChannelError if a client may not send this message here. Any is fine for most."""

    def keeps(self, message: Message) -> bool:
        """Whether a message would outlast a restart here."""
        return self.stored and (message.persistent or not self.options.is_classic)

    def refuses(self, message: Message) -> bool:
        """Messages that a consumer has room for do not fill a queue, so they are sent first.

        Dead-lettering calls this, and so it discards nothing, which would recurse.
        """
        while self.options.rejects_publish and self._is_too_full_for(message):
            may_deliver = self.pauses == 0 and self.consumers.any_awake()
            page = expiry.first_page(self) if may_deliver else None
            if page is None or expiry.cause_of_death(self, page) or not self._offer(page):
                return True
        return False

    def is_backed_up(self) -> bool:
        return self.dead_letters is not None and self.dead_letters.is_backed_up()

    def catch_up(self, done: Callable[[], None]) -> bool:
        """Let what has expired or overflowed be dead-lettered, as it must be before a purge.

        Returns False if that takes more turns, and calls `done` then. It waits for no more letters
        than there are messages now, so that publishers cannot put it off for ever.
        """
        if not self._is_behind():
            return True
        limit = self._open_dead_letters().total + self.ready_count()

        def check() -> None:
            if self._is_behind() and self._open_dead_letters().total < limit:
                self._waiters.append(check)
            else:
                done()

        self._waiters.append(check)
        self.wake()
        return False

    def enqueue(self, message: Message) -> bool:
        """Take a message, and say whether a confirm must wait for the log."""
        durable = self.keeps(message)
        is_plain = self.options.max_priority == 0 and len(self.lanes) > 0
        lane = self.lanes[0] if is_plain else self.lane(self.options.rank(message))
        lane.append(message, durable=durable)
        self.traffic.publish += 1
        self.scheduler.enqueued += 1
        self.wake()
        return durable

    def subscribe(self, consumer: Consumer) -> None:
        if self.consumers.excludes(consumer):
            raise ChannelError(Reply.ACCESS_REFUSED, f"{self.describe()} in exclusive use")
        self.consumers.add(consumer)
        self._note_demand()

    def unsubscribe(self, consumer: Consumer) -> None:
        self.consumers.remove(consumer)
        if self.consumers.all or self.vhost.node.stopping:
            return
        if self.auto_delete:
            self.vhost.delete_queue(self)
        else:
            self._note_demand()

    def note_use(self) -> None:
        if self.lease is None and self.options.expires_ms != UNSET:
            self.lease = IdleExpiry(self)
        if self.lease is not None:
            self.lease.renew()

    def get(self, consumer: Consumer, retry: Callable[[], None]) -> bool:
        """Offer the next message, if there is one, to a consumer that is not subscribed.

        Returns False if that must wait for the disk or a later turn, and calls `retry` then.
        """
        self.note_use()
        if self.pauses == 0 and expiry.drop_overflow(self):
            page = expiry.next_page(self)
            if page is not None:
                deliver_next(self, page, consumer)
                self.wake()
                return True
            if self.ready_count() == 0:
                consumer.count_empty_get()
                return True
        if self.scheduler.budget <= 0:
            self.wake()
        self._waiters.append(retry)
        return False

    def resolve(self, delivery: Delivery, outcome: int) -> None:
        page = delivery.page
        if outcome == ACK:
            page.lane.settle(page, delivery.slot, delivery.body_bytes)
        elif outcome == REJECT:
            self.discard(delivery, REJECTED)
        elif (
            self.options.counts_failures
            and outcome != RECALL
            and self._has_failed_too_often(delivery)
        ):
            self.discard(delivery, DELIVERY_LIMIT)
        elif outcome == RETRY and self.options.retry_delay_ms > 0 and not self.vhost.node.stopping:
            self._open_retries().postpone(delivery)
        else:
            page.lane.restore(page, delivery.slot, delivery.body_bytes)
            self.wake()
        if self.deduplicator is not None:
            self.deduplicator.note_departures()

    def discard(self, delivery: Delivery, reason: str) -> None:
        """Dead-letter a message that is out, or else just be done with it."""
        if self.options.dead_letter_exchange is None:
            delivery.page.lane.settle(delivery.page, delivery.slot, delivery.body_bytes)
            return
        self._open_dead_letters().send(delivery, reason)

    def may_dead_letter(self, outcome: int) -> bool:
        fatal = outcome == REJECT or (outcome != ACK and self.options.delivery_limit != UNSET)
        return fatal and self.options.dead_letter_exchange is not None and not self.deleted

    def purge(self) -> int:
        """Returns how many messages went. Call `catch_up` first."""
        has_exchange = self.options.dead_letter_exchange is not None
        count = self.ready_count() if has_exchange else self.reported_count()
        count += self.retrying_count() + self.refused_letter_count()
        if self.retries is not None:
            self.retries.release_all()
        if self.dead_letters is not None:
            self.dead_letters.drop(refused_only=True)
        for lane in self.lanes:
            lane.purge()
        self.wake()
        return count

    def destroy(self) -> None:
        """Let go of everything. Only the virtual host calls this."""
        if self.unacked and self.options.dead_letter_exchange is not None:
            self.pauses += 1  # The dead letters are then only listed, which is quick.
            self.scheduler.finish_jobs()  # One may be a client's rejection of many messages.
            self.pauses -= 1
        self.deleted = True
        self.timer.cancel()
        if self.retries is not None:
            self.retries.abandon()
        if self.deduplicator is not None:
            self.deduplicator.destroy()
        if self.lease is not None:
            self.lease.cancel()
        begin_deletion(self)
        for consumer in reversed(list(self.consumers.all)):  # Standbys first: fewer elections.
            self.consumers.remove(consumer)
            consumer.cancel_by_broker()
        self._call_waiters()

    def run(self) -> None:
        if self.deleted:
            continue_deletion(self)
        elif not self.pauses:
            self._dispatch()
            expiry.drop_dead(self, self.scheduler.now_ms)
            if self.deduplicator is not None:
                self.deduplicator.note_departures()
            if self._waiters:
                self._call_waiters()

    def _is_behind(self) -> bool:
        """While a target refuses its letters, there is no telling when the rest could leave."""
        if self.deleted or self.options.dead_letter_exchange is None or self.refused_letter_count():
            return False
        return expiry.has_dead(self, self.scheduler.now_ms)

    def _open_dead_letters(self) -> DeadLetters:
        if self.dead_letters is None:
            self.dead_letters = DeadLetters(self, self.options)
        return self.dead_letters

    def _open_retries(self) -> Retries:
        if self.retries is None:
            self.retries = Retries(self)
        return self.retries

    def _is_too_full_for(self, message: Message) -> bool:
        count, size = self.ready_count() + 1, self.ready_bytes() + len(message.body)
        if self.dead_letters is not None and self.options.at_least_once:
            count += self.dead_letters.count
            size += self.dead_letters.body_bytes
        return self.options.is_exceeded_by(count, size)

    def _dispatch(self) -> None:
        while self.scheduler.budget > 0 and self.consumers.any_awake():
            page = expiry.next_page(self)
            if page is None or not self._offer(page):
                return

    def _offer(self, page: Page) -> bool:
        consumer = self.consumers.choose(len(page.message(page.cursor).body))
        if consumer is not None:
            deliver_next(self, page, consumer)
            self.scheduler.budget -= 1
        return consumer is not None

    def _has_failed_too_often(self, delivery: Delivery) -> bool:
        """Count a failed delivery. One that the broker's own stop cut short is not the client's."""
        if self.vhost.node.stopping:
            return False
        failures = delivery.page.lane.count_failure(delivery.page, delivery.slot)
        return 0 <= self.options.delivery_limit < failures

    def _note_demand(self) -> None:
        for lane in self.lanes:
            lane.in_demand = bool(self.consumers.all)
        self.note_use()

    def _call_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter()
