"""A cluster that other machines can reach does not start with the password that everybody knows.

That password works only over loopback. But a cluster has a proxy in front of it, and one that runs
on a node's own machine makes every client look local.
"""

import asyncio

from leveret.broker.auth import passwords
from leveret.broker.definitions import schema
from leveret.broker.definitions.reading import DefinitionsError, read_path
from leveret.broker.engine.core.catalog import USER, Catalog
from leveret.broker.engine.node.user_records import read_password
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import GUEST, Settings
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.strings import printable
from leveret.storage.store import Store


async def refuse_built_in_password(settings: Settings, store: Store, host: str) -> None:
    """Raises SettingsError if a user would have that password once this node leads."""
    users = Catalog(store).read(USER)
    holders = {
        each["name"] for each in users if each["loopback_only"] and read_password(each).is_guest
    }
    if not users and settings.definitions is None:
        holders.add(settings.default_user)
    for user in _defined_users(settings):
        if user.name == GUEST and await asyncio.to_thread(_has_built_in_hash, user, settings):
            holders.add(user.name)
        elif user.password is not None or user.password_hash is not None:
            holders.discard(user.name)
    if settings.default_pass is not None:
        holders.discard(settings.default_user)
    if holders:
        name = printable(min(holders))
        raise SettingsError(
            f"this node advertises {printable(host)}, which is not loopback, and user {name} has "
            f"the built-in password; set LEVERET_DEFAULT_USER={name} and LEVERET_DEFAULT_PASS on "
            "every node to replace it"
        )


def _defined_users(settings: Settings) -> list[schema.UserEntry]:
    try:
        definitions = read_path(settings.definitions) if settings.definitions else []
    except DefinitionsError as error:
        raise SettingsError(str(error)) from None
    return [each.entry for each in definitions if isinstance(each.entry, schema.UserEntry)]


def _has_built_in_hash(user: schema.UserEntry, settings: Settings) -> bool:
    try:
        chosen = passwords.choose(
            user.given()._replace(password=None), settings.hashing_algorithm()
        )
    except ChannelError:  # Importing it will say so.
        return False
    return chosen is not None and chosen.is_guest
