"""What a queue's arguments and policies come to."""

import math
from typing import Final, final

from leveret.broker.engine.arguments.rules import (
    QUORUM,
    STREAM,
    UNSET,
    age_ms,
    limit,
    number,
    queue_type,
    text,
)
from leveret.broker.engine.core.timers import NEVER
from leveret.broker.engine.messages.delay_header import MAX_DELAY_MS
from leveret.protocol.content.properties import has_priority
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import NO_TTL, Message

_QUORUM_MAX_PRIORITY: Final = 31
_QUORUM_DEFAULT_PRIORITY: Final = 4
_CACHE_TTL_MS: Final = 3_600_000


@final
class QueueOptions:
    """Checked arguments, in the form that a queue consults for each message."""

    def __init__(self, arguments: Table) -> None:
        overflow = arguments.get("x-overflow", "drop-head")
        self.is_quorum = queue_type(arguments) == QUORUM
        self.is_stream = queue_type(arguments) == STREAM
        self.is_classic = not (self.is_quorum or self.is_stream)
        if self.is_quorum and overflow == "reject-publish-dlx":
            overflow = "drop-head"  # RabbitMQ accepts it for a quorum queue, and falls back.
        max_age = text(arguments, "x-max-age")
        self.ttl_ms = age_ms(max_age) if max_age else number(arguments, "x-message-ttl")
        self.expires_ms = number(arguments, "x-expires")
        self.max_length = number(arguments, "x-max-length")
        self.max_bytes = number(arguments, "x-max-length-bytes")
        is_limited = self.max_length != UNSET or self.max_bytes != UNSET
        self.drops_head = is_limited and overflow == "drop-head"
        self.rejects_publish = is_limited and overflow != "drop-head"
        self.dead_letters_rejected = overflow == "reject-publish-dlx"
        self.dead_letter_exchange = text(arguments, "x-dead-letter-exchange")
        self.dead_letter_key = text(arguments, "x-dead-letter-routing-key")
        self.at_least_once = arguments.get("x-dead-letter-strategy") == "at-least-once"
        self.max_priority = number(arguments, "x-max-priority", 0)
        self.default_priority = 0
        if self.is_quorum:
            self.max_priority = _QUORUM_MAX_PRIORITY
            self.default_priority = _QUORUM_DEFAULT_PRIORITY
        self.retry_delay_ms = number(arguments, "x-retry-delay")
        self.retry_multiplier = float(str(arguments.get("x-retry-multiplier", 1)))
        self.retry_max_delay_ms = number(arguments, "x-retry-max-delay", MAX_DELAY_MS)
        self.counts_failures = self.is_quorum or self.retry_delay_ms != UNSET
        self.delivery_limit = (
            limit(arguments, "x-delivery-limit") if self.counts_failures else UNSET
        )
        self.deduplicates = arguments.get("x-message-deduplication") is True
        self.cache_ttl_ms = number(arguments, "x-cache-ttl", _CACHE_TTL_MS)
        self.cache_size = number(arguments, "x-cache-size", NEVER)
        self.sets_window = "x-cache-ttl" in arguments or "x-cache-size" in arguments
        self.single_active = arguments.get("x-single-active-consumer") is True
        self.consumer_timeout_ms = limit(arguments, "x-consumer-timeout")

    def rank(self, message: Message) -> int:
        """The priority that a message has in this queue."""
        if self.default_priority and not has_priority(message.properties):
            return self.default_priority
        return min(message.priority, self.max_priority)

    def deadline_ms(self, time_ms: int, ttl_ms: int, queue_ttl_ms: int) -> int:
        """When a message expires that came at this time, given its own TTL and the queue's then."""
        if ttl_ms == NO_TTL or self.is_stream or 0 <= queue_ttl_ms < ttl_ms:
            ttl_ms = queue_ttl_ms
        return NEVER if ttl_ms < 0 else time_ms + ttl_ms

    def retry_delay_after(self, failures: int) -> int:
        if (failures - 1) * math.log2(self.retry_multiplier) > 64:  # Far past any maximum.
            return self.retry_max_delay_ms
        delay_ms = self.retry_delay_ms * math.pow(self.retry_multiplier, failures - 1)
        return min(round(delay_ms), self.retry_max_delay_ms)

    def is_exceeded_by(self, count: int, body_bytes: int) -> bool:
        return 0 <= self.max_length < count or 0 <= self.max_bytes < body_bytes


_PLAIN: Final = QueueOptions({})


def options_for(arguments: Table) -> QueueOptions:
    """Plain queues share theirs, which keeps them in the CPU's cache however many there are."""
    return QueueOptions(arguments) if arguments else _PLAIN
