"""The catalog's entry for a user. Its fields are part of the storage format."""

from leveret.broker.auth import passwords
from leveret.broker.auth.passwords import Password
from leveret.broker.auth.users import Permissions, User
from leveret.broker.engine.core.catalog import USER, Entry, make_key
from leveret.protocol.content.tables import Table


def user_key(name: str) -> bytes:
    return make_key(USER, name)


def user_entry(user: User) -> Table:
    topics = {
        vhost: {exchange: permissions.patterns for exchange, permissions in exchanges.items()}
        for vhost, exchanges in user.topic_permissions.items()
    }
    return {
        "name": user.name,
        "created_ms": user.created_ms,
        "password_hash": user.password.hash,
        "hashing_algorithm": user.password.algorithm,
        "password_is_guest": user.password.is_guest,
        "password_is_blank": user.password.is_blank,
        "password_upgraded_from": user.password.upgraded_from,
        "tags": user.tags,
        "loopback_only": user.loopback_only,
        "permissions": {vhost: each.patterns for vhost, each in user.permissions.items()},
        "topic_permissions": topics,
        "limits": user.limits,
    }


def read_password(entry: Entry) -> Password:
    if "password_is_guest" not in entry:  # It is from 0.1.0, whose hashes are all fast.
        return passwords.from_hash(entry["password_hash"], entry["hashing_algorithm"])
    return Password(
        entry["password_hash"],
        entry["hashing_algorithm"],
        entry["password_is_guest"],
        entry["password_is_blank"],
        entry["password_upgraded_from"],
    )


def read_user(entry: Entry) -> User:
    user = User(entry["name"])
    user.created_ms = entry.get("created_ms", 0)
    user.password = read_password(entry)
    user.tags = entry["tags"]
    user.loopback_only = entry["loopback_only"]
    user.limits = entry.get("limits", {})
    user.permissions = {vhost: Permissions(each) for vhost, each in entry["permissions"].items()}
    user.topic_permissions = {
        vhost: {exchange: Permissions(each) for exchange, each in exchanges.items()}
        for vhost, exchanges in entry["topic_permissions"].items()
    }
    return user
