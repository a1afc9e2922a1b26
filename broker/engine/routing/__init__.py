"""Exchanges and bindings: from a message's address to its queues. Start at `routes.py`."""
