"""Moves and replays. They outlast the request that starts them, but not a restart."""

import logging
import secrets
from typing import Annotated

from msgspec import Meta, Struct

from leveret.broker.auth.users import User
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.operations.moves import RUNNING, Move
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.context import Job
from leveret.broker.management.http.replies import Refusal, not_authorised, not_found, reply
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.impact import previews

log = logging.getLogger("leveret.management")
routes = ApiRoutes()

_RUNNING_PER_USER = 16
_ENDED_KEPT = 100


class _Replay(Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt `count` would otherwise move everything."""

    count: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    allow_transient: bool = False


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
    return {"warnings": await previews.of_replay(call.session().vhost.queue(call.path["queue"]))}


@routes.get("/api/jobs", Level.MANAGEMENT)
async def list_jobs(call: Call) -> object:
    return [_describe(job) for job in reversed(call.context.jobs.values()) if _sees(call, job)]


@routes.get("/api/jobs/{job}", Level.MANAGEMENT)
async def show_job(call: Call) -> object:
    return _describe(_find(call))


@routes.delete("/api/jobs/{job}", Level.MANAGEMENT)
async def cancel_job(call: Call) -> None:
    job = _find(call)
    if job.owner is not call.user and not Level.ADMINISTRATOR.admits(call.user):
        raise not_authorised(f"only '{job.owner.name}' or an administrator may cancel this job")
    job.move.cancel()


def _start(call: Call, order: _Replay, destination: str | None) -> object:
    jobs, alarms = call.context.jobs, call.runtime.hub.alarms
    _make_room(jobs, call.user)
    move = Move(
        call.session(),
        call.path["queue"],
        destination,
        lambda: alarms.reason,
        count=order.count,
        allow_transient=order.allow_transient,
    )
    job = Job(secrets.token_hex(6), call.user, move)
    jobs[job.id] = job
    log.info(
        "user %r started job %s in vhost %r, to move messages from %r to %s",
        *(call.user.name, job.id, move.source.vhost.name, move.source.name),
        "where they died" if destination is None else repr(destination),
    )
    return reply(_describe(job), 202)


def _make_room(jobs: dict[str, Job], owner: User) -> None:
    ended = [job for job in jobs.values() if job.move.state != RUNNING]
    for job in ended[:-_ENDED_KEPT]:
        del jobs[job.id]
    running = sum(job.owner is owner and job.move.state == RUNNING for job in jobs.values())
    if running >= _RUNNING_PER_USER:
        raise Refusal(429, "too_many_requests", f"this user is running {running} jobs already")


def _find(call: Call) -> Job:
    job = call.context.jobs.get(call.path["job"])
    if job is None or not _sees(call, job):
        raise not_found("there is no such job; a restart ends and forgets them all")
    return job


def _sees(call: Call, job: Job) -> bool:
    is_member = call.user.may_enter(job.move.source.vhost.name)
    return is_member or call.sees_all or job.owner is call.user


def _describe(job: Job) -> Json:
    move = job.move
    return {
        "id": job.id,
        "kind": "replay" if move.destination is None else "move",
        "user": job.owner.name,
        "vhost": move.source.vhost.name,
        "source": move.source.name,
        "destination": None if move.destination is None else move.destination.name,
        "state": move.state,
        "waiting": move.waiting or None,
        "total": move.total,
        "moved": move.moved,
        "refused": move.refused,
        "skipped": move.skipped,
        "reasons": move.reasons,
        "error": move.error,
    }
