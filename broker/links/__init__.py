"""Shovels and federation: messages carried from one broker to another over plain AMQP."""
