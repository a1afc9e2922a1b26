"""Users and their permissions. Patterns are regular expressions that may match anywhere."""

import re
from typing import final

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.patterns import Pattern, compile_pattern
from leveret.broker.auth.principal import ANY_KEY, CONFIGURE, INTERNAL, READ, WRITE, Principal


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

    def for_keys(self, right: str, user: str, vhost: str, client_id: str) -> Pattern:
        """With the values of its variables in it. A client id may not stand for a wildcard."""
        pattern = self.patterns[right].replace("{username}", re.escape(user))
        if client_id and "#" not in client_id and "*" not in client_id:
            pattern = pattern.replace("{client_id}", re.escape(client_id))
        return compile_permission(pattern.replace("{vhost}", re.escape(vhost)))


def full_permissions() -> Permissions:
    return Permissions({CONFIGURE: ".*", WRITE: ".*", READ: ".*"})


@final
class User(Principal):
    """One that the broker stores itself."""

    def __init__(self, name: str) -> None:
        super().__init__(name, INTERNAL)
        self.created_ms = 0
        """It tells the user from an earlier one of the same name."""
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

    def may_use_topic(
        self, vhost: str, right: str, exchange: str, routing_key: str, client_id: str = ""
    ) -> bool:
        pattern = self._topic_pattern(vhost, right, exchange, client_id)
        return pattern is None or pattern.search(routing_key)

    def topic_prefixes(self, vhost: str, exchange: str, client_id: str = "") -> tuple[str, ...]:
        pattern = self._topic_pattern(vhost, WRITE, exchange, client_id)
        return ANY_KEY if pattern is None else pattern.prefixes()

    def _topic_pattern(
        self, vhost: str, right: str, exchange: str, client_id: str
    ) -> Pattern | None:
        """Where it has no topic permissions for an exchange, every key is allowed."""
        permissions = self.topic_permissions.get(vhost, {}).get(exchange)
        return (
            None
            if permissions is None
            else permissions.for_keys(right, self.name, vhost, client_id)
        )


def administrator(name: str, password: Password, vhost: str, *, loopback_only: bool) -> User:
    user = User(name)
    user.password = password
    user.tags = ["administrator"]
    user.loopback_only = loopback_only
    user.permissions[vhost] = full_permissions()
    return user
