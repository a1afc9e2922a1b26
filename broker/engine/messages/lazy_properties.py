from typing import final

from leveret.broker.engine.core import costs
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import Message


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

    def cost(self) -> int:
        return 0 if self._properties is None else len(self._raw) // costs.PARSED_BYTES_PER_UNIT

    def was_opened(self) -> bool:
        """If not, the route depends on exchange and key alone, and can be cached."""
        return self._properties is not None


def parsing_cost(message: Message) -> int:
    return len(message.properties) // costs.PARSED_BYTES_PER_UNIT
