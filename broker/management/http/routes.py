"""The route table. Every route says who may call it, and `guard.py` holds each caller to that."""

from collections.abc import Callable, Coroutine
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from leveret.broker.auth.principal import Principal
from leveret.storage.sizes import MIB

if TYPE_CHECKING:
    from leveret.broker.management.http.call import Call

Handler = Callable[["Call"], Coroutine[Any, Any, object]]
"""Returns a response, or a value to send as JSON, or None for 204."""
H = TypeVar("H", bound=Handler)


class Level(Enum):
    """The tags that admit a user. RabbitMQ's policymaker and monitoring do not imply each other."""

    MANAGEMENT = frozenset({"management", "policymaker", "monitoring", "administrator"})
    POLICYMAKER = frozenset({"policymaker", "administrator"})
    MONITORING = frozenset({"monitoring", "administrator"})
    ADMINISTRATOR = frozenset({"administrator"})

    def admits(self, user: Principal) -> bool:
        return not self.value.isdisjoint(user.tags)


class ApiRoute(NamedTuple):
    method: str
    path: str
    level: Level
    handler: Handler
    max_body_bytes: int


class ApiRoutes(list[ApiRoute]):
    """One module's routes. A `{vhost}` in a path also requires access to that virtual host."""

    def add(
        self, method: str, path: str, level: Level, max_body_bytes: int = MIB
    ) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self.append(ApiRoute(method, path, level, handler, max_body_bytes))
            return handler

        return register

    def get(self, path: str, level: Level) -> Callable[[H], H]:
        return self.add("GET", path, level)

    def put(self, path: str, level: Level) -> Callable[[H], H]:
        return self.add("PUT", path, level)

    def post(self, path: str, level: Level, max_body_bytes: int = MIB) -> Callable[[H], H]:
        return self.add("POST", path, level, max_body_bytes)

    def delete(self, path: str, level: Level) -> Callable[[H], H]:
        return self.add("DELETE", path, level)
