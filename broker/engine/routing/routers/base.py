from typing import ClassVar

from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding


class Router:
    chooses_one: ClassVar[bool] = False
    """Whether it gives each message to just one of its bindings."""

    def add(self, binding: Binding) -> None:
        """Raises ChannelError, having changed nothing, if the binding makes no sense here."""
        raise NotImplementedError

    def memory_bytes(self, binding: Binding) -> int:
        """The most that its index takes for a binding, beyond what any router's does."""
        return 0

    def remove(self, binding: Binding) -> None:
        raise NotImplementedError

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        """Append the bindings that match, perhaps twice. Returns how many steps that took."""
        raise NotImplementedError
