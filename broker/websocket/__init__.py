"""WebSocket, as a layer between a socket and a connection of any protocol."""
