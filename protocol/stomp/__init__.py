"""STOMP 1.0 to 1.2 as bytes: frames, destinations, and headers as message properties."""
