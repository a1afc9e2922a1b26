"""Who has logged in, who has tried to, and the hash of a password."""

from msgspec import Struct

from leveret.broker.auth.attempts import LoginAttempts, Tally
from leveret.broker.auth.login import Login, LoginRefused, Peer
from leveret.broker.auth.principal import INTERNAL
from leveret.broker.definitions.exporting import Json
from leveret.broker.management.api.nodes import check_node
from leveret.broker.management.http import guard
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import rows
from leveret.broker.management.http.routes import ApiRoutes, Level

routes = ApiRoutes()

_ATTEMPTS = "/api/auth/attempts/{node}"


class _Credentials(Struct):
    username: str
    password: str


@routes.get("/api/whoami", Level.MANAGEMENT)
async def whoami(call: Call) -> object:
    is_internal = call.user.backend == INTERNAL
    user = {"name": call.user.name, "tags": call.user.tags, "is_internal_user": is_internal}
    minutes = call.context.server.settings.management_session_timeout
    return user | {"login_session_timeout": minutes} if minutes else user


@routes.post("/api/auth/check", Level.ADMINISTRATOR)
async def check_login(call: Call) -> object:
    """What the backends make of a name and a password."""
    given = call.body(_Credentials)
    peer = Peer("127.0.0.1", True) if call.is_owner else guard.peer_of(call.context, call.request)
    login = Login(peer, "PLAIN", given.username, given.password)
    try:
        user = await guard.authenticate(call.context, login)
    except LoginRefused as refusal:
        return {"accepted": False, "reason": refusal.reason}
    return {"accepted": True, "name": user.name, "backend": user.backend, "tags": user.tags}


@routes.delete("/api/auth/cache", Level.ADMINISTRATOR)
async def clear_cache(call: Call) -> None:
    call.runtime.hub.authenticator.clear_cache()
    call.audit("logins.cache.cleared", name=call.context.node_name)


@routes.get(_ATTEMPTS, Level.MONITORING)
async def list_attempts(call: Call) -> object:
    tallies = _attempts(call).by_protocol.items()
    return await rows(call, [_describe(tally, name) for name, tally in tallies], "protocol")


@routes.get(_ATTEMPTS + "/source", Level.MONITORING)
async def list_attempts_by_source(call: Call) -> object:
    described = [
        _describe(tally, source.protocol) | {"remote_address": source.host, "username": source.user}
        for source, tally in _attempts(call).by_source.items()
    ]
    return await rows(call, described, "username")


@routes.delete(_ATTEMPTS, Level.MONITORING)
@routes.delete(_ATTEMPTS + "/source", Level.MONITORING)
async def forget_attempts(call: Call) -> None:
    attempts = _attempts(call)
    attempts.by_protocol.clear()
    attempts.by_source.clear()
    call.audit("logins.reset", name=call.path["node"])


@routes.get("/api/auth/hash_password/{password}", Level.ADMINISTRATOR)
async def show_hash(call: Call) -> object:
    return {"ok": (await call.runtime.hasher.from_text(call.path["password"])).hash}


def _attempts(call: Call) -> LoginAttempts:
    """Clients log in only to a cluster's leader."""
    check_node(call)
    is_ours = call.path["node"] == call.context.node_name
    return call.runtime.hub.login_attempts if is_ours else LoginAttempts()


def _describe(tally: Tally, protocol: str) -> Json:
    return {
        "protocol": protocol,
        "auth_attempts": tally.succeeded + tally.failed,
        "auth_attempts_succeeded": tally.succeeded,
        "auth_attempts_failed": tally.failed,
    }
