"""What happened to messages, and bringing them back, which RabbitMQ has no routes for."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from leveret.broker.auth.principal import READ
from leveret.broker.auth.questions import Survey
from leveret.broker.engine.history.history import History
from leveret.broker.engine.history.search import Query
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.messages.ids import parse_id
from leveret.broker.engine.operations.looking_back import gaps_of
from leveret.broker.engine.operations.rewind import Rewind, histories_to_rewind
from leveret.broker.management.api.jobs import start_job
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.filters import Conditions, Time, parse_time
from leveret.broker.management.http.replies import bad_request
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.impact import previews
from leveret.broker.management.pacing import paced
from leveret.broker.management.wording import duration, utc_time
from leveret.broker.server.looking_back import look_up
from leveret.storage.sizes import NEVER

routes = ApiRoutes()


class _Query(Struct, forbid_unknown_fields=True):
    """A misspelt id would otherwise match everything."""

    message_id: str | None = None
    correlation_id: str | None = None
    id: str | None = None
    queue: str | None = None
    since: Time | None = None
    until: Time | None = None
    cursor: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    limit: Annotated[int, Meta(ge=1, le=5000)] = 1000


class _Rewind(Conditions):
    """Its span is of when messages left. Other conditions go beside that, or as for a move."""

    filter: Conditions | None = None
    destination: str | None = None
    allow_transient: bool = False


@routes.get("/api/history/{vhost}", Level.MANAGEMENT)
async def show_history(call: Call) -> object:
    session, given, now_ms = call.session(), call.query(_Query), call.node.scheduler.now_ms
    if given.queue is not None:
        session.access.check(READ, "queue", given.queue)
    query = Query(
        given.message_id,
        given.correlation_id,
        None if given.id is None else parse_id(given.id),
        given.queue,
        0 if given.since is None else parse_time(given.since, now_ms),
        NEVER if given.until is None else parse_time(given.until, now_ms),
        given.cursor,
        given.limit,
    )
    readable = Survey(session.may_read)  # The search cannot wait for a backend.
    found = await look_up(call.runtime, session.vhost, query, readable.allows)
    events = found.events()
    readable.finish()
    return {
        "events": [
            {name: value for name, value in event._asdict().items() if value is not None}
            async for event in paced(events)
        ],
        "gaps": [gap._asdict() for gap in found.gaps()],
        "cursor": str(found.search.cursor) if found.search.cursor else None,
        "queues": len({history.name for history in found.histories}),
    }


@routes.post("/api/queues/{vhost}/{queue}/rewind", Level.MANAGEMENT)
async def start_rewind(call: Call) -> object:
    session, order, alarms = call.session(), call.body(_Rewind), call.runtime.hub.alarms
    wanted = _filter(call, order)
    return start_job(
        call,
        lambda: Rewind(
            session,
            call.path["queue"],
            order.destination,
            lambda: alarms.reason,
            wanted,
            allow_transient=order.allow_transient,
        ),
    )


@routes.post("/api/queues/{vhost}/{queue}/rewind/preview", Level.MANAGEMENT)
async def preview_rewind(call: Call) -> object:
    session, order, name = call.session(), call.body(_Rewind), call.path["queue"]
    wanted, histories = _filter(call, order), histories_to_rewind(session, name)
    warnings = dict.fromkeys(
        f"Messages that left before {utc_time(until_ms)} may be missing, as {reason}."
        for history in histories
        for until_ms, reason in _losses(history)
        if until_ms > wanted.since_ms
    )
    destination = session.vhost.queue(name if order.destination is None else order.destination)
    return {"warnings": [*warnings, *previews.of_move(destination)]}


def _losses(history: History) -> Iterator[tuple[int, str]]:
    """Up to what time bodies may be missing, and why."""
    too_old_ms = history.horizon_ms() - 1
    if history.began_ms <= too_old_ms:
        yield too_old_ms, f"the history keeps only {duration(history.age_ms)}"
    for gap in gaps_of(history, history.lost_bodies):
        yield gap.until, gap.reason


def _filter(call: Call, order: _Rewind) -> MessageFilter:
    if order.since is None:
        raise bad_request("a rewind needs `since`: a time, or an interval such as 2h")
    conditions: Conditions = order
    if order.filter is not None:
        beside = replace(order, since=None, until=None).to_filter(0)
        if not beside.is_empty() or (order.filter.since, order.filter.until) != (None, None):
            raise bad_request("give `since` and `until` beside `filter`, and all else in it")
        conditions = replace(order.filter, since=order.since, until=order.until)
    wanted = conditions.to_filter(call.node.scheduler.now_ms)
    if wanted.until_ms <= wanted.since_ms:
        raise bad_request("`until` must be later than `since`")
    return wanted
