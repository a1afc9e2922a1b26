"""AMQP 0-9-1 on the wire: frames and methods in, and bytes out."""
