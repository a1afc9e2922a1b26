"""What work costs, in units of about half a microsecond, and how much of it fits in a turn.

Whatever grows with a client's input is charged to `Scheduler.budget` where it is done.
"""

from typing import Final

TURN_BUDGET: Final = 4096
"""For each of timers, jobs and tasks."""
READ_ALLOWANCE: Final = 2048
"""For the input of one connection."""
ALL_READS: Final = 16384
"""For the new input of all connections, and as much again for what they had left in hand."""
LEAST_ALLOWANCE: Final = 32
ALLOWANCE_PER_WRITE: Final = 96

# A delivery, an acknowledgement, and each queue that a message reaches cost one.
AMQP10_FLOW: Final = 4
AMQP10_MESSAGE: Final = 3
CANCEL: Final = 32
COLD_QUEUE: Final = 3
"""More for each queue, if a message reaches too many for them to be in the processor's cache."""
DEAD_LETTER: Final = 32
DEDUPLICATION: Final = 8
DEFINITION: Final = 24
"""Adding, changing or removing a queue, an exchange or a binding."""
DELAYED_MESSAGE: Final = 8
EVENT: Final = 32
LINK_ERROR: Final = 2048
"""What failed may have done much, and been charged for none of it."""
METHOD: Final = 24
MOVED_MESSAGE: Final = 8
MQTT_PACKET: Final = 1
PACKET_ID: Final = 6
PATTERN: Final = 4
RETAINED: Final = 16
RETRY: Final = 2
SOCKET_WRITE: Final = 12
STOMP_FRAME: Final = 3
STREAM_DELIVERY: Final = 4
TASK: Final = 4
TIMER: Final = 8
WEBSOCKET_FRAME: Final = 24

AMQP10_BYTES_PER_UNIT: Final = 32
"""Of all but the body."""
COPIED_BYTES_PER_UNIT: Final = 1024
EVENT_BYTES_PER_UNIT: Final = 128
MQTT_BYTES_PER_UNIT: Final = 4
"""Of properties and topic filters."""
PARSED_BYTES_PER_UNIT: Final = 16
SOCKET_BYTES_PER_UNIT: Final = 256
ROUTING_STEPS_PER_UNIT: Final = 8
