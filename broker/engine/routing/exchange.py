"""Exchanges: their types, and the arguments that each takes."""

from collections.abc import Callable
from typing import Final, final

from leveret.broker.engine.arguments.rules import (
    EXCHANGE_RULES,
    NAME,
    Rule,
    check_arguments,
    integer,
    invalid_argument,
    one_of,
    text,
)
from leveret.broker.engine.core.resource import Declaration, Resource
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.routing.binding import Binding, BindingId
from leveret.broker.engine.routing.recent_history import LENGTH, RecentHistory
from leveret.broker.engine.routing.routers.base import Router
from leveret.broker.engine.routing.routers.federation import FederationRouter
from leveret.broker.engine.routing.routers.hashing import ConsistentHashRouter, ModulusHashRouter
from leveret.broker.engine.routing.routers.headers import HeadersRouter
from leveret.broker.engine.routing.routers.random import LocalRandomRouter, RandomRouter
from leveret.broker.engine.routing.routers.simple import DirectRouter, FanoutRouter
from leveret.broker.engine.routing.routers.topic import TopicRouter
from leveret.protocol.content.tables import Table

DELAYED: Final = "x-delayed-message"
RECENT_HISTORY: Final = "x-recent-history"
FEDERATION_UPSTREAM: Final = "x-federation-upstream"
_CONSISTENT_HASH: Final = "x-consistent-hash"

_ROUTERS: Final[dict[str, Callable[[Table], Router]]] = {
    "direct": lambda _: DirectRouter(),
    "fanout": lambda _: FanoutRouter(),
    "topic": lambda _: TopicRouter(),
    "headers": lambda _: HeadersRouter(),
    _CONSISTENT_HASH: ConsistentHashRouter,
    "x-modulus-hash": lambda _: ModulusHashRouter(),
    "x-random": lambda _: RandomRouter(),
    "x-local-random": lambda _: LocalRandomRouter(),
    FEDERATION_UPSTREAM: FederationRouter,
}
TYPES: Final = (*_ROUTERS, DELAYED, RECENT_HISTORY)

_TYPE_RULES: Final = {
    DELAYED: {"x-delayed-type": one_of(*_ROUTERS)},
    FEDERATION_UPSTREAM: {"x-max-hops": integer(1)},
    RECENT_HISTORY: {LENGTH: integer(1)},
}
_HASH_RULES: Final = {
    "hash-header": NAME,
    "hash-property": one_of("correlation_id", "message_id", "timestamp"),
}


def _routing_type(type_name: str, arguments: Table) -> str:
    if type_name == RECENT_HISTORY:
        return "fanout"
    return str(arguments.get("x-delayed-type")) if type_name == DELAYED else type_name


def rules_for(type_name: str, arguments: Table) -> dict[str, Rule]:
    """The arguments that mean something to an exchange of this type."""
    rules = EXCHANGE_RULES | _TYPE_RULES.get(type_name, {})
    return rules | (_HASH_RULES if _routing_type(type_name, arguments) == _CONSISTENT_HASH else {})


def check_exchange_arguments(type_name: str, arguments: Table, subject: str) -> None:
    rules = rules_for(type_name, arguments)
    check_arguments(rules, arguments, subject)
    if type_name == DELAYED and "x-delayed-type" not in arguments:
        raise invalid_argument("x-delayed-type", subject, "it must say how messages are routed")
    if "hash-header" in rules and "hash-header" in arguments and "hash-property" in arguments:
        raise invalid_argument("hash-property", subject, "it cannot be set with hash-header")


@final
class Exchange(Resource):
    def __init__(
        self, vhost: Scope, declaration: Declaration, type_name: str, *, internal: bool = False
    ) -> None:
        super().__init__(vhost, "exchange", declaration, stored=declaration.durable)
        routing_type = _routing_type(type_name, self.arguments)
        self.type_name = type_name
        self.is_topic = routing_type == "topic"
        self.internal = internal
        self.alternate = text(self.arguments, "alternate-exchange")
        self.router = _ROUTERS[routing_type](self.arguments)
        self.delay_queue: BaseQueue | None = None
        """Where a delayed exchange keeps messages until they are due."""
        self.recent_history: RecentHistory | None = None
        self.bindings: dict[BindingId, Binding] = {}
        self.binding_watchers: list[Callable[[Binding], None]] = []
        """Each hears of a binding from it as that comes, and again as it goes."""

    def own_queue(self) -> BaseQueue | None:
        """Where it keeps messages, if it is of a type that keeps any."""
        return self.delay_queue or self.recent_history

    def live_bindings(self) -> list[Binding]:
        """Those to what has just been deleted may not have been removed yet."""
        return [each for each in self.bindings.values() if not each.destination.deleted]

    def announce_binding(self, binding: Binding) -> None:
        for watcher in self.binding_watchers:
            watcher(binding)
