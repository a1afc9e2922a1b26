"""Leveret, an AMQP 0-9-1 broker."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
RABBITMQ_VERSION = "4.2.0"
"""The release whose behaviour, API and files we follow. Clients and tools choose features by it."""

__all__ = ["Broker", "HistoryEvent", "QueuedMessage", "__version__"]

if TYPE_CHECKING:
    from leveret.broker.engine.operations.looking_back import HistoryEvent
    from leveret.broker.testing.embedded import Broker
    from leveret.broker.testing.inspection import QueuedMessage
else:

    def __getattr__(name: str) -> object:
        """Import the embedded broker on first use: the command and the plugin pass through here."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from leveret.broker.testing import embedded

        return getattr(embedded, name)
