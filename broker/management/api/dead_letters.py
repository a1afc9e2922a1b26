"""What a dead-letter queue holds, summed up, and which queues send their dead letters where."""

from dataclasses import asdict, dataclass

from msgspec import Struct

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.arguments.rules import AGE, NAME, age_ms
from leveret.broker.engine.messages.x_death import last_death
from leveret.broker.engine.queues.browse import Browsed
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.queues.selection import READY
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.replies import bad_request
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.scanning import browser_for, filter_in_query, scan
from leveret.broker.management.impact.previews import dead_letter_targets
from leveret.broker.management.pacing import paced

routes = ApiRoutes()

_MOST_GROUPS = 1000
_MOST_SOURCES = 20


class _Summary(Struct):
    period: str = "1h"


class _Routes(Struct):
    queue: str | None = None


@dataclass
class _Group:
    """Its `died_in`, `reason`, `since` and `until` are a filter that chooses just its messages."""

    died_in: str | None
    reason: str | None
    period_start: int
    since: int
    until: int
    messages: int = 0
    message_bytes: int = 0


@routes.get("/api/queues/{vhost}/{queue}/dead-letters", Level.MANAGEMENT)
async def sum_up(call: Call) -> object:
    """Of the part that this request scans. A client adds up the answers to follow its cursor."""
    period = call.query(_Summary).period
    wanted = filter_in_query(call, _Summary)
    browser = browser_for(call, wanted, [READY])
    if not AGE.allows(period):
        raise bad_request(f"period must be {AGE.expected}")
    total, period_ms = browser.count(), age_ms(period)
    groups: dict[tuple[str | None, str | None, int], _Group] = {}

    def take(found: Browsed) -> bool:
        time_ms = found.enqueued_ms
        key = *_cause_of(found), time_ms - time_ms % period_ms
        if key not in groups:
            groups[key] = _Group(*key, time_ms, time_ms + 1)
        group = groups[key]
        group.since, group.until = min(group.since, time_ms), max(group.until, time_ms + 1)
        group.messages += 1
        group.message_bytes += len(found.message.body)
        return len(groups) < _MOST_GROUPS

    progress = await scan(call, browser, take)
    return {"total": total, "groups": [asdict(group) for group in groups.values()], **progress}


@routes.get("/api/dead-letter-routes", Level.MANAGEMENT)
@routes.get("/api/dead-letter-routes/{vhost}", Level.MANAGEMENT)
async def list_routes(call: Call) -> object:
    name = call.query(_Routes).queue
    return [route for vhost in call.vhosts() for route in await _routes_in(vhost, name)]


def _cause_of(found: Browsed) -> tuple[str | None, str | None]:
    death = last_death(found.message)
    queue, reason = death.get("queue"), death.get("reason")
    is_dead_letter = queue and reason and NAME.allows(queue) and NAME.allows(reason)
    return (str(queue), str(reason)) if is_dead_letter else (None, None)


async def _routes_in(vhost: VirtualHost, name: str | None) -> list[Json]:
    """One for each dead-letter exchange and key in use, or for those that a queue has part in."""
    senders: dict[tuple[str, str | None], list[Queue]] = {}
    async for queue in paced(list(vhost.queues.values())):
        if (exchange := queue.options.dead_letter_exchange) is not None:
            senders.setdefault((exchange, queue.options.dead_letter_key), []).append(queue)
    found = []
    async for (exchange, key), queues in paced(senders.items()):
        sources = sorted((each.name for each in queues), key=lambda each: (each != name, each))
        targets = sorted(each.name for each in dead_letter_targets(queues[0]))
        if name is None or name == sources[0] or name in targets:
            route = {"vhost": vhost.name, "exchange": exchange, "routing_key": key}
            ends = {"sources": sources[:_MOST_SOURCES], "targets": targets}
            found.append({**route, **ends, "source_count": len(sources)})
    return found
