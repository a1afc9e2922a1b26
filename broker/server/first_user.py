"""The administrator that the settings describe, and who may log in from other hosts.

Only the built-in password is held to loopback. One that somebody chose, even "guest", works from
anywhere, and may be chosen on a later start: that is what the refusal tells people to do. A hash
of it in a definitions file is no such choice, as every export of a new broker has one.
"""

import logging

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.patterns import check_pattern
from leveret.broker.auth.principal import CONFIGURE, READ, WRITE
from leveret.broker.auth.users import Permissions, User, administrator
from leveret.broker.definitions import schema
from leveret.broker.definitions.reading import Definition
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations import admin
from leveret.broker.server.hasher import Hasher
from leveret.broker.server.setting_types import SettingsError, split_list
from leveret.broker.server.settings import GUEST, Settings
from leveret.protocol.content.errors import ChannelError

log = logging.getLogger("leveret.server")


def first_password(settings: Settings) -> str:
    return settings.default_pass or GUEST


def first_user(settings: Settings, password: Password) -> User:
    name, vhost = settings.default_user, settings.default_vhost
    user = administrator(name, password, vhost, loopback_only=settings.default_pass is None)
    user.tags = split_list(settings.default_tags)
    user.permissions[vhost] = _first_permissions(settings)
    return user


def _first_permissions(settings: Settings) -> Permissions:
    patterns = {right: getattr(settings, f"default_{right}") for right in (CONFIGURE, WRITE, READ)}
    for right, pattern in patterns.items():
        try:
            check_pattern(pattern)
        except ChannelError as error:
            raise SettingsError(f"invalid value for default_{right}: {error.reason}") from None
    return Permissions(patterns)


async def add_first_user(node: Node, hasher: Hasher, settings: Settings) -> None:
    node.save_user(first_user(settings, await hasher.from_text(first_password(settings))))
    _add_vhost(node, settings.default_vhost)


def _add_vhost(node: Node, name: str) -> None:
    if not node.has_vhost(name):
        node.on_new_vhost(node, node.add_vhost(name))


async def provision_users(
    node: Node, hasher: Hasher, settings: Settings, definitions: list[Definition]
) -> None:
    """Call once the definitions, if there are any, have been imported."""
    guest = node.users.get(GUEST)
    if guest and guest.loopback_only and any(map(_spells_out_guests_password, definitions)):
        _admit_from_anywhere(node, guest)
    if node.is_new and settings.definitions is None:
        await add_first_user(node, hasher, settings)
    elif settings.default_pass is not None:
        await _apply_late(node, hasher, settings)


def _spells_out_guests_password(definition: Definition) -> bool:
    user = definition.entry
    return isinstance(user, schema.UserEntry) and user.name == GUEST and bool(user.password)


async def _apply_late(node: Node, hasher: Hasher, settings: Settings) -> None:
    """Never undo what an administrator has done: only stand in for the built-in password."""
    name, password, vhost = settings.default_user, first_password(settings), settings.default_vhost
    user = node.users.get(name)
    if user is None and any(each.loopback_only for each in node.users.values()):
        await add_first_user(node, hasher, settings)
    elif user and user.loopback_only:
        _add_vhost(node, vhost)
        user.permissions.setdefault(vhost, _first_permissions(settings))
        admin.put_user(node, name, user.tags, await hasher.from_text(password))
        _admit_from_anywhere(node, user)
    elif not (user and await hasher.matches(password, user.password)):
        log.warning("the default user and password are not applied: users were set up otherwise")


def _admit_from_anywhere(node: Node, user: User) -> None:
    user.loopback_only = False
    node.save_user(user)
