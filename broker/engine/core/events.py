"""News of what comes and goes in the broker, under the names and fields that RabbitMQ gives it."""

from collections.abc import Callable
from typing import Final, final

from leveret.protocol.content.tables import Table

THE_BROKER: Final = "rmq-internal"


@final
class Events:
    def __init__(self) -> None:
        self.listener: Callable[[str, Table], None] | None = None
        """It may be called in the middle of any operation, so it must change nothing at once."""
        self.actor: str = THE_BROKER
        """The user whose request is being handled just now."""

    def emit(self, name: str, fields: Table) -> None:
        if self.listener is not None:
            self.listener(name, {"user_who_performed_action": self.actor} | fields)
