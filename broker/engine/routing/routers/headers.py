"""Headers exchanges.

Each binding is filed under conditions of which a matching message must meet at least one. So a
message is tested against the bindings filed under its own headers, and not against them all.
"""

from typing import Final, TypeAlias, final

from leveret.broker.engine.core.memory import INDEX_NODE_BYTES
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.base import Router
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.strings import to_text
from leveret.protocol.content.tables import Table, Timestamp

_MODES: Final = ("all", "any", "all-with-x", "any-with-x")

_Slot: TypeAlias = tuple[str, object]
"""A header's name, and its value if that is a string or an integer, else None."""


def _plain(value: object) -> object:
    """Clients differ in which type they give the same text or number."""
    if isinstance(value, Timestamp):
        return value.value
    return to_text(value) if isinstance(value, bytes) else value


def _slot(name: str, value: object) -> _Slot:
    value = _plain(value)
    if isinstance(value, float) and value.is_integer():
        return name, int(value)
    return name, value if isinstance(value, (str, int)) else None


def _meets(headers: Table, name: str, wanted: object) -> bool:
    """A condition without a value asks only that the header be present."""
    if name not in headers:
        return False
    value = _plain(headers[name])
    return wanted is None or (value == wanted and (type(value) is bool) == (type(wanted) is bool))


@final
class _Pattern:
    def __init__(self, binding: Binding) -> None:
        mode = binding.arguments.get("x-match", "all")
        if not isinstance(mode, str) or mode not in _MODES:
            raise precondition_failed(
                f"invalid x-match field value '{mode}'; expected {', '.join(_MODES)}"
            )
        self.binding = binding
        self.needs_all = mode.startswith("all")
        self.conditions = [
            (name, _plain(value))
            for name, value in binding.arguments.items()
            if name != "x-match" and (mode.endswith("-with-x") or not name.startswith("x-"))
        ]
        self.slots: list[_Slot] = []

    def matches(self, headers: Table) -> bool:
        for name, wanted in self.conditions:
            if _meets(headers, name, wanted) != self.needs_all:
                return not self.needs_all
        return self.needs_all


@final
class HeadersRouter(Router):
    def __init__(self) -> None:
        self._patterns: dict[Binding, _Pattern] = {}
        self._filed: dict[str, dict[object, dict[_Pattern, None]]] = {}
        self._unconditional: dict[Binding, None] = {}

    def add(self, binding: Binding) -> None:
        pattern = self._patterns[binding] = _Pattern(binding)
        pattern.slots = [_slot(name, value) for name, value in pattern.conditions]
        if pattern.needs_all and pattern.slots:
            pattern.slots = [min(pattern.slots, key=self._crowding)]
        elif pattern.needs_all:
            self._unconditional[binding] = None
        for name, value in pattern.slots:
            self._filed.setdefault(name, {}).setdefault(value, {})[pattern] = None

    def remove(self, binding: Binding) -> None:
        pattern = self._patterns.pop(binding)
        self._unconditional.pop(binding, None)
        for name, value in pattern.slots:
            by_value = self._filed[name]
            del by_value[value][pattern]
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._filed[name]

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        if self._unconditional:
            found.extend(self._unconditional)
        if not self._filed:
            return 0
        headers, steps = lazy.open().headers(), 0
        for name, value in headers.items():
            by_value = self._filed.get(name)
            if by_value is not None:
                steps += _test(by_value.get(None), headers, found)
                steps += _test(by_value.get(_slot(name, value)[1]), headers, found)
        return steps

    def memory_bytes(self, binding: Binding) -> int:
        return INDEX_NODE_BYTES * (1 + len(binding.arguments))

    def _crowding(self, slot: _Slot) -> int:
        return len(self._filed.get(slot[0], {}).get(slot[1], ()))


def _test(patterns: dict[_Pattern, None] | None, headers: Table, found: list[Binding]) -> int:
    steps = 0
    if patterns is not None:
        for pattern in patterns:
            steps += len(pattern.conditions)
            if pattern.matches(headers):
                found.append(pattern.binding)
    return steps
