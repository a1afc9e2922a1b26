"""The principal of a user whose rights come from `ldap_groups`, as they were at its login."""

from leveret.broker.auth.patterns import Pattern
from leveret.broker.auth.principal import ANY_KEY, CONFIGURE, READ, WRITE, Principal
from leveret.broker.auth.users import Permissions
from leveret.broker.server.backend_settings.ldap import Group
from leveret.broker.server.backend_settings.ldap_names import comparable

_EVERY_VHOST = "*"


class Role:
    """What one group gives."""

    def __init__(self, group: Group) -> None:
        self.group = comparable(group.dn)
        self.tags = group.tags
        self._vhosts = set(group.vhosts)
        patterns = {CONFIGURE: group.configure, WRITE: group.write, READ: group.read}
        self._compiled = Permissions(patterns).compiled
        self.topics = {
            exchange: Permissions({WRITE: each.write, READ: each.read})
            for exchange, each in group.topics.items()
        }

    def covers(self, vhost: str) -> bool:
        return vhost in self._vhosts or _EVERY_VHOST in self._vhosts

    def allows(self, vhost: str, right: str, name: str) -> bool:
        return self.covers(vhost) and self._compiled[right].search(name)


class GroupMember(Principal):
    """It may do whatever any one of its roles allows."""

    def __init__(self, name: str, backend: str, roles: list[Role]) -> None:
        super().__init__(name, backend)
        self.tags = list(dict.fromkeys(tag for role in roles for tag in role.tags))
        self._roles = roles

    def may_enter(self, vhost: str) -> bool:
        return any(role.covers(vhost) for role in self._roles)

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        return any(role.allows(vhost, right, name) for role in self._roles)

    def may_use_topic(
        self, vhost: str, right: str, exchange: str, routing_key: str, client_id: str = ""
    ) -> bool:
        patterns = self._topic_patterns(vhost, right, exchange, client_id)
        return patterns is None or any(pattern.search(routing_key) for pattern in patterns)

    def topic_prefixes(self, vhost: str, exchange: str, client_id: str = "") -> tuple[str, ...]:
        patterns = self._topic_patterns(vhost, WRITE, exchange, client_id)
        if patterns is None:
            return ANY_KEY
        return tuple(prefix for pattern in patterns for prefix in pattern.prefixes())

    def _topic_patterns(
        self, vhost: str, right: str, exchange: str, client_id: str
    ) -> list[Pattern] | None:
        """None for any key. A role with no right to the exchange does not lift another's limit."""
        is_limited = any(exchange in role.topics and role.covers(vhost) for role in self._roles)
        roles = [role for role in self._roles if role.allows(vhost, right, exchange)]
        if not is_limited or any(exchange not in role.topics for role in roles):
            return None
        return [
            role.topics[exchange].for_keys(right, self.name, vhost, client_id) for role in roles
        ]
