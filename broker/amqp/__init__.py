"""AMQP 0-9-1: frames in, calls to the hub and the engine, frames out. Start at `connection.py`."""
