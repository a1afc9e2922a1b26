"""The x-delay header, read as RabbitMQ's delayed-message plugin reads it."""

import math
import re
from decimal import Decimal
from typing import Final

from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import Message

NAME: Final = "x-delay"
MAX_DELAY_MS: Final = 366 * 24 * 3600 * 1000
INVALID: Final = -1


def delay_ms(properties: Properties) -> int:
    """Zero if the message is not to wait, or INVALID if the header is no delay that is allowed."""
    value = properties.header(NAME)
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,19}", value):
        value = int(value)
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, (int, float, Decimal)):
        return INVALID
    if value <= 0:
        return 0
    return math.ceil(value) if value <= MAX_DELAY_MS else INVALID


def published_ms(waiting: Message) -> int:
    """In a delayed exchange, a message's time is its due time, and its delay is negated."""
    delay = Properties(waiting.properties).header(NAME)
    return waiting.time_ms - 1 + (delay if isinstance(delay, int) else 0)
