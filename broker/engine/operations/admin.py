"""Administering users, permissions and virtual hosts.

Nothing here asks who is calling. An operation that raises ChannelError has changed nothing. One
that returns is durable once the catalog has nothing `unsaved`, and the log is committed up to its
`position`. Policies and a virtual host's limits are set through its `parameters`.
"""

from collections.abc import Iterator
from typing import Final

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.patterns import check_pattern
from leveret.broker.auth.principal import CONFIGURE, READ, WRITE
from leveret.broker.auth.users import Permissions, User
from leveret.broker.engine.arguments.rules import QUEUE_RULES
from leveret.broker.engine.core.catalog import VHOST, make_key
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.node.user_records import user_key
from leveret.broker.engine.vhosts.firehose import Firehose
from leveret.broker.engine.vhosts.quotas import MAX_CHANNELS, MAX_CONNECTIONS, checked_limits
from leveret.broker.engine.vhosts.records import save_vhost, vhost_metadata
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import ChannelError, Reply, precondition_failed
from leveret.protocol.content.strings import short_string
from leveret.protocol.content.tables import Table

_GUEST: Final = "guest"


def find_user(node: Node, name: str) -> User:
    if name not in node.users:
        raise ChannelError(Reply.NOT_FOUND, f"no user '{name}'")
    return node.users[name]


def find_vhost(node: Node, name: str) -> VirtualHost:
    if name not in node.vhosts:
        raise ChannelError(Reply.NOT_FOUND, f"no vhost '{name}'")
    return node.vhosts[name]


def check_vhost(node: Node, name: str) -> None:
    """It may be on any shard."""
    if not node.has_vhost(name):
        raise ChannelError(Reply.NOT_FOUND, f"no vhost '{name}'")


def put_user(node: Node, name: str, tags: list[str], password: Password | None) -> User:
    """Add or change a user. Given no password, it keeps the one that it has."""
    _check_name("user", name)
    user = node.users.get(name)
    if user is None:
        user = User(name)
        user.created_ms = node.scheduler.now_ms
        user.loopback_only = name == _GUEST
        node.events.emit("user.created", {"name": name}, audited=True)
    elif password is not None and password.hash != user.password.hash:
        change = "changed" if password.hash else "cleared"
        node.events.emit(f"user.password.{change}", {"name": name}, audited=True)
    node.events.emit("user.tags.set", {"name": name, "tags": tags}, audited=tags != user.tags)
    has_lost_tags = not set(user.tags) <= set(tags)
    user.tags = tags
    if password is not None:
        # The rule is there for the password that everybody knows, and comes and goes with it.
        if not password.is_guest:
            user.loopback_only = False
        elif not user.password.is_guest:
            user.loopback_only = name == _GUEST
        user.password = password
    node.save_user(user)
    if has_lost_tags:
        node.clients.review(user)
    return user


def upgrade_password(node: Node, name: str, old: Password, new: Password) -> None:
    """Store a stronger hash of the same password, unless the user has changed or gone meanwhile."""
    user = node.users.get(name)
    if user is not None and user.password is old:
        user.password = new
        node.events.audit("user.password.upgraded", {"name": name, "algorithm": new.algorithm})
        node.save_user(user)


def set_user_limits(node: Node, name: str, limits: object) -> None:
    user = find_user(node, name)
    before, user.limits = user.limits, checked_limits(limits, (MAX_CONNECTIONS, MAX_CHANNELS))
    if user.limits != before:
        node.events.audit("user.limits.set", {"name": name, "limits": user.limits})
    node.save_user(user)


def delete_user(node: Node, name: str) -> None:
    user = find_user(node, name)
    node.events.audit("user.deleted", {"name": name, "connections": len(node.clients.of(user))})
    node.clients.evict(user, f"user '{name}' is deleted")
    user.permissions.clear()  # For a client that has logged in, and is yet to open a virtual host.
    user.is_deleted, user.version = True, user.version + 1
    del node.users[name]
    node.catalog.forget(user_key(name))
    node.events.emit("user.deleted", {"name": name})


def set_permissions(
    node: Node, name: str, vhost: str, *, configure: str, write: str, read: str
) -> None:
    user = find_user(node, name)
    check_vhost(node, vhost)
    before = user.permissions.get(vhost)
    user.permissions[vhost] = _checked_permissions({CONFIGURE: configure, WRITE: write, READ: read})
    node.save_user(user)
    rights: Table = {"vhost": vhost, "configure": configure, "write": write, "read": read}
    is_change = before is None or before.patterns != user.permissions[vhost].patterns
    _tell_of_rights(node, "permission.created", name, rights, is_change=is_change)
    node.clients.review(user, vhost)


def clear_permissions(node: Node, name: str, vhost: str) -> None:
    user = find_user(node, name)
    if user.permissions.pop(vhost, None) is not None:
        _tell_of_rights(node, "permission.deleted", name, {"vhost": vhost})
    node.save_user(user)
    node.clients.review(user, vhost)


def set_topic_permissions(
    node: Node, name: str, vhost: str, exchange: str, *, write: str, read: str
) -> None:
    user = find_user(node, name)
    check_vhost(node, vhost)
    short_string(exchange)
    permissions = _checked_permissions({WRITE: write, READ: read})
    before = user.topic_permissions.setdefault(vhost, {}).get(exchange)
    user.topic_permissions[vhost][exchange] = permissions
    node.save_user(user)
    rights: Table = {"vhost": vhost, "exchange": exchange, "write": write, "read": read}
    is_change = before is None or before.patterns != permissions.patterns
    _tell_of_rights(node, "topic.permission.created", name, rights, is_change=is_change)
    node.clients.review(user, vhost)


def clear_topic_permissions(node: Node, name: str, vhost: str, exchange: str | None = None) -> None:
    """For one exchange, or for all."""
    user = find_user(node, name)
    exchanges = user.topic_permissions.get(vhost, {})
    for each in exchanges:
        if exchange in (None, each):
            fields: Table = {"vhost": vhost, "exchange": each}
            _tell_of_rights(node, "topic.permission.deleted", name, fields)
    if exchange is not None:
        exchanges.pop(exchange, None)
    if exchange is None or not exchanges:
        user.topic_permissions.pop(vhost, None)
    node.save_user(user)


def set_tracing(vhost: VirtualHost, node_name: str, *, is_on: bool) -> None:
    """As in RabbitMQ, it is off again after a restart."""
    if is_on != (vhost.tracer is not None):
        vhost.tracer = Firehose(vhost.routes, node_name) if is_on else None
        fields: Table = {"vhost": vhost.name, "name": vhost.name, "tracing": is_on}
        vhost.shared.events.audit("vhost.changed", fields)


def put_vhost(
    node: Node,
    name: str,
    *,
    description: str | None = None,
    tags: list[str] | None = None,
    default_queue_type: str | None = None,
    protected_from_deletion: bool | None = None,
) -> VirtualHost:
    """Add a virtual host, or change what is given of its metadata."""
    _check_name("vhost", name)
    rule = QUEUE_RULES["x-queue-type"]
    if default_queue_type is not None and not rule.allows(default_queue_type):
        raise precondition_failed(f"default_queue_type must be {rule.expected}")
    is_new, vhost = name not in node.vhosts, node.add_vhost(name)
    before = vhost_metadata(vhost)
    if description is not None:
        vhost.description = description
    if tags is not None:
        vhost.tags = tags
    if default_queue_type is not None:
        vhost.default_queue_type = default_queue_type
    if protected_from_deletion is not None:
        vhost.protected_from_deletion = protected_from_deletion
    save_vhost(vhost)
    if is_new:
        fields: Table = {"name": name, "description": vhost.description, "tags": vhost.tags}
        node.events.emit("vhost.created", fields | {"default_queue_type": vhost.default_queue_type})
    changed = {key: value for key, value in vhost_metadata(vhost).items() if value != before[key]}
    if is_new or changed:
        action = "vhost.created" if is_new else "vhost.changed"
        node.events.audit(action, {"vhost": name, "name": name} | changed)
    if is_new:
        node.on_new_vhost(node, vhost)
    return vhost


def delete_vhost(node: Node, name: str) -> None:
    """One entry of the audit log stands for all that it holds.

    On any shard but the first, that is all for now. The rest follows once shard 0 has agreed.
    """
    vhost = find_vhost(node, name)
    counts: Table = {
        "queues": len(vhost.queues),
        "messages": sum([queue.held_count() for queue in vhost.queues.values()]),
        "connections": len(node.clients.of(vhost)),
    }
    node.events.audit("vhost.deleted", {"vhost": name, "name": name} | counts)
    if node.shard == 0:
        destroy_vhost(node, vhost)


def destroy_vhost(node: Node, vhost: VirtualHost) -> None:
    vhost.is_being_deleted = True
    _shut_out(node, vhost)
    node.events.emit("vhost.deleted", {"name": vhost.name})
    node.scheduler.start(node.catalog.saving(_delete_vhost(node, vhost)))


def revoke_access(node: Node, vhost: str) -> None:
    for user in list(node.users.values()):
        if user.may_enter(vhost) or vhost in user.topic_permissions:
            clear_permissions(node, user.name, vhost)
            clear_topic_permissions(node, user.name, vhost)


def remove_vhost(node: Node, vhost: VirtualHost) -> Iterator[None]:
    """It goes last, so a crash leaves no queue without one. Whatever comes meanwhile goes too."""
    yield from node.mqtt.discard(vhost)
    yield from vhost.clear()
    while vhost.queues or vhost.exchanges or vhost.parameters.is_held():
        yield
        yield from vhost.clear()
    if node.vhosts.get(vhost.name) is vhost:
        del node.vhosts[vhost.name]
        node.past_traffic.add(vhost.traffic)
        node.catalog.forget(make_key(VHOST, vhost.name))


def _tell_of_rights(
    node: Node, name: str, user: str, fields: Table, *, is_change: bool = True
) -> None:
    node.events.emit(name, {"user": user} | fields)
    if is_change:
        node.events.audit(name, {"name": user} | fields)


def _shut_out(node: Node, vhost: VirtualHost) -> None:
    node.clients.evict(vhost, f"vhost '{vhost.name}' is deleted")
    revoke_access(node, vhost.name)


def _delete_vhost(node: Node, vhost: VirtualHost) -> Iterator[None]:
    yield from remove_vhost(node, vhost)
    if not node.has_vhost(vhost.name):
        _shut_out(node, vhost)


def _checked_permissions(patterns: dict[str, str]) -> Permissions:
    for pattern in patterns.values():
        check_pattern(pattern)
    return Permissions(patterns)


def _check_name(kind: str, name: str) -> None:
    if not name:
        raise precondition_failed(f"a {kind} needs a name")
    short_string(name)
