"""AMQP 1.0: frames in, calls to the hub and the engine, frames out. Start at `connection.py`.

The hub's word for one of this protocol's sessions is a channel. `Session` is the engine's.
"""
