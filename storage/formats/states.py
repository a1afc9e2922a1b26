"""The state of a message's slot: these flags, or none once it is settled."""

from typing import Final

SETTLED: Final = 0
DURABLE: Final = 1
"""The log knows of the message, and must hear of its end."""
READY: Final = 2
OUT: Final = 4
"""Taken from the lane, and yet to be settled or returned."""
SEEN: Final = 8
"""It may have been delivered before."""
DEAD: Final = 16
"""It is out, and will not return."""

RECOVERED: Final = DURABLE | READY | SEEN
_AFTER_RESTART: Final = bytes(RECOVERED if state & DURABLE else SETTLED for state in range(256))


def after_restart(states: bytes) -> bytes:
    """The states that these slots would be recovered with."""
    return states.translate(_AFTER_RESTART)
