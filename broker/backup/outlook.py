"""What time has done to a restored folder's messages, and what it will do once a broker starts."""

from collections.abc import Iterator
from dataclasses import dataclass

from leveret.broker.engine.messages.x_death import EXPIRED
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.dead_letters import would_be_taken
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER


@dataclass
class Outlook:
    """Of a queue, a stream, a history, or a delayed exchange, whose deadlines are due times."""

    vhost: str
    kind: str
    name: str
    messages: int
    overdue: int = 0
    """The messages that are past their deadline."""
    later: int = 0
    """Those whose deadline is yet to come."""
    next_ms: int | None = None
    """The first and the last of those deadlines."""
    last_ms: int | None = None
    dead_letter_exchange: str | None = None
    at_risk: int = 0
    """The overdue messages that it routes to no queue, or to a full one."""
    expires_ms: int | None = None
    """How long a queue itself lasts if nobody uses it, or how far back a history goes."""

    def count(self, deadline_ms: int, now_ms: int) -> None:
        if deadline_ms <= now_ms:
            self.overdue += 1
        elif deadline_ms != NEVER:
            self.later += 1
            self.next_ms = min(self.next_ms or NEVER, deadline_ms)
            self.last_ms = max(self.last_ms or 0, deadline_ms)


def outlooks(vhost: VirtualHost, now_ms: int) -> Iterator[Outlook]:
    """For each thing that time will change. It waits for the disk, so no broker may be running."""
    for _, queue in sorted(vhost.queues.items()):
        outlook = _of_queue(queue, now_ms)
        if outlook.overdue or outlook.later or outlook.expires_ms:
            yield outlook
    for name, exchange in sorted(vhost.exchanges.items()):
        if exchange.delay_queue is not None and exchange.delay_queue.ready_count():
            yield _of_delays(name, exchange.delay_queue, now_ms)
    for history in vhost.histories.of(vhost):
        yield Outlook(vhost.name, "history", history.name, 0, expires_ms=history.age_ms)


def message_count(queue: BaseQueue) -> int:
    """With those that wait for a retry, or for a transaction to finish."""
    return sum(page.live for page in _pages(queue))


def _of_queue(queue: Queue, now_ms: int) -> Outlook:
    options = queue.options
    kind = "stream" if options.type.is_log else "queue"
    outlook = Outlook(queue.vhost.name, kind, queue.name, message_count(queue))
    outlook.dead_letter_exchange = options.dead_letter_exchange
    outlook.expires_ms = options.expires_ms if options.expires_ms > 0 else None
    may_lose_letters = options.dead_letter_exchange is not None and not options.at_least_once
    for page in _pages(queue):
        if queue.ttl_history is not None or options.ttl_ms >= 0 or page.min_ttl_ms >= 0:
            for slot in _loaded_slots(queue, page):
                deadline_ms = queue.deadline_ms(page, slot)
                outlook.count(deadline_ms, now_ms)
                if deadline_ms <= now_ms and may_lose_letters:
                    outlook.at_risk += not would_be_taken(queue, page.message(slot), EXPIRED)
    return outlook


def _of_delays(name: str, queue: BaseQueue, now_ms: int) -> Outlook:
    outlook = Outlook(queue.vhost.name, "exchange", name, message_count(queue))
    for page in _pages(queue):
        for slot in _loaded_slots(queue, page):
            outlook.count(page.message(slot).time_ms, now_ms)
    return outlook


def _pages(queue: BaseQueue) -> Iterator[Page]:
    return (page for lane in queue.lanes for page in lane.pages)


def _loaded_slots(queue: BaseQueue, page: Page) -> list[int]:
    queue.vhost.store.pager.load_now(page)
    return [slot for slot, state in enumerate(page.copy_states()) if state]
