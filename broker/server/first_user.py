"""The administrator that the settings describe, and who may log in from other hosts.

Only the built-in password is held to loopback. One that somebody chose, even "guest", works from
anywhere, and may be chosen on a later start: that is what the refusal tells people to do. A hash
of it in a definitions file is no such choice, as every export of a new broker has one.
"""

import logging

from leveret.broker.auth import passwords
from leveret.broker.auth.users import User, administrator, full_permissions
from leveret.broker.definitions import schema
from leveret.broker.definitions.reading import Definition
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations import admin
from leveret.broker.server.settings import Settings

log = logging.getLogger("leveret.server")

GUEST = "guest"
"""The built-in user's name, and its password."""


def first_password(settings: Settings) -> str:
    return settings.default_pass or GUEST


def first_user(settings: Settings) -> User:
    name, vhost = settings.default_user, settings.default_vhost
    is_built_in = settings.default_pass is None
    return administrator(name, first_password(settings), vhost, loopback_only=is_built_in)


def add_first_user(node: Node, settings: Settings) -> None:
    node.add_vhost(settings.default_vhost)
    node.save_user(first_user(settings))


def provision_users(node: Node, settings: Settings, definitions: list[Definition]) -> None:
    """Call once the definitions, if there are any, have been imported."""
    guest = node.users.get(GUEST)
    if guest and guest.loopback_only and any(map(_spells_out_guests_password, definitions)):
        _hold_to_loopback(node, guest, False)
    if node.is_new and settings.definitions is None:
        add_first_user(node, settings)
    elif settings.default_pass is not None:
        _apply_late(node, settings)
    if settings.local_guest and GUEST in node.users:
        _hold_to_loopback(node, node.users[GUEST], True)


def _spells_out_guests_password(definition: Definition) -> bool:
    user = definition.entry
    return isinstance(user, schema.UserEntry) and user.name == GUEST and bool(user.password)


def _apply_late(node: Node, settings: Settings) -> None:
    """Never undo what an administrator has done: only stand in for the built-in password."""
    name, password, vhost = settings.default_user, first_password(settings), settings.default_vhost
    user = node.users.get(name)
    if user is None and any(each.loopback_only for each in node.users.values()):
        add_first_user(node, settings)
    elif user and user.loopback_only:
        node.add_vhost(vhost)
        user.permissions.setdefault(vhost, full_permissions())
        admin.put_user(node, name, user.tags, passwords.hash_password(password))
        _hold_to_loopback(node, user, False)
    elif not (user and passwords.matches(password, user.password_hash, user.hashing_algorithm)):
        log.warning("the default user and password are not applied: users were set up otherwise")


def _hold_to_loopback(node: Node, user: User, is_held: bool) -> None:
    user.loopback_only = is_held
    node.save_user(user)
