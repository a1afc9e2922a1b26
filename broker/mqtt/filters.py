"""The subscriptions that feed one queue, and on what terms they give a client each message."""

from functools import lru_cache
from typing import Final, NamedTuple, final

from leveret.broker.engine.core.memory import Memory
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.topic import TopicRouter
from leveret.protocol.content import topics
from leveret.protocol.content.properties import NO_PROPERTIES
from leveret.protocol.content.strings import to_text
from leveret.protocol.content.tables import Table
from leveret.protocol.mqtt.fields import MAX_VARIABLE, SUBSCRIPTION_ID, number_property

_OPTIONS: Final = "x-mqtt-subscription-opts"
_NOTHING: Final = LazyProperties(NO_PROPERTIES)


class Choices(NamedTuple):
    """What a client has asked of a subscription."""

    qos: int = 1
    no_local: bool = False
    retain_as_published: bool = False
    identifier: int = 0


@final
class Terms:
    """The same, in the form that a delivery needs."""

    def __init__(self, choices: list[Choices]) -> None:
        self.qos = max([each.qos for each in choices])
        self.retain_as_published = any(each.retain_as_published for each in choices)
        identifiers = dict.fromkeys([each.identifier for each in choices if each.identifier])
        self.properties = b"".join([number_property(SUBSCRIPTION_ID, n) for n in identifiers])


USUAL_TERMS: Final = Terms([Choices()])


@lru_cache(maxsize=256)
def to_arguments(choices: Choices) -> Table:
    """Those of a binding, as RabbitMQ has them. Many bindings share the result."""
    options: Table = {
        "qos": choices.qos,
        "no-local": choices.no_local,
        "retain-as-published": choices.retain_as_published,
    }
    return {_OPTIONS: options | ({"id": choices.identifier} if choices.identifier else {})}


def choices_in(arguments: Table) -> Choices:
    """Anybody may have made the binding."""
    options = arguments.get(_OPTIONS)
    if not isinstance(options, dict):
        return Choices()
    qos, identifier = options.get("qos"), options.get("id")
    return Choices(
        int(qos) if isinstance(qos, int) and 0 <= qos <= 2 else 1,
        options.get("no-local") is True,
        options.get("retain-as-published") is True,
        int(identifier) if isinstance(identifier, int) and 0 < identifier <= MAX_VARIABLE else 0,
    )


@lru_cache(maxsize=256)
def _terms(choices: Choices) -> Terms:
    return Terms([choices])


@final
class Filters:
    """Topics are matched again only if the subscriptions differ in their terms."""

    def __init__(self, memory: Memory) -> None:
        self.bindings: dict[str, Binding] = {}
        """By key."""
        self._memory = memory
        self._common: Terms | None = USUAL_TERMS
        self._router: TopicRouter | None = None
        self._router_bytes = 0

    def is_at_most_once(self) -> bool:
        return self._common is not None and self._common.qos == 0

    def add(self, binding: Binding) -> None:
        terms = _terms(choices_in(binding.arguments))
        self._common = terms if terms is self._common or not self.bindings else None
        self.bindings[binding.key] = binding
        if self._router is not None:
            self._index(self._router, binding)

    def remove(self, key: str) -> None:
        binding = self.bindings.pop(key)
        if self._router is not None:
            self._router.remove(binding)
            self._count(-self._router.memory_bytes(binding))

    def forget(self) -> None:
        self._router = None
        self._count(-self._router_bytes)

    def terms_for(self, topic: bytes, *, redelivered: bool) -> Terms | None:
        """None if the client is not to have it.

        A message that matches nothing came before an UNSUBSCRIBE, or by another way than theirs.
        """
        if self._common is not None and not (redelivered or topic.startswith(b"$")):
            return self._common
        matched = self._match(topic)
        if not matched:
            return USUAL_TERMS if redelivered else self._common or USUAL_TERMS
        choices = _choices_for(topic, matched)
        if len(choices) == 1:
            return _terms(choices[0])
        return Terms(choices) if choices else None

    def wants_own(self, topic: bytes) -> bool:
        return not all(each.no_local for each in _choices_for(topic, self._match(topic)))

    def _match(self, topic: bytes) -> list[Binding]:
        if self._router is None:
            self._router = TopicRouter()
            for binding in self.bindings.values():
                self._index(self._router, binding)
        matched: list[Binding] = []
        self._router.match(to_text(topics.exact_key(topic)), _NOTHING, matched)
        return matched

    def _index(self, router: TopicRouter, binding: Binding) -> None:
        router.add(binding)
        self._count(router.memory_bytes(binding))

    def _count(self, size_bytes: int) -> None:
        self._router_bytes += size_bytes
        self._memory.client_bytes += size_bytes


def _choices_for(topic: bytes, matched: list[Binding]) -> list[Choices]:
    return [choices_in(each.arguments) for each in matched if not topics.is_hidden(topic, each.key)]
