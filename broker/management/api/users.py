"""Users, their limits, and their permissions."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from leveret.broker.auth.passwords import Given
from leveret.broker.auth.users import User
from leveret.broker.definitions.exporting import (
    Json,
    permission_entries,
    topic_permission_entries,
    user_entry,
)
from leveret.broker.definitions.importing import split_tags
from leveret.broker.definitions.schema import Tags
from leveret.broker.engine.operations import admin
from leveret.broker.management.api import protection
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.conditions import Current
from leveret.broker.management.http.listing import listing, rows, single
from leveret.broker.management.http.replies import bad_request, not_found, stored
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss

routes = ApiRoutes()


class _User(Struct):
    tags: Tags | None = None
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None


class _Names(Struct):
    users: list[str]


class Limit(Struct):
    value: int


class _Permissions(Struct):
    configure: str
    write: str
    read: str


class _TopicPermissions(Struct):
    exchange: str
    write: str
    read: str


@routes.get("/api/users", Level.ADMINISTRATOR)
async def list_users(call: Call) -> object:
    return await listing(call, _users(call), user_entry)


@routes.get("/api/users/without-permissions", Level.ADMINISTRATOR)
async def list_users_without_permissions(call: Call) -> object:
    return await listing(call, (user for user in _users(call) if not user.permissions), user_entry)


@routes.get("/api/users/{user}", Level.ADMINISTRATOR)
async def show_user(call: Call) -> object:
    return _current_user(call).show(single(call, user_entry(_user(call))))


@routes.put("/api/users/{user}", Level.ADMINISTRATOR)
async def put_user(call: Call) -> object:
    """A user that exists keeps its password, or its tags, if they are left out."""
    given, before = call.body(_User), call.node.users.get(call.path["user"])
    password = await call.runtime.hasher.choose(
        Given(given.password, given.password_hash, given.hashing_algorithm),
        before.password if before and not given.password else None,
    )
    existing = call.node.users.get(call.path["user"])  # The hash may have taken a while.
    _current_user(call).check(call)
    if existing is None and password is None:
        raise bad_request("a new user needs a password or a password_hash, which may be empty")
    tags = existing.tags if existing and given.tags is None else split_tags(given.tags or "")
    if existing is not None and not call.is_owner:
        protection.check_user_change(call.node, existing, tags, password)
    admin.put_user(call.node, call.path["user"], tags, password)
    return stored(is_new=existing is None)


@routes.delete("/api/users/{user}", Level.ADMINISTRATOR)
async def delete_user(call: Call) -> object:
    loss = _loss_of_user(call)
    _current_user(call).check(call)
    loss.check(call)
    admin.delete_user(call.node, call.path["user"])
    return loss.answer(call)


@routes.get("/api/users/{user}/preview", Level.ADMINISTRATOR)
async def preview_deletion(call: Call) -> object:
    return await previews.of_deletion(_loss_of_user(call))


@routes.post("/api/users/bulk-delete", Level.ADMINISTRATOR)
async def delete_users(call: Call) -> None:
    users = {call.node.users[name] for name in call.node.users.keys() & call.body(_Names).users}
    if not call.is_owner:
        protection.check_user_deletion(call.node, users)
    for user in users:
        admin.delete_user(call.node, user.name)


@routes.get("/api/user-limits", Level.ADMINISTRATOR)
@routes.get("/api/user-limits/{user}", Level.ADMINISTRATOR)
async def list_limits(call: Call) -> object:
    limits = ({"user": user.name, "value": user.limits} for user in _users(call) if user.limits)
    return await rows(call, limits, "user")


@routes.put("/api/user-limits/{user}/{limit}", Level.ADMINISTRATOR)
async def set_limit(call: Call) -> None:
    user, value = _grantee(call), call.body(Limit).value
    admin.set_user_limits(call.node, user.name, user.limits | {call.path["limit"]: value})


@routes.delete("/api/user-limits/{user}/{limit}", Level.ADMINISTRATOR)
async def clear_limit(call: Call) -> None:
    user = _user(call)
    kept = {name: value for name, value in user.limits.items() if name != call.path["limit"]}
    admin.set_user_limits(call.node, user.name, kept)


@routes.get("/api/permissions", Level.ADMINISTRATOR)
@routes.get("/api/users/{user}/permissions", Level.ADMINISTRATOR)
@routes.get("/api/vhosts/{vhost}/permissions", Level.ADMINISTRATOR)
async def list_permissions(call: Call) -> object:
    return await rows(call, _permissions(call), "user")


@routes.get("/api/permissions/{vhost}/{user}", Level.ADMINISTRATOR)
async def show_permissions(call: Call) -> object:
    return _current_access(call, _permissions).show(_required(call, _permissions(call))[0])


@routes.put("/api/permissions/{vhost}/{user}", Level.ADMINISTRATOR)
async def set_permissions(call: Call) -> object:
    user, vhost, given = _grantee(call), call.path["vhost"], call.body(_Permissions)
    _current_access(call, _permissions).check(call)
    is_new = not user.may_enter(vhost)
    admin.set_permissions(
        call.node, user.name, vhost, configure=given.configure, write=given.write, read=given.read
    )
    return stored(is_new=is_new)


@routes.delete("/api/permissions/{vhost}/{user}", Level.ADMINISTRATOR)
async def clear_permissions(call: Call) -> None:
    _required(call, _permissions(call))
    _current_access(call, _permissions).check(call)
    admin.clear_permissions(call.node, call.path["user"], call.path["vhost"])


@routes.get("/api/topic-permissions", Level.ADMINISTRATOR)
@routes.get("/api/users/{user}/topic-permissions", Level.ADMINISTRATOR)
@routes.get("/api/vhosts/{vhost}/topic-permissions", Level.ADMINISTRATOR)
async def list_topic_permissions(call: Call) -> object:
    return await rows(call, _topic_permissions(call), "user")


@routes.get("/api/topic-permissions/{vhost}/{user}", Level.ADMINISTRATOR)
async def show_topic_permissions(call: Call) -> object:
    return _current_access(call, _topic_permissions).show(_required(call, _topic_permissions(call)))


@routes.put("/api/topic-permissions/{vhost}/{user}", Level.ADMINISTRATOR)
async def set_topic_permissions(call: Call) -> object:
    user, vhost, given = _grantee(call), call.path["vhost"], call.body(_TopicPermissions)
    _current_access(call, _topic_permissions).check(call)
    is_new = given.exchange not in user.topic_permissions.get(vhost, {})
    admin.set_topic_permissions(
        call.node, user.name, vhost, given.exchange, write=given.write, read=given.read
    )
    return stored(is_new=is_new)


@routes.delete("/api/topic-permissions/{vhost}/{user}", Level.ADMINISTRATOR)
@routes.delete("/api/topic-permissions/{vhost}/{user}/{exchange}", Level.ADMINISTRATOR)
async def clear_topic_permissions(call: Call) -> None:
    _required(call, _topic_permissions(call))
    _current_access(call, _topic_permissions).check(call)
    path = call.path
    admin.clear_topic_permissions(call.node, path["user"], path["vhost"], path.get("exchange"))


def _user(call: Call) -> User:
    return admin.find_user(call.node, call.path["user"])


def _grantee(call: Call) -> User:
    """RabbitMQ answers 400, and not 404, to setting what belongs to a missing user or host."""
    for kind, exists in (("user", call.node.users.__contains__), ("vhost", call.node.has_vhost)):
        if kind in call.path and not exists(call.path[kind]):
            raise bad_request(f"vhost_or_user_not_found: no {kind} '{call.path[kind]}'")
    return _user(call)


def _users(call: Call) -> list[User]:
    """The one in the path, or else all."""
    users = call.node.users
    return [_user(call)] if "user" in call.path else [users[name] for name in sorted(users)]


def _current_user(call: Call) -> Current:
    user = call.node.users.get(call.path["user"])
    return Current(f"user '{call.path['user']}'", None if user is None else user_entry(user))


def _current_access(call: Call, permissions: Callable[[Call], Iterator[Json]]) -> Current:
    subject = f"the access of user '{call.path['user']}' to vhost '{call.path['vhost']}'"
    return Current(subject, list(permissions(call)) or None)


def _loss_of_user(call: Call) -> Loss:
    """Refuses if the user may not be deleted."""
    user = _user(call)
    if not call.is_owner:
        protection.check_user_deletion(call.node, {user})
    connections = call.runtime.hub.connections
    sessions = {
        each.session for each in connections if each.session and each in call.node.clients.of(user)
    }
    loss = Loss.of_clients(sessions)
    loss.counts.update(permissions=len(user.permissions), connections=len(sessions))
    loss.counts.update(call.lost_elsewhere)
    return loss


def _permissions(call: Call) -> Iterator[Json]:
    vhosts = set(call.vhost_names())
    entries = (entry for user in _users(call) for entry in permission_entries(user))
    return (entry for entry in entries if entry["vhost"] in vhosts)


def _topic_permissions(call: Call) -> Iterator[Json]:
    vhosts, exchange = set(call.vhost_names()), call.path.get("exchange")
    entries = (entry for user in _users(call) for entry in topic_permission_entries(user))
    return (e for e in entries if e["vhost"] in vhosts and exchange in (None, e["exchange"]))


def _required(call: Call, permissions: Iterator[Json]) -> list[Json]:
    if found := list(permissions):
        return found
    raise not_found(f"user '{call.path['user']}' has no such permissions in '{call.path['vhost']}'")
