from typing import final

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
