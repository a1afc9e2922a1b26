"""The *directory* is what shard 0 decides for all: users, global parameters and placements.

The other shards follow its entries, and store them too, so that they start as they were.
"""

from typing import Final

from leveret.broker.engine.core import catalog
from leveret.broker.engine.core.catalog import Entry, make_key
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.node.placements import Placement, read_placement
from leveret.broker.engine.node.user_records import read_user
from leveret.broker.engine.operations import admin
from leveret.protocol.content.strings import to_text
from leveret.protocol.content.tables import decode_table

_KINDS: Final = (
    make_key(catalog.USER),
    make_key(catalog.GLOBAL_PARAMETER),
    make_key(catalog.PLACEMENT),
)


def is_in_directory(key: bytes) -> bool:
    return key.startswith(_KINDS)


def directory_keys(node: Node) -> list[bytes]:
    return [key for key in node.store.contents.definitions if is_in_directory(key)]


def name_in(key: bytes) -> str:
    return to_text(key[2 + key[0] :])


def follow_entry(node: Node, key: bytes, value: bytes | None) -> bool:
    """Make an entry what it is on shard 0, which may be None. Says whether that is a change."""
    if node.store.contents.definitions.get(key) == value:
        return False
    kind, name = catalog.kind_of(key), name_in(key)
    entry: Entry = {} if value is None else decode_table(value)
    with node.events.muted():
        if kind == catalog.PLACEMENT:
            node.placements.put(name, read_placement(entry) if entry else Placement())
        elif kind == catalog.USER:
            _follow_user(node, name, entry)
        elif entry:
            node.global_parameters.put(name, entry["value"])
        else:
            node.global_parameters.delete(name)
    return True


def _follow_user(node: Node, name: str, entry: Entry) -> None:
    """Its clients hold the object, so that is changed in place."""
    if not entry:
        admin.delete_user(node, name)
        return
    wanted = read_user(entry)
    if node.users.get(name, wanted).created_ms != wanted.created_ms:
        admin.delete_user(node, name)  # As shard 0 did, while this one was out of touch.
    user = node.users.get(name, wanted)
    user.password, user.tags, user.limits = wanted.password, wanted.tags, wanted.limits
    user.permissions, user.topic_permissions = wanted.permissions, wanted.topic_permissions
    user.loopback_only = wanted.loopback_only
    node.save_user(user)
    node.clients.review(user)
