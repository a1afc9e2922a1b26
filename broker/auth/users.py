"""Users and their permissions. Patterns are regular expressions that may match anywhere."""

from typing import Final, final

from leveret.broker.auth.passwords import DEFAULT_ALGORITHM, hash_password
from leveret.broker.auth.patterns import Pattern, compile_pattern
from leveret.protocol.content.errors import ChannelError, Reply

CONFIGURE: Final = "configure"
WRITE: Final = "write"
READ: Final = "read"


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


def full_permissions() -> Permissions:
    return Permissions({CONFIGURE: ".*", WRITE: ".*", READ: ".*"})


@final
class User:
    """Changed in place, so that its open connections feel a change at once."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.password_hash = ""
        self.hashing_algorithm = DEFAULT_ALGORITHM
        self.tags: list[str] = []
        self.loopback_only = False
        self.permissions: dict[str, Permissions] = {}
        """By virtual host."""
        self.topic_permissions: dict[str, dict[str, Permissions]] = {}
        """By virtual host, then by exchange."""
        self.limits: dict[str, int] = {}

    def may_enter(self, vhost: str) -> bool:
        return vhost in self.permissions

    def check_entry(self, vhost: str) -> None:
        if not self.may_enter(vhost):
            problem = f"access to vhost '{vhost}' refused for user '{self.name}'"
            raise ChannelError(Reply.ACCESS_REFUSED, problem)


def administrator(
    name: str, password: str, vhost: str, *, loopback_only: bool, algorithm: str = DEFAULT_ALGORITHM
) -> User:
    user = User(name)
    user.password_hash, user.hashing_algorithm = hash_password(password, algorithm), algorithm
    user.tags = ["administrator"]
    user.loopback_only = loopback_only
    user.permissions[vhost] = full_permissions()
    return user
