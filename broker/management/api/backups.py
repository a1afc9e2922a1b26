"""Taking a backup, and resuming the links that a restore has paused."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from aiohttp import web

from leveret.broker.auth import passwords
from leveret.broker.auth.passwords import Password
from leveret.broker.auth.principal import Principal
from leveret.broker.auth.users import User
from leveret.broker.backup.taking import STALL_S, Backup
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.core.events import Actor
from leveret.broker.links.pauses import LinkName
from leveret.broker.management.http import guard
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.context import Context, Ticket
from leveret.broker.management.http.listing import rows
from leveret.broker.management.http.parts import Part, open_part, unavailable
from leveret.broker.management.http.replies import Refusal, bad_request, encode, not_found, reply
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.server.doors import OWNER
from leveret.storage.formats.backup import BackupError, Base
from leveret.storage.sizes import MIB

routes = ApiRoutes()

DOWNLOAD = "/api/backup/tickets/{ticket}"
_TICKET_S = 30
_MOST_TICKETS = 100
_LINGER_S = 5


@routes.get("/api/backup", Level.ADMINISTRATOR)
@routes.post("/api/backup", Level.ADMINISTRATOR, max_body_bytes=32 * MIB)
async def take_backup(call: Call) -> object:
    """A POST's body makes it incremental."""
    backup = Backup(call.node.events.actor, call.body(Base))
    return await _stream(call.context, call.request, call.user, backup)


@routes.get("/api/backups", Level.ADMINISTRATOR)
async def list_backups(call: Call) -> object:
    backups = call.context.backups
    newest_first = sorted([*backups.running, *backups.ended], key=lambda each: -each.started_ms)
    return [_describe(each) for each in newest_first]


@routes.post("/api/backup/tickets", Level.ADMINISTRATOR)
async def issue_ticket(call: Call) -> object:
    """A browser adds no login to a download, and would keep in memory whatever a page fetches."""
    tickets, token = call.context.tickets, secrets.token_urlsafe(32)
    tickets[token] = Ticket(call.user, _password(call.user), time.monotonic() + _TICKET_S)
    if len(tickets) > _MOST_TICKETS:
        del tickets[next(iter(tickets))]
    return reply({"ticket": token}, 201)


async def download(context: Context, request: web.Request) -> web.StreamResponse:
    """The ticket stands for a login, once."""
    guard.check_origin(context, request, needs_login=False)
    ticket = context.tickets.pop(request.match_info["ticket"], None)
    if ticket is None or not _is_good(context, ticket):
        raise Refusal(403, "forbidden", "this ticket is unknown, used or out of date")
    context.acceptor.note_login(request.transport)
    host = guard.peer_of(context, request).name
    actor = Actor(ticket.user.name, "http", host, ticket.user.backend)
    return await _stream(context, request, ticket.user, Backup(actor, Base()))


@routes.get("/api/paused-links", Level.POLICYMAKER)
@routes.get("/api/paused-links/{vhost}", Level.POLICYMAKER)
async def list_paused_links(call: Call) -> object:
    return await rows(call, [link._asdict() for link in _paused(call)])


@routes.delete("/api/paused-links", Level.POLICYMAKER)
@routes.delete("/api/paused-links/{vhost}", Level.POLICYMAKER)
async def resume_links(call: Call) -> None:
    call.context.links.resume(_paused(call))


@routes.delete("/api/paused-links/{vhost}/{component}/{name}", Level.POLICYMAKER)
async def resume_link(call: Call) -> None:
    link = LinkName(call.vhost().name, call.path["component"], call.path["name"])
    if link not in call.context.links.pauses:
        raise not_found(f"no paused {link.component} '{link.name}' in vhost '{link.vhost}'")
    call.context.links.resume([link])


def _paused(call: Call) -> list[LinkName]:
    is_admin = Level.ADMINISTRATOR.admits(call.user)
    names = [each.name for each in call.vhosts()]
    vhosts = set(names if is_admin else call.open_to(names))
    return [link for link in call.context.links.pauses if link.vhost in vhosts]


def _is_good(context: Context, ticket: Ticket) -> bool:
    user = ticket.user
    user.refresh()
    has_ended = (user.stored() or user).is_deleted or _has_expired(context, user)
    has_password = passwords.is_same(_password(user), ticket.password)
    is_unchanged = has_password and Level.ADMINISTRATOR.admits(user)
    return is_unchanged and not has_ended and time.monotonic() < ticket.deadline_s


def _password(user: Principal) -> Password:
    stored = user.stored()
    return stored.password if isinstance(stored, User) else Password()


def _has_expired(context: Context, user: Principal) -> bool:
    return user.has_expired(context.server.runtime.node.scheduler.now_ms)


async def _stream(
    context: Context, request: web.Request, user: Principal, backup: Backup
) -> web.StreamResponse:
    name = f"leveret-{datetime.fromtimestamp(backup.started_ms / 1000, UTC):%Y%m%dT%H%M%SZ}.backup"
    response = web.StreamResponse(
        headers={
            "Content-Type": "application/octet-stream",
            "Content-Disposition": f'attachment; filename="{name}"',
            "X-Accel-Buffering": "no",  # Or nginx would keep a copy in a file of its own.
        }
    )

    async def send(data: bytes) -> None:
        if _has_expired(context, user):
            raise BackupError(f"the credentials of user '{user.name}' have expired")
        if not response.prepared:
            await response.prepare(request)
        await response.write(data)

    try:
        if request.method != "HEAD":
            async with _of_other_shards(context, request, backup.base) as parts:
                await context.backups.take(backup, send)
                for part in parts:
                    async for piece in part.pieces():
                        async with asyncio.timeout(STALL_S):
                            await send(piece)
    except (BackupError, OSError):
        if not response.prepared:
            raise
        if (transport := request.transport) is not None:  # No last chunk, so clients see it fail.
            transport.close()
            asyncio.get_running_loop().call_later(_LINGER_S, transport.abort)
    else:
        if response.prepared:
            with suppress(ConnectionError):
                await response.write_eof()  # Now, as a POST's answer waits for commits.
    return response


@asynccontextmanager
async def _of_other_shards(
    context: Context, request: web.Request, base: Base
) -> AsyncIterator[list[Part]]:
    """Each has taken its snapshot, and no virtual host moves for the length of the block."""
    shard, director = context.server.runtime.shard, context.director()
    count = context.server.settings.shards
    if len(base.others) >= count:
        raise bad_request("the earlier backup has more shards than this broker; take a full one")
    if shard is None or director is None:
        yield []
        return
    async with director.steady():
        try:
            parts = [await open_part(shard, number, OWNER) for number in range(1, count)]
            for part, earlier in zip(parts, base.others + [Base()] * count, strict=False):
                part.send(request, "/api/backup", encode(earlier), "POST")
            for part in parts:
                await part.await_head()
                if part.status != 200:
                    raise BackupError(f"shard {part.shard}: {(await part.json())['reason']}")
        except OSError as error:
            raise unavailable(error) from None
        yield parts


def _describe(backup: Backup) -> Json:
    return {
        "user": backup.actor.user,
        "started": backup.started_ms,
        "incremental": bool(backup.base.chain),
        "state": backup.state,
        "progress": backup.progress(),
        "sent_bytes": backup.sent_bytes,
        "error": backup.error,
    }
