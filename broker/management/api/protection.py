"""What not even an administrator may do over HTTP. The first two refusals are in RabbitMQ's words.

The owner of the data folder is not held to these rules, and so they are not the engine's.
"""

from collections.abc import Collection

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.users import User
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.http.replies import precondition_failed
from leveret.broker.management.http.routes import Level
from leveret.protocol.content import errors


def check_vhost_deletion(vhost: VirtualHost) -> None:
    if vhost.protected_from_deletion:
        raise precondition_failed(
            f"Refusing to delete virtual host '{vhost.name}' because it is protected from deletion"
        )


def check_user_deletion(node: Node, users: Collection[User]) -> None:
    _refuse_protected(users)
    _require_administrator(node, besides=users)


def check_user_change(node: Node, user: User, tags: list[str], password: Password | None) -> None:
    """Takes what `admin.put_user` does, and refuses in the same way, so an import can use it."""
    _refuse_protected([user])
    changed = User(user.name)
    changed.tags = tags
    changed.password = password or user.password
    if not _can_administer(changed):
        _require_administrator(node, besides=[user])


def _refuse_protected(users: Collection[User]) -> None:
    if any("protected" in user.tags for user in users):
        raise errors.precondition_failed("Protected users cannot be modified via the HTTP API")


def _require_administrator(node: Node, besides: Collection[User]) -> None:
    if not any(_can_administer(user) for user in node.users.values() if user not in besides):
        raise errors.precondition_failed(
            "this would leave no administrator who can log in; add another first"
        )


def _can_administer(user: User) -> bool:
    """HTTP takes only passwords, and never a blank one."""
    password = user.password
    return Level.ADMINISTRATOR.admits(user) and bool(password.hash) and not password.is_blank
