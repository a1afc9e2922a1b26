"""Finding a queue's messages wherever they wait, and removing one."""

from leveret.broker.auth.principal import READ
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.queues.browse import Browsed, Browser, Inbound
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.selection import (
    DELAYED,
    READY,
    RETRYING,
    Selection,
    state_at,
)
from leveret.broker.engine.routing.delays import DelayQueue
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import precondition_failed
from leveret.storage.formats.message import Message


def open_browser(session: Session, name: str, selection: Selection, offset: int = 0) -> Browser:
    queue = session.queue_to_read(name)
    delays = _delays_before(session.vhost, queue) if DELAYED in selection.states else []
    return Browser(queue, offset, selection, [_inbound(each, queue) for each in delays])


def remove(session: Session, queue: Queue, found: Browsed) -> bool:
    """Remove a message for good, with no dead letter. The queue must not be paused.

    Returns False if it is gone, or if someone has it: a consumer, or the queue that it is to go to.
    """
    session.access.check(READ, "queue", queue.name)
    if queue.type.is_log:
        raise precondition_failed(f"{queue.describe()} is a stream: nothing leaves it")
    if not found.lane.holds(found.seq):
        return False
    page = found.lane.pages[found.lane.find(found.seq)]
    slot, size = found.seq - page.first_seq, len(found.message.body)
    state = state_at(page, slot)
    if state not in (READY, RETRYING):
        return False
    if found.state == DELAYED:
        _delay_queue_to_change(session, found).remove(page, slot, size)
        return True
    if state == RETRYING:
        queue.open_retries().end_wait(page, slot, size)
    queue.remove(page, slot, size, session.producer.party)
    return True


def _delay_queue_to_change(session: Session, found: Browsed) -> DelayQueue:
    """Every queue that a delayed message is for would lose it."""
    number = found.lane.id // LANES_PER_QUEUE
    delays = next(each for each in _delay_queues(session.vhost) if each.id == number)
    for queue in delays.destinations(found.message):
        if isinstance(queue, Queue):
            session.access.check(READ, "queue", queue.name)
    return delays


def _inbound(delays: DelayQueue, queue: Queue) -> Inbound:
    def is_for_queue(message: Message) -> bool:
        return queue in delays.destinations(message)

    return Inbound(delays.lanes, is_for_queue)


def _delay_queues(vhost: VirtualHost) -> list[DelayQueue]:
    kept = [exchange.delay_queue for exchange in vhost.exchanges.values()]
    return [each for each in kept if isinstance(each, DelayQueue) and each.ready_count() > 0]


def _delays_before(vhost: VirtualHost, queue: Queue) -> list[DelayQueue]:
    return [each for each in _delay_queues(vhost) if _may_lead_to(vhost, each.exchange, queue)]


def _may_lead_to(vhost: VirtualHost, first: Exchange, queue: Queue) -> bool:
    exchanges = [first]
    seen: set[Resource] = {first}
    for exchange in exchanges:  # It grows meanwhile.
        reached = [binding.destination for binding in exchange.bindings.values()]
        if exchange.alternate in vhost.exchanges:
            reached.append(vhost.exchanges[exchange.alternate])
        if queue in reached or not exchange.name:
            return True
        for each in reached:
            if isinstance(each, Exchange) and each not in seen:
                seen.add(each)
                exchanges.append(each)
    return False
