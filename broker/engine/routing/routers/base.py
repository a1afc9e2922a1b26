from typing import final

from leveret.broker.engine.routing.binding import Binding
from leveret.protocol.content.properties import Properties


@final
class LazyProperties:
    """A message's properties, parsed only if a router asks for them."""

    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._properties: Properties | None = None

    def open(self) -> Properties:
        if self._properties is None:
            self._properties = Properties(self._raw)
        return self._properties

    def was_opened(self) -> bool:
        """If not, the route depends on exchange and key alone, and can be cached."""
        return self._properties is not None


class Router:
    def add(self, binding: Binding) -> None:
        """Raises ChannelError, having changed nothing, if the binding makes no sense here."""
        raise NotImplementedError

    def remove(self, binding: Binding) -> None:
        raise NotImplementedError

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> None:
        """Append the bindings that match. The same one may be appended twice."""
        raise NotImplementedError
