"""`leveret migrate`: taking over from a live RabbitMQ."""

from leveret.broker.cli.migrate.command import migrate

__all__ = ["migrate"]
