"""A queue: one lane of messages for each priority in use, and the consumers that take from them.

Enqueueing and concluding only wake the queue. When it runs, it delivers what it can, and then
drops from the front whatever has expired or overflows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from leveret.broker.engine import front
from leveret.broker.engine.arguments import UNSET
from leveret.broker.engine.bindings import Resource
from leveret.broker.engine.consumers import Consumer, Consumers
from leveret.broker.engine.dead_letters import DeadLetters
from leveret.broker.engine.deaths import DELIVERY_LIMIT, REJECTED
from leveret.broker.engine.deduplication import Window
from leveret.broker.engine.delivery import ACK, REJECT, RETRY, Delivery, hand_over
from leveret.broker.engine.lease import Lease
from leveret.broker.engine.options import QueueOptions, options_for
from leveret.broker.engine.past_ttls import PastTtl, retire_ttl
from leveret.broker.engine.retries import Retries
from leveret.broker.engine.timers import NEVER
from leveret.protocol.errors import ChannelError, Reply
from leveret.protocol.tables import Table
from leveret.storage.lane import Lane
from leveret.storage.message import Message
from leveret.storage.page import Page

if TYPE_CHECKING:
    from leveret.broker.engine.session import Session
    from leveret.broker.engine.vhost import VirtualHost

LANES_PER_QUEUE: Final = 1024
"""A lane's id is its queue's id times this, plus its priority or else KEYS_LANE."""
KEYS_LANE: Final = LANES_PER_QUEUE - 1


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
        self.lease: Lease | None = None
        self.retries: Retries | None = None
        self.window: Window | None = None
        self.timer = self.scheduler.timer(self.wake)
        self._lane_by_priority: list[Lane | None] = [None] * (self.options.max_priority + 1)
        self._dead_letters: DeadLetters | None = None
        self._getters: list[Callable[[], None]] = []

    def recover(self) -> None:
        """Take up what the store holds under this queue's id."""
        recovered, first = self.vhost.store.contents.lanes, self.id * LANES_PER_QUEUE
        for priority in range(self.options.max_priority + 1):
            if first + priority in recovered:
                lane = self.lane(priority)
                if lane.deferred:
                    self._open_retries().recover(lane)
        if first + KEYS_LANE in recovered:
            self.open_window()
        self.wake()

    def change_options(self, options: QueueOptions) -> None:
        """Follow a policy. A stream's age limit is for retention, so it covers all messages."""
        before = self.options
        if options.ttl_ms != before.ttl_ms and not options.is_stream:
            retire_ttl(self)
        self.options = options
        if options.expires_ms != before.expires_ms:
            self.note_use()
        if self.window is not None:
            self.window.wake()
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
        return 0 if self._dead_letters is None else self._dead_letters.refused_count()

    def lane(self, priority: int) -> Lane:
        lane = self._lane_by_priority[priority]
        if lane is None:
            lane = self.vhost.store.lane(self.id * LANES_PER_QUEUE + priority, durable=self.stored)
            lane.in_demand = bool(self.consumers.all)
            self._lane_by_priority[priority] = lane
            self.lanes = [each for each in reversed(self._lane_by_priority) if each is not None]
        return lane

    def open_window(self) -> Window:
        if self.window is None:
            number = self.id * LANES_PER_QUEUE + KEYS_LANE
            self.window = Window(self, self.vhost.store.lane(number, durable=self.stored))
        return self.window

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
            page = front.first_page(self) if may_deliver else None
            if page is None or front.cause_of_death(self, page) or not self._offer(page):
                return True
        return False

    def is_backed_up(self) -> bool:
        return self._dead_letters is not None and self._dead_letters.is_backed_up()

    def is_dead_lettering(self, due_ms: int) -> bool:
        """Whether messages that had expired by this time are still on their way out."""
        if self.options.dead_letter_exchange is None or self.is_backed_up():
            return False
        return any(
            lane.ready > 0 and front.deadline_ms(self, lane.front()) <= due_ms
            for lane in self.lanes
        )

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
            self.lease = Lease(self, NEVER)
        if self.lease is not None:
            self.lease.renew()

    def get(self, consumer: Consumer, retry: Callable[[], None]) -> bool:
        """Offer the next message, if there is one, to a consumer that is not subscribed.

        Returns False if that must wait for the disk or a later turn, and calls `retry` then.
        """
        self.note_use()
        if self.pauses == 0 and front.drop_overflow(self):
            page = front.next_page(self)
            if page is not None:
                hand_over(self, page, consumer)
                self.wake()
                return True
            if self.ready_count() == 0:
                consumer.count_empty_get()
                return True
        if self.scheduler.budget <= 0:
            self.wake()
        self._getters.append(retry)
        return False

    def conclude(self, delivery: Delivery, verdict: int) -> None:
        page = delivery.page
        if verdict == ACK:
            page.lane.settle(page, delivery.slot, delivery.body_bytes)
        elif verdict == REJECT:
            self.discard(delivery, REJECTED)
        elif self.options.counts_failures and self._has_failed_too_often(delivery):
            self.discard(delivery, DELIVERY_LIMIT)
        elif verdict == RETRY and self.options.retry_delay_ms > 0 and not self.vhost.node.stopping:
            self._open_retries().postpone(delivery)
        else:
            page.lane.restore(page, delivery.slot, delivery.body_bytes)
            self.wake()

    def discard(self, delivery: Delivery, reason: str) -> None:
        """Dead-letter a message that is out, or else just be done with it."""
        if self.options.dead_letter_exchange is None:
            delivery.page.lane.settle(delivery.page, delivery.slot, delivery.body_bytes)
            return
        if self._dead_letters is None:
            self._dead_letters = DeadLetters(self)
        self._dead_letters.send(delivery, reason)

    def may_dead_letter(self, verdict: int) -> bool:
        fatal = verdict == REJECT or (verdict != ACK and self.options.delivery_limit != UNSET)
        return fatal and self.options.dead_letter_exchange is not None and not self.deleted

    def purge(self) -> int:
        if self.retries is not None:
            self.retries.release_all()
        count = self.reported_count()
        self._abandon_refused_letters()
        for lane in self.lanes:
            lane.purge()
        self.wake()
        return count

    def destroy(self) -> None:
        """Let go of everything. Only the virtual host calls this."""
        self.deleted = True
        self.timer.cancel()
        if self.retries is not None:
            self.retries.abandon()
        if self.window is not None:
            self.window.abandon()
            self.vhost.store.drop(self.window.lane)
        if self.lease is not None:
            self.lease.cancel()
        self._abandon_refused_letters()
        if self._dead_letters is None or self._dead_letters.count == 0:
            self.drop_lanes()  # Otherwise that follows the last dead letter.
        for consumer in reversed(list(self.consumers.all)):  # Standbys first: fewer elections.
            self.consumers.remove(consumer)
            consumer.dismiss()
        self._call_getters()

    def drop_lanes(self) -> None:
        for lane in self.lanes:
            self.vhost.store.drop(lane)

    def run(self) -> None:
        if self.deleted or self.pauses:
            return
        self._dispatch()
        for lane in self.lanes:
            front.expire(self, lane)
        front.drop_overflow(self)
        if self._getters:
            self._call_getters()

    def _open_retries(self) -> Retries:
        if self.retries is None:
            self.retries = Retries(self)
        return self.retries

    def _is_too_full_for(self, message: Message) -> bool:
        count, size = self.ready_count() + 1, self.ready_bytes() + len(message.body)
        if self._dead_letters is not None and self.options.at_least_once:
            count += self._dead_letters.count
            size += self._dead_letters.body_bytes
        return self.options.is_exceeded_by(count, size)

    def _dispatch(self) -> None:
        while self.scheduler.budget > 0 and self.consumers.any_awake():
            page = front.next_page(self)
            if page is None or not self._offer(page):
                return

    def _offer(self, page: Page) -> bool:
        consumer = self.consumers.choose(len(page.message(page.cursor).body))
        if consumer is not None:
            hand_over(self, page, consumer)
            self.scheduler.budget -= 1
        return consumer is not None

    def _abandon_refused_letters(self) -> None:
        """Under at-least-once they might wait for ever. Others wait only to be read back."""
        if self._dead_letters is not None and self.options.at_least_once:
            for delivery in self._dead_letters.abandon():
                self.conclude(delivery, ACK)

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

    def _call_getters(self) -> None:
        getters, self._getters = self._getters, []
        for retry in getters:
            retry()
