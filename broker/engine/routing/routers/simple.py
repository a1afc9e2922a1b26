"""Direct and fanout exchanges."""

from typing import final

from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.base import Router


@final
class DirectRouter(Router):
    def __init__(self) -> None:
        self._by_key: dict[str, dict[Binding, None]] = {}

    def add(self, binding: Binding) -> None:
        self._by_key.setdefault(binding.key, {})[binding] = None

    def remove(self, binding: Binding) -> None:
        del self._by_key[binding.key][binding]
        if not self._by_key[binding.key]:
            del self._by_key[binding.key]

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        if key in self._by_key:
            found.extend(self._by_key[key])
        return 0


class FanoutRouter(Router):
    def __init__(self) -> None:
        self._bindings: dict[Binding, None] = {}

    def add(self, binding: Binding) -> None:
        self._bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        del self._bindings[binding]

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        found.extend(self._bindings)
        return 0
