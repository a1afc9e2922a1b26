"""What went wrong lately, for whoever asks why a message did not arrive."""

from typing import Final, final

KEPT: Final = 20
"""How many of each kind are remembered."""


@final
class Unrouted:
    """A publish that reached no queue. Its body is not kept, since that may be large."""

    def __init__(self, time_ms: int, address: bytes, body_bytes: int, *, returned: bool) -> None:
        self.time_ms = time_ms
        self.address = address
        self.body_bytes = body_bytes
        self.returned = returned
        self.properties = b""
        """Empty if there was no room for them."""
        self.blind_keys = b""

    def kept_bytes(self) -> int:
        return len(self.properties) + len(self.blind_keys)


@final
class ProtocolError:
    """Why the broker closed a channel, or a connection if `channel` is 0."""

    def __init__(self, time_ms: int, peer: str, channel: int, text: str) -> None:
        self.time_ms = time_ms
        self.peer = peer
        self.channel = channel
        self.text = text
