"""The one path that every request takes to its handler, and every error to its answer."""

import asyncio
import io
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote_to_bytes

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from leveret.broker.auth.principal import Principal
from leveret.broker.definitions.reading import DefinitionsError
from leveret.broker.engine.core.events import THE_OWNER, Actor
from leveret.broker.engine.operations.admin import find_user
from leveret.broker.management.http import guard
from leveret.broker.management.http.acting import Acting
from leveret.broker.management.http.asking import answered, until_answered
from leveret.broker.management.http.bodies import await_room
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.owner import owner_of
from leveret.broker.management.http.parts import ADMITTED_HEADER
from leveret.broker.management.http.ports import ADMITTED
from leveret.broker.management.http.replies import (
    Refusal,
    bad_request,
    not_found,
    refusal_for,
    reply,
)
from leveret.broker.management.http.routes import ApiRoute, Level
from leveret.broker.server.doors import OWNER
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import Waking
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.strings import printable, to_text
from leveret.storage.errors import StorageError

log = logging.getLogger("leveret.management")


def middleware(runtime: Runtime) -> Middleware:
    """It keeps the runtime awake for a handler, whatever that awaits."""

    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        return await Waking(runtime, _answer_errors(runtime, request, handler))

    return answer


async def dispatch(context: Context, route: ApiRoute, request: web.Request) -> web.StreamResponse:
    guard.check_origin(context, request)
    user = await guard.log_in(context, request)
    guard.count_login(context, request, user.name, succeeded=True)
    await answered(guard.authorise, user, route, request.match_info.get("vhost"))
    context.acceptor.note_login(request.transport)
    data = b""
    if request.body_exists:
        data = await read_body(context, request, route.max_body_bytes)
        user = await guard.log_in_again(context, request, user)
        await answered(guard.authorise, user, route, request.match_info.get("vhost"))
    return await _handle(route, Call(context, request, user, data))


async def dispatch_for_owner(
    context: Context, route: ApiRoute, request: web.Request
) -> web.StreamResponse:
    """Only the control socket leads here, so there is no login, and no web page to fear."""
    data = await read_body(context, request, route.max_body_bytes) if request.body_exists else b""
    return await _handle(route, Call(context, request, owner_of(context.server.runtime.node), data))


async def dispatch_part(
    context: Context, route: ApiRoute, request: web.Request
) -> web.StreamResponse:
    """Shard 0 has let the request in. As a rule, its user logs in here too."""
    node, admitted = context.server.runtime.node, request.headers.get(ADMITTED_HEADER)
    data = await read_body(context, request, route.max_body_bytes) if request.body_exists else b""
    if (peer := ADMITTED.get()) is not None and peer.name == OWNER.name:
        user: Principal = owner_of(node)
    elif admitted is not None:
        user = find_user(node, to_text(unquote_to_bytes(admitted)))
    else:
        user = await guard.log_in(context, request)
        await answered(guard.authorise, user, route, request.match_info.get("vhost"))
    return await _handle(route, Call(context, request, user, data, is_part=True))


async def _handle(route: ApiRoute, call: Call) -> web.StreamResponse:
    host = guard.peer_of(call.context, call.request).name
    actor = Actor(call.user.name, "http", host, call.user.backend)
    if call.is_owner:
        actor = Actor(THE_OWNER, "control")
    result = await Acting(call.runtime, actor, until_answered(partial(route.handler, call)))
    if route.method != "GET":
        await call.runtime.until(lambda: not call.node.catalog.unsaved)
        await call.runtime.commit(call.node.catalog.position)
        if director := call.context.director():
            await director.await_others()
        # Changes are worth a line. The POSTs that anyone may send are mostly publishes and gets.
        is_routine = route.method == "POST" and route.level == Level.MANAGEMENT
        level = logging.DEBUG if is_routine or call.is_part else logging.INFO
        path = printable(call.request.rel_url.raw_path)
        caller = "control socket" if call.is_owner else f"{host}: user {call.user.name!r}"
        log.log(level, "%s: %s %s", caller, route.method, path)
    if isinstance(result, web.StreamResponse):
        return result
    return web.Response(status=204) if result is None else reply(result)


async def read_body(context: Context, request: web.Request, max_bytes: int) -> bytes:
    await await_room(context.server.runtime, request, max_bytes)
    try:
        async with asyncio.timeout(context.server.settings.body_timeout / 1000):
            if request.content_type == "multipart/form-data":
                return await _read_file_field(request, max_bytes)
            return await _gather(request.content.readany, max_bytes)
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise web.HTTPBadRequest from None


async def _gather(read: Callable[[], Awaitable[bytes]], max_bytes: int) -> bytes:
    """A BytesIO hands over its buffer, where aiohttp's own `read` ends with a copy of it all."""
    data = io.BytesIO()
    while chunk := await read():
        data.write(chunk)
        if data.tell() > max_bytes:
            raise web.HTTPRequestEntityTooLarge(max_bytes, data.tell())
    return data.getvalue()


async def _read_file_field(request: web.Request, max_bytes: int) -> bytes:
    """Definitions may be uploaded as a form, as by `curl -F file=@definitions.json`."""
    try:
        async for part in await request.multipart():
            if isinstance(part, BodyPartReader) and part.name == "file":
                return await _gather(part.read_chunk, max_bytes)
    except (ValueError, AssertionError, RuntimeError) as error:  # aiohttp raises all three.
        raise bad_request(f"invalid form: {error}") from None
    raise bad_request("the form has no field named 'file'")


async def _answer_errors(
    runtime: Runtime, request: web.Request, handler: Handler
) -> web.StreamResponse:
    try:
        return await handler(request)
    except guard.LoginFailed as refusal:
        response = refusal.response()
        if "X-Requested-With" not in request.headers:  # The UI has a login form of its own.
            response.headers["WWW-Authenticate"] = refusal.challenge
        return response
    except Refusal as refusal:
        return refusal.response()
    except AmqpError as error:
        return refusal_for(error, request.method).response()
    except DefinitionsError as error:
        return bad_request(str(error)).response()
    except web.HTTPNotFound:
        return not_found("there is no such route").response()
    except web.HTTPError as error:
        name = error.reason.lower().replace(" ", "_")
        response = Refusal(error.status, name, error.text or error.reason).response()
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except StorageError as error:
        return Refusal(503, "service_unavailable", str(error)).response()
    except Exception as bug:
        runtime.fail_if_fatal(bug)
        log.exception("%s %s: internal error", request.method, printable(request.rel_url.raw_path))
        return Refusal(500, "internal_error", "see the broker's log").response()
