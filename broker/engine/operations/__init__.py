"""All that a client or an operator can do to the engine. Start at `session.py`."""
