"""STOMP connections, which work on the same queues and exchanges as any other."""
