"""What one user may see of the histories of a virtual host."""

from collections.abc import Callable
from typing import NamedTuple, final

from leveret.broker.engine.core.parties import read_party
from leveret.broker.engine.history import events
from leveret.broker.engine.history.events import Event
from leveret.broker.engine.history.history import History, Loss
from leveret.broker.engine.history.search import Query, Search
from leveret.broker.engine.messages.ids import format_id
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.storage.sizes import NEVER


class HistoryEvent(NamedTuple):
    """Something that happened to a message. Fields that do not apply are None."""

    time: int
    """In milliseconds since 1970."""
    queue: str
    event: str
    id: str | None
    """The broker's, which the message has in this queue only."""
    message_id: str | None
    correlation_id: str | None
    user: str | None
    connection: str | None
    client_name: str | None
    """The `connection_name` that the client gave."""
    consumer: str | None
    reason: str | None
    destination: str | None


class Gap(NamedTuple):
    """Events may be missing from this span of time, in this queue or else in all."""

    queue: str | None
    since: int
    until: int
    reason: str


@final
class LookUp:
    """Starts at once. Raises ChannelError for an id that no message can have."""

    def __init__(self, vhost: VirtualHost, query: Query, may_read: Callable[[str], bool]) -> None:
        self._vhost = vhost
        self._query = query
        self._may_read = may_read
        # A message is followed by the broker's id through other queues than the one asked about.
        name = query.queue if query.id is None else None
        named = [each for each in vhost.histories.of(vhost) if name in (None, each.name)]
        self.histories = [each for each in named if may_read(each.name)]
        self.search = Search(vhost, self.histories, query, may_read)

    def events(self) -> list[HistoryEvent]:
        """Once its search is done."""
        return [self._describe(each) for each in self.search.events if self._may_read(each.queue)]

    def gaps(self) -> list[Gap]:
        query, now_ms = self._query, self._vhost.scheduler.now_ms
        histories = [each for each in self.histories if query.queue in (None, each.name)]
        found = [gap for each in histories for gap in gaps_of(each, each.lost_events)]
        if histories:
            oldest_ms = min([max(each.horizon_ms(), each.began_ms) for each in histories])
            found += [
                Gap(None, max(since_ms, oldest_ms), until_ms, reason)
                for since_ms, until_ms, reason in self._vhost.histories.gaps
                if until_ms >= oldest_ms
            ]
        queue = self._vhost.queues.get(query.queue or "")
        is_off = not histories or (queue is not None and not queue.keeps_history())
        if query.queue is not None and is_off:  # Though a deleted one of its name may have had one.
            found.append(Gap(query.queue, min(query.since_ms, now_ms), now_ms, "history is off"))
        wanted = [
            gap for gap in found if gap.until >= query.since_ms and gap.since < query.until_ms
        ]
        return sorted(wanted, key=_until)

    def _describe(self, event: Event) -> HistoryEvent:
        who, identity = read_party(event.context), event.identity
        its_id = None if identity is None else identity.id
        if event.kind == events.FORWARDED:
            its_id = event.successor()
        is_moved = event.kind == events.MOVED and self._may_read(event.destination())
        return HistoryEvent(
            event.time_ms(),
            event.queue,
            events.NAMES[event.kind],
            None if its_id is None else format_id(its_id),
            None if identity is None else identity.message_id,
            None if identity is None else identity.correlation_id,
            who.user or None,
            who.connection or None,
            who.client_name or None,
            who.consumer or None,
            who.reason or None,
            event.destination() if is_moved else None,
        )


def gaps_of(history: History, loss: Loss) -> list[Gap]:
    """Of its events or its bodies, unless all that is lost would be too old by now."""
    since_ms = max(0, history.horizon_ms())
    until_ms = history.scheduler.now_ms if loss.until_ms == NEVER else loss.until_ms
    return [Gap(history.name, since_ms, until_ms, loss.reason)] if until_ms > since_ms else []


def _until(gap: Gap) -> int:
    return gap.until
