from typing import final

from leveret.broker.engine.core import costs
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import Message


@final
class LazyProperties:
    """A message's properties, parsed only if a router asks for them."""

    def __init__(self, raw: bytes) -> None:
        self.is_cacheable = True
        """Whether the route depends on exchange and key alone."""
        self._raw = raw
        self._properties: Properties | None = None

    def open(self) -> Properties:
        if self._properties is None:
            self._properties, self.is_cacheable = Properties(self._raw), False
        return self._properties

    def cost(self) -> int:
        return 0 if self._properties is None else len(self._raw) // costs.PARSED_BYTES_PER_UNIT


def parsing_cost(message: Message) -> int:
    return len(message.properties) // costs.PARSED_BYTES_PER_UNIT
