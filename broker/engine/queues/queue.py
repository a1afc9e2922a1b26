"""A queue: one lane of messages for each priority in use, and the consumers that take from them.

Enqueueing and resolving only wake the queue. When it runs, it delivers what it can, and then
drops from the front whatever has expired or overflows.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final

from mypy_extensions import i64

from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.arguments.rules import UNSET
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.parties import NOBODY, because
from leveret.broker.engine.core.resource import Declaration
from leveret.broker.engine.history import events
from leveret.broker.engine.history.history import History
from leveret.broker.engine.messages.derive import with_header
from leveret.broker.engine.messages.ids import id_of, pack_id
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.messages.x_death import EXPIRED, MAXLEN, REJECTED
from leveret.broker.engine.queues import expiry, intake, requeues
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.consumers import Consumer, Consumers
from leveret.broker.engine.queues.dead_letters import DeadLetters
from leveret.broker.engine.queues.deduplication import KEY_LANES, Deduplicator
from leveret.broker.engine.queues.deletion import Deletion
from leveret.broker.engine.queues.delivery import (
    ACK,
    RECALL,
    REJECT,
    Delivery,
    take_listed,
    take_out,
)
from leveret.broker.engine.queues.feature import Feature
from leveret.broker.engine.queues.host import ExclusiveOwner, QueueHost
from leveret.broker.engine.queues.idle_expiry import IdleExpiry
from leveret.broker.engine.queues.requeues import Requeues
from leveret.broker.engine.queues.retries import Retries
from leveret.broker.engine.queues.ttl_history import PastTtl, TtlHistory
from leveret.protocol.content.errors import ChannelError, Reply
from leveret.storage.formats.message import Message
from leveret.storage.formats.states import SEEN
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import MIB

_RECHECK_MS: Final = 1000


class Queue(BaseQueue):
    """Others read its attributes, and only its own methods change them."""

    def __init__(
        self,
        host: QueueHost,
        declaration: Declaration,
        number: int,
        options: QueueOptions,
        owner: ExclusiveOwner | None = None,
    ) -> None:
        stored = declaration.durable and owner is None
        super().__init__(host, declaration, number, options.max_priority + 1, stored=stored)
        self.host = host
        self.type = options.type
        self.options = options
        self.owner = owner
        self.consumers = Consumers(options)
        self.unacked = 0
        self.unacked_bytes = 0
        self.pauses = 0
        """While above zero, nothing is taken from the queue."""
        self.frees_header_keys = True
        """See `deduplication`. False for a queue that release 0.1 stored."""
        self.ttl_history: TtlHistory | None = None
        self.history: History | None = None
        self.dead_letters: DeadLetters | None = None
        self.deduplicator: Deduplicator | None = None
        self.retries: Retries | None = None
        self._requeues: Requeues | None = None
        self._idle_expiry: IdleExpiry | None = None
        self._features: list[Feature] = []
        self._waiters: list[Callable[[], None]] = []
        self._watchers: dict[Callable[[], None], None] | None = None  # Each is called only once.

    # Its life.

    def restore(self, past_ttls: list[PastTtl], *, frees_header_keys: bool, deleted: bool) -> None:
        """Carry on from what the catalog and the store hold."""
        self.frees_header_keys, self.deleted = frees_header_keys, deleted
        self.recover()
        if past_ttls:
            self.ttl_history = TtlHistory(self, past_ttls)
        if deleted:
            return
        if any(lane.deferred for lane in self.lanes):
            self.open_retries()
        if any(self.has_stored_lane(number) for number in KEY_LANES):
            self.open_deduplicator()
        if self.options.expires_ms != UNSET:
            self._idle_expiry = IdleExpiry(self)
        self.wake()

    def add_feature(self, feature: Feature) -> None:
        self._features.append(feature)

    def change_options(self, options: QueueOptions) -> None:
        """Follow a policy. A stream's age limit is for retention, so it covers all messages."""
        before, self.options = self.options, options
        if options.ttl_ms != before.ttl_ms and not self.type.is_log:
            self.ttl_history = self.ttl_history or TtlHistory(self, [])
            self.ttl_history.retire(before.ttl_ms)
        if options.expires_ms != before.expires_ms:
            self.note_use()
        for feature in self._features:
            feature.follow_options()
        self.host.follow_history(self)
        self.wake()

    def note_use(self) -> None:
        if self._idle_expiry is None and self.options.expires_ms != UNSET:
            self._idle_expiry = IdleExpiry(self)
        if self._idle_expiry is not None:
            self._idle_expiry.renew()

    def catch_up(self, done: Callable[[], None]) -> bool:
        """Let its dead letters leave, as they must before a purge, or a change to their way.

        A history that has just begun also gets to copy the backlog.
        Returns False if that takes more turns, and calls `done` then. It waits for no more letters
        than there are messages now, so that publishers cannot put it off for ever.
        """
        if not self._is_behind():
            return True
        letters = self.open_dead_letters(self.options)
        limit = letters.total + self.ready_count()

        def check() -> None:
            if self._is_behind() and letters.total - len(letters.due) < limit:
                self._waiters.append(check)
                self.wake_by(self.scheduler.now_ms + _RECHECK_MS)
            else:
                done()

        self._waiters.append(check)
        self.wake()
        return False

    def is_awaited(self) -> bool:
        """By a `catch_up` or a `get`."""
        return bool(self._waiters)

    def purge(self, party: bytes = NOBODY) -> int:
        """Returns how many messages went. Call `catch_up` first."""
        has_exchange = self.options.dead_letter_exchange is not None
        count = self.waiting_count() + (
            self.ready_count() if has_exchange else self.reported_count()
        )
        for feature in self._features:
            feature.purge()
        if self.history is not None:
            self.history.note_purge(party)
        for lane in self.lanes:
            lane.purge()
        self.wake()
        return count

    def destroy(self) -> None:
        if self.unacked and self.options.dead_letter_exchange is not None:
            self.pause()  # The dead letters are then only listed, which is quick.
            for job in list(self.host.rejections):  # A client may be rejecting many messages.
                deque(job, maxlen=0)
            self.resume()
        if self.history is not None:
            self.history.end(self.host.shared.events.acting(), keeps_bodies=self.owner is None)
            self.history = None
        self.deleted = True
        self.host.dead_lettering.pop(self, None)
        self.cancel_timer()
        for feature in self._features:
            feature.destroy()
        Deletion(self, self.scheduler.now_ms).begin()
        self.scheduler.start(self._cancel_consumers())
        self._call_waiters()

    def drop_lanes(self) -> None:
        """Its features go too, so that it is freed without the garbage collector."""
        super().drop_lanes()
        self.cancel_timer()
        while self._features:
            self._features.pop().cancel_timer()
        self.ttl_history = self.dead_letters = self.deduplicator = self.retries = None
        self._requeues = self._idle_expiry = None

    # What it holds.

    def reported_count(self) -> int:
        """The ready messages, less those that are only waiting to be dropped."""
        if self.options.drops_head and self.options.max_length != UNSET:
            return min(self.ready_count(), self.options.max_length)
        return self.ready_count()

    def has_backlog(self) -> bool:
        if self.history is not None:
            return True
        return self.ready_count() > 0 or self.unacked_bytes > MIB or self.retrying_count() > 0

    def keeps_history(self) -> bool:
        return self.history is not None

    def last_id(self, message: Message) -> bytes:
        lane = self.lane(self.options.rank(message))
        return pack_id(id_of(lane.id, lane.next_seq - 1, message))

    def next_id(self, message: Message) -> bytes:
        """The packed id that the message gets if it is enqueued now."""
        lane = self.lane(self.options.rank(message))
        return pack_id(id_of(lane.id, lane.next_seq, message))

    def retrying_count(self) -> int:
        count = 0 if self.retries is None else self.retries.count()
        return count if self._requeues is None else count + len(self._requeues.due)

    def refused_letter_count(self) -> int:
        """The dead letters that wait, under at-least-once, for a queue that will take them."""
        return 0 if self.dead_letters is None else self.dead_letters.refused_count

    def waiting_count(self) -> int:
        """The messages that are neither ready nor unacknowledged, and that a purge would take."""
        return self.retrying_count() + self.refused_letter_count()

    def held_count(self) -> int:
        """All the messages that would go with it."""
        return self.reported_count() + self.unacked + self.waiting_count()

    def deadline_ms(self, page: Page, slot: i64) -> int:
        """When a message expires. For a page on disk, the earliest that it can."""
        history, options = self.ttl_history, self.options
        ttl_ms = options.ttl_ms if history is None else history.ttl_at(page, slot)
        if not page.has(slot):
            seq, time_ms, own_ttl_ms = page.lane.known_front
            if seq != page.first_seq + slot:
                time_ms, own_ttl_ms = page.first_ms, page.min_ttl_ms
            return options.deadline_ms(time_ms, own_ttl_ms, ttl_ms)
        message = page.message(slot)
        return options.deadline_ms(message.time_ms, message.ttl_ms, ttl_ms)

    def open_lane(self, number: int) -> Lane:
        lane = super().open_lane(number)
        lane.in_demand = bool(self.consumers.all) and number not in KEY_LANES
        return lane

    def open_deduplicator(self) -> Deduplicator:
        self.deduplicator = self.deduplicator or Deduplicator(self)
        return self.deduplicator

    def open_retries(self) -> Retries:
        self.retries = self.retries or Retries(self)
        return self.retries

    def open_requeues(self) -> Requeues:
        self._requeues = self._requeues or Requeues(self)
        return self._requeues

    def open_dead_letters(self, options: QueueOptions) -> DeadLetters:
        self.dead_letters = self.dead_letters or DeadLetters(self, options)
        return self.dead_letters

    # Messages in.

    def keeps(self, message: Message) -> bool:
        return self.stored and (message.persistent or self.type.stores_all)

    def offer(self, message: Message, *, deduplicate: bool) -> int:
        if deduplicate and self.options.deduplicates:
            return intake.offer_once(self, message)
        return intake.offer(self, message)

    def refuses(self, message: Message) -> bool:
        """Messages that a consumer has room for do not fill a queue, so they are sent first.

        Dead-lettering calls this, and so it discards nothing, which would recurse.
        """
        while self.options.rejects_publish and intake.is_too_full(self, message):
            may_deliver = self.pauses == 0 and self.consumers.any_awake()
            page = expiry.first_page(self) if may_deliver else None
            if page is None or expiry.cause_of_death(self, page) or not self._find_consumer(page):
                return True
        return False

    def expires_by(self, message: Message, time_ms: int) -> bool:
        options = self.options
        return options.deadline_ms(message.time_ms, message.ttl_ms, options.ttl_ms) <= time_ms

    def dead_letters_refused(self) -> bool:
        return self.options.dead_letters_rejected

    def count_refusal(self, message: Message) -> None:
        super().count_refusal(message)
        if self.history is not None:
            self.history.note_turned_away(events.REFUSED, message, "refused")

    def enqueue(self, message: Message) -> bool:
        durable = self.keeps(message)
        is_plain = self.options.max_priority == 0 and len(self.lanes) > 0
        lane = self.lanes[0] if is_plain else self.lane(self.options.rank(message))
        lane.append(message, durable=durable)
        if not lane.in_demand:
            lane.retire_filled()
        if self.history is not None:
            self.history.note_enqueue(lane, message, durable=durable)
        self.traffic.publish += 1
        self.scheduler.budget -= 1
        self.scheduler.enqueued += 1
        self.wake()
        return durable

    # Messages out.

    def subscribe(self, consumer: Consumer) -> None:
        if self.consumers.excludes(consumer):
            raise ChannelError(Reply.ACCESS_REFUSED, f"{self.describe()} in exclusive use")
        self.consumers.add(consumer)
        self._note_demand()

    def unsubscribe(self, consumer: Consumer) -> None:
        self.consumers.remove(consumer)
        if self._waiters:
            self.wake()
        if self.consumers.all or self.deleted or self.host.is_stopping():
            return
        if self.auto_delete:
            self.host.delete_queue(self)
        else:
            self._note_demand()

    def has_more_for(self, consumer: Consumer) -> bool:
        """Whether it would be given a message, if it had room."""
        return consumer.is_active() and self.ready_count() > 0

    def after_next_run(self, waiter: Callable[[], None]) -> None:
        """It runs whenever messages come, and whenever a consumer comes, goes or has room again."""
        if self._watchers is None:
            self._watchers = {}
            self._waiters.append(self._call_watchers)
        self._watchers[waiter] = None

    def pause(self) -> None:
        self.pauses += 1

    def resume(self) -> None:
        self.pauses -= 1
        self.wake()

    def get(self, consumer: Consumer, retry: Callable[[], None]) -> bool:
        """Offer the next message, if there is one, to a consumer that is not subscribed.

        Returns False if that must wait for the disk or a later turn, and calls `retry` then.
        """
        self.note_use()
        if self.pauses == 0 and expiry.drop_overflow(self):
            page = expiry.next_page(self, polled=True)
            if page is not None:
                self._deliver_next(page, consumer)
                self.wake()
                return True
            if self.ready_count() == 0:
                consumer.count_empty_get()
                return True
        if self.scheduler.budget <= 0:
            self.wake()
        self._waiters.append(retry)
        return False

    def run(self) -> None:
        if self.deleted:
            if self in self.host.deleted_queues:
                self.host.deleted_queues[self].advance()
            self._call_waiters()
        elif not self.pauses:
            self._dispatch()
            expiry.drop_dead(self, self.scheduler.now_ms)
            if self.options.dead_letter_exchange is not None:
                self.host.dead_lettering[self] = None
            if self.deduplicator is not None:
                self.deduplicator.note_departures()
            if self._waiters:
                self._call_waiters()

    def take_unacknowledged(self, lane_id: int, seq: int, body_bytes: int) -> Delivery | None:
        """After a restart, for a client that may have this message already, if it is still here."""
        lane = next((each for each in self.lanes if each.id == lane_id), None)
        delivery = None if lane is None else take_listed(self, lane, seq, body_bytes)
        if delivery is not None:
            self.unacked += 1
            self.unacked_bytes += body_bytes
        return delivery

    def resolve(self, delivery: Delivery, outcome: int) -> None:
        """Act on the outcome of a delivery that a consumer had."""
        self.unacked -= 1
        self.unacked_bytes -= delivery.body_bytes
        if self.deleted:
            return
        if outcome == ACK:
            delivery.settle()
        elif outcome == REJECT:
            self.discard(delivery, REJECTED)
        elif outcome == RECALL or self.host.is_stopping() or not self.options.counts_failures:
            delivery.restore()
            self.wake()
        else:
            requeues.count_failure(self, delivery, outcome)
        if self.deduplicator is not None:
            self.deduplicator.note_departures()

    def discard(self, delivery: Delivery, reason: str) -> None:
        """Dead-letter a message that is out, or else just be done with it."""
        self.count_death(reason)
        if self.history is not None and reason != REJECTED:  # That is noted with its consumer.
            kind = events.EXPIRED if reason == EXPIRED else events.DROPPED
            self.history.note(kind, delivery.page, delivery.slot, because(NOBODY, reason))
        delivery.note_move()
        if self.options.dead_letter_exchange is None:
            delivery.settle()
        else:
            self.open_dead_letters(self.options).send(delivery, reason)

    def remove(self, page: Page, slot: int, body_bytes: int, party: bytes) -> None:
        """Take away a ready message, on an operator's word."""
        if self.history is not None:
            self.history.note(events.PURGED, page, slot, because(party, "deleted"))
        take_out(self, page, slot, body_bytes).settle()
        self.wake()

    def move(self, page: Page, slot: int, target: Queue, copy: Message) -> None:
        """Replace a ready message, which the page `has`, with a copy in another queue."""
        if self.history is not None:  # First, so that it leaves before it arrives.
            successor = target.next_id(copy)
            self.history.note_link(events.MOVED, page, slot, copy.publisher, successor, target.name)
            self.history.note_departure(page, slot, len(copy.body))
        target.enqueue(copy)
        page.lane.remove(page, slot)
        self.wake()

    def count_death(self, reason: str) -> None:
        for meter in (self.traffic, self.vhost.traffic):
            if reason == EXPIRED:
                meter.expired += 1
            elif reason == MAXLEN:
                meter.dropped += 1
            elif reason == REJECTED:
                meter.rejected += 1
            else:
                meter.delivery_limit += 1

    def may_dead_letter(self, outcome: int) -> bool:
        is_limited = self.options.delivery_limit != UNSET or self.options.dead_letters_poison
        fatal = outcome == REJECT or (outcome != ACK and is_limited)
        return fatal and self.options.dead_letter_exchange is not None and not self.deleted

    def _cancel_consumers(self) -> Iterator[None]:
        standbys_first = reversed(list(self.consumers.all))  # That takes fewer elections.
        for consumer in self.scheduler.each(standbys_first, costs.CANCEL):
            if consumer is None:
                yield
            elif consumer in self.consumers.all:
                self.consumers.remove(consumer)
                consumer.cancel_by_broker()

    def _dispatch(self) -> None:
        if self.retries is not None and not self.vhost.memory.may_deliver(self.retries.count()):
            return  # It is woken as they fall due.
        if self._is_copying() and self.scheduler.must_wait_for_disk(self):
            return  # Each delivery would add to what waits for the disk.
        while self.scheduler.budget > 0 and self.consumers.any_awake():
            page = expiry.next_page(self)
            if page is None or not self._find_consumer(page):
                return

    def _find_consumer(self, page: Page) -> bool:
        """Deliver the message at a page's cursor, if any consumer has room for it."""
        consumer = self.consumers.choose(len(page.message(page.cursor).body))
        if consumer is not None:
            self._deliver_next(page, consumer)
        return consumer is not None

    def _deliver_next(self, page: Page, consumer: Consumer) -> None:
        lane, slot = page.lane, page.cursor
        message = page.message(slot)
        size: i64 = len(message.body)
        redelivered = page.states[slot] & SEEN != 0
        self.scheduler.budget -= 1 + size // costs.COPIED_BYTES_PER_UNIT
        if failures := expiry.failures_at(page):
            self.scheduler.budget -= parsing_cost(message)
            message = with_header(message, "x-delivery-count", failures)
            consumer.note_failures(failures - lane.count_releases(page.first_seq + slot))
        if self.history is not None:
            self.history.note_delivery(page, slot, size, consumer.party(), no_ack=consumer.no_ack)
        lane.take(page, slot, size)
        if consumer.no_ack:
            lane.settle(page, slot, size)
            consumer.take(message, None, redelivered=redelivered)
        else:
            self.unacked += 1
            self.unacked_bytes += size
            consumer.take(message, Delivery(self, page, slot, size), redelivered=redelivered)

    def _is_behind(self) -> bool:
        """While a target refuses its letters, or the disk is full, they may never leave."""
        if self._is_copying() and not self.vhost.store.space.full:
            return True
        if self.refused_letter_count() or self.vhost.store.space.full:
            return False
        if self.deleted:
            return self in self.host.deleted_queues
        if self.dead_letters is not None and self.dead_letters.due:
            return True
        has_exchange = self.options.dead_letter_exchange is not None
        return has_exchange and expiry.has_dead(self, self.scheduler.now_ms)

    def _is_copying(self) -> bool:
        return self.history is not None and self.history.bodies.is_copying

    def _note_demand(self) -> None:
        for lane in self.lanes:
            lane.in_demand = bool(self.consumers.all)
        self.note_use()

    def _call_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter()

    def _call_watchers(self) -> None:
        watchers, self._watchers = self._watchers, None
        for watcher in watchers or ():
            watcher()
