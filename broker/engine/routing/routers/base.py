from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding


class Router:
    def add(self, binding: Binding) -> None:
        """Raises ChannelError, having changed nothing, if the binding makes no sense here."""
        raise NotImplementedError

    def remove(self, binding: Binding) -> None:
        raise NotImplementedError

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> None:
        """Append the bindings that match. The same one may be appended twice."""
        raise NotImplementedError
