"""What work costs, in units of about one delivery, and how much of it fits in a turn."""

from typing import Final

TURN_BUDGET: Final = 4096
"""For each of timers, jobs, tasks and reads."""
READ_ALLOWANCE: Final = 2048
"""For the input of one connection."""

DEAD_LETTER: Final = 32
DELAYED_MESSAGE: Final = 8
METHOD: Final = 16
MOVED_MESSAGE: Final = 8
RETRY: Final = 2
STREAM_DELIVERY: Final = 4
TIMER: Final = 8

MOVED_BYTES_PER_UNIT: Final = 1024
SOCKET_BYTES_PER_UNIT: Final = 256
