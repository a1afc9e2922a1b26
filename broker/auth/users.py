"""Users and their permissions. Patterns are regular expressions that may match anywhere."""

import re
from typing import final

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.patterns import Pattern, compile_pattern
from leveret.broker.auth.principal import CONFIGURE, INTERNAL, READ, WRITE, Principal


def compile_permission(source: str) -> Pattern:
    """As in RabbitMQ, an empty pattern matches only the empty name."""
    return compile_pattern(source or "^$")


@final
class Permissions:
    """Patterns by the right that they grant, for a virtual host or for one topic exchange."""

    def __init__(self, patterns: dict[str, str]) -> None:
        self.patterns = patterns
        self.compiled = {right: compile_permission(each) for right, each in patterns.items()}
        self.writes_anywhere = patterns[WRITE] in (".*", "^.*")

    def allows_key(self, right: str, routing_key: str, user: str, vhost: str) -> bool:
        pattern = self.patterns[right].replace("{username}", re.escape(user))
        return compile_permission(pattern.replace("{vhost}", re.escape(vhost))).search(routing_key)


def full_permissions() -> Permissions:
    return Permissions({CONFIGURE: ".*", WRITE: ".*", READ: ".*"})


@final
class User(Principal):
    """One that the broker stores itself."""

    def __init__(self, name: str) -> None:
        super().__init__(name, INTERNAL)
        self.password = Password()
        self.permissions: dict[str, Permissions] = {}
        """By virtual host."""
        self.topic_permissions: dict[str, dict[str, Permissions]] = {}
        """By virtual host, then by exchange."""

    def stored(self) -> Principal | None:
        return self

    def may_enter(self, vhost: str) -> bool:
        return vhost in self.permissions

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        permissions = self.permissions.get(vhost)
        if permissions is None:
            return False
        return (right == WRITE and permissions.writes_anywhere) or permissions.compiled[
            right
        ].search(name)

    def may_use_any_topic(self, vhost: str, exchange: str) -> bool:
        """Where it has no topic permissions for an exchange, every key is allowed."""
        exchanges = self.topic_permissions.get(vhost)
        return exchanges is None or exchange not in exchanges

    def may_use_topic(self, vhost: str, right: str, exchange: str, routing_key: str) -> bool:
        if self.may_use_any_topic(vhost, exchange):
            return True
        permissions = self.topic_permissions[vhost][exchange]
        return permissions.allows_key(right, routing_key, self.name, vhost)


def administrator(name: str, password: Password, vhost: str, *, loopback_only: bool) -> User:
    user = User(name)
    user.password = password
    user.tags = ["administrator"]
    user.loopback_only = loopback_only
    user.permissions[vhost] = full_permissions()
    return user
