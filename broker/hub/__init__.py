"""What the connections of every protocol share. It has no sockets, and reads no clock.

A protocol extends `ClientConnection`, `ClientChannel` and `ClientConsumer`, and adds only how its
bytes are read and written. `Hub` runs a turn of the whole broker.
"""
