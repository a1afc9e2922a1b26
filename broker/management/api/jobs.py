"""Moves and replays. They outlast the request that starts them. A restart leaves their record."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from leveret.broker.auth.principal import Principal
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.operations.moves import FAILED, RUNNING, Move
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.context import Context, Job
from leveret.broker.management.http.filters import Conditions, IdList, selection_to_move
from leveret.broker.management.http.replies import Refusal, not_authorised, not_found, reply
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.impact import previews
from leveret.storage.errors import StorageError

log = logging.getLogger("leveret.management")
routes = ApiRoutes()

_RUNNING_PER_USER = 16
_RECORD_EVERY_S = 1.0


class _Replay(Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt `count` would otherwise move everything."""

    count: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    allow_transient: bool = False
    ids: IdList | None = None
    filter: Conditions | None = None


class _Move(_Replay):
    destination: str


@routes.post("/api/queues/{vhost}/{queue}/move", Level.MANAGEMENT)
async def start_move(call: Call) -> object:
    order = call.body(_Move)
    return _start(call, order, order.destination)


@routes.post("/api/queues/{vhost}/{queue}/replay", Level.MANAGEMENT)
async def start_replay(call: Call) -> object:
    return _start(call, call.body(_Replay), None)


@routes.post("/api/queues/{vhost}/{queue}/move/preview", Level.MANAGEMENT)
async def preview_move(call: Call) -> object:
    destination = call.session().vhost.queue(call.body(_Move).destination)
    return {"warnings": list(previews.of_move(destination))}


@routes.post("/api/queues/{vhost}/{queue}/replay/preview", Level.MANAGEMENT)
async def preview_replay(call: Call) -> object:
    source, chosen = call.session().vhost.queue(call.path["queue"]), call.body(_Replay).filter
    return {"warnings": await previews.of_replay(source, chosen.died_in if chosen else None)}


@routes.get("/api/jobs", Level.MANAGEMENT)
async def list_jobs(call: Call) -> object:
    if not call.sees_all:  # So that a backend is asked about them all at once.
        call.open_to([record["vhost"] for record in call.context.job_log.records.values()])
    found = (_current(call, job_id) for job_id in reversed(call.context.job_log.records))
    return [described for described in found if described is not None]


@routes.get("/api/jobs/{job}", Level.MANAGEMENT)
async def show_job(call: Call) -> object:
    return _find(call)


@routes.delete("/api/jobs/{job}", Level.MANAGEMENT)
async def cancel_job(call: Call) -> None:
    described = _find(call)
    job = call.context.jobs.get(described["id"])
    is_own = job.owner.is_same(call.user) if job else described["user"] == call.user.name
    if not (is_own or Level.ADMINISTRATOR.admits(call.user)):
        raise not_authorised(f"only '{described['user']}' or an administrator may cancel this job")
    if job is not None:
        job.move.cancel()


def _start(call: Call, order: _Replay, destination: str | None) -> object:
    alarms = call.runtime.hub.alarms
    start = partial(
        Move,
        call.session(),
        call.path["queue"],
        destination,
        lambda: alarms.reason,
        count=order.count,
        allow_transient=order.allow_transient,
        selection=selection_to_move(call, order.ids, order.filter),
    )
    return start_job(call, start)


def start_job(call: Call, start: Callable[[], Move]) -> object:
    _check_room(call.context.jobs, call.user)
    move = start()
    job = _register(call, move)
    log.info(
        "user %r started job %s in vhost %r, to %s messages from %r to %s",
        *(call.user.name, job.id, move.source.vhost.name, move.kind(), move.source.name),
        "where they died" if move.destination is None else repr(move.destination.name),
    )
    return reply(_describe(job), 202)


def _register(call: Call, move: Move) -> Job:
    """Its record reaches the disk no later than anything that it does."""
    context = call.context
    job = Job(secrets.token_hex(6), call.user, move, call.node.scheduler.now_ms)
    context.jobs[job.id] = job
    _record(context, job)
    context.tasks.spawn(call.runtime, _keep_recording(context, job))
    return job


async def _keep_recording(context: Context, job: Job) -> None:
    runtime = context.server.runtime
    with suppress(StorageError):
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECORD_EVERY_S):
                    await runtime.until(lambda: job.move.state != RUNNING)
            if job.move.state == FAILED and runtime.node.stopping:
                return  # It is found interrupted, as after a crash.
            _record(context, job)
            if job.move.state != RUNNING:
                return


def _record(context: Context, job: Job) -> None:
    for dropped in context.job_log.save(_describe(job)):
        context.jobs.pop(dropped, None)


def _check_room(jobs: dict[str, Job], owner: Principal) -> None:
    running = sum(job.owner.is_same(owner) and job.move.state == RUNNING for job in jobs.values())
    if running >= _RUNNING_PER_USER:
        raise Refusal(429, "too_many_requests", f"this user is running {running} jobs already")


def _find(call: Call) -> Json:
    described = _current(call, call.path["job"])
    if described is None:
        raise not_found("there is no such job, or it ended too long ago")
    return described


def _current(call: Call, job_id: str) -> Json | None:
    """None unless there is such a job, and the user may see it."""
    job, record = call.context.jobs.get(job_id), call.context.job_log.records.get(job_id)
    if record is None:
        return None
    is_own = job is not None and job.owner.is_same(call.user)
    if not (is_own or call.sees_all or call.user.may_enter(record["vhost"])):
        return None
    return record if job is None else _describe(job)


def _describe(job: Job) -> Json:
    move = job.move
    return {
        "id": job.id,
        "kind": move.kind(),
        "user": job.owner.name,
        "started_at": job.started_ms,
        "vhost": move.source.vhost.name,
        "source": move.source.name,
        "destination": None if move.destination is None else move.destination.name,
        "state": move.state,
        "waiting": move.waiting or None,
        "total": move.total,
        "passed": move.passed,
        "moved": move.moved,
        "refused": move.refused,
        "skipped": move.skipped,
        "reasons": move.reasons,
        "error": move.error,
    }
