"""What a queue's arguments and policies come to."""

import math
from typing import Final, final

from leveret.broker.engine.arguments.queue_types import QUEUE_TYPES, queue_type
from leveret.broker.engine.arguments.rules import AGE, UNSET, age_ms, limit, number, text
from leveret.broker.engine.messages.delay_header import MAX_DELAY_MS
from leveret.protocol.content.properties import has_priority
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import NO_TTL, Message
from leveret.storage.sizes import NEVER

_CACHE_TTL_MS: Final = 3_600_000


@final
class QueueOptions:
    """Checked arguments, in the form that a queue consults for each message."""

    def __init__(self, arguments: Table) -> None:
        self.arguments = arguments
        self.type = QUEUE_TYPES[queue_type(arguments)]
        overflow = arguments.get("x-overflow", "drop-head")
        if overflow == "reject-publish-dlx" and not self.type.dead_letters_refused:
            overflow = "drop-head"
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
        self.max_priority = self.type.priorities or number(arguments, "x-max-priority", 0)
        self._default_priority = self.type.default_priority
        self.retry_delay_ms = number(arguments, "x-retry-delay")
        self.retry_multiplier = float(str(arguments.get("x-retry-multiplier", 1)))
        self.retry_max_delay_ms = number(arguments, "x-retry-max-delay", MAX_DELAY_MS)
        self.delayed_retry = _delayed_retry(arguments) if self.type.counts_failures else ""
        """Which requeues wait under RabbitMQ's delayed retry, if that is on."""
        if self.delayed_retry:
            self.retry_delay_ms = min(number(arguments, "x-delayed-retry-min"), MAX_DELAY_MS)
            most_ms = min(number(arguments, "x-delayed-retry-max"), MAX_DELAY_MS)
            self.retry_max_delay_ms = most_ms if most_ms > 0 else self.retry_delay_ms
        self.counts_failures = self.type.counts_failures or self.retry_delay_ms != UNSET
        self.delivery_limit = (
            limit(arguments, "x-delivery-limit") if self.counts_failures else UNSET
        )
        is_unlimited = number(arguments, "x-delivery-limit", 0) < 0
        has_default = self.type.default_delivery_limit != UNSET and self.delivery_limit == UNSET
        self._poison_limit = self.type.default_delivery_limit if has_default else UNSET
        self.requeues_to_back = has_default and is_unlimited
        self.dead_letters_poison = (
            has_default and not is_unlimited and self.dead_letter_exchange is not None
        )
        self.deduplicates = arguments.get("x-message-deduplication") is True
        self.cache_ttl_ms = number(arguments, "x-cache-ttl", _CACHE_TTL_MS)
        self.cache_size = number(arguments, "x-cache-size", NEVER)
        self.sets_window = "x-cache-ttl" in arguments or "x-cache-size" in arguments
        history_age = arguments.get("x-history-age")  # Release 0.1 stored any value of it.
        keeps_history = AGE.allows(history_age) and not self.type.is_log
        self.history_age_ms = age_ms(str(history_age)) if keeps_history else UNSET
        self.history_bytes = max(1, min(number(arguments, "x-history-bytes", NEVER), NEVER))
        self.single_active = arguments.get("x-single-active-consumer") is True
        self.consumer_timeout_ms = limit(arguments, "x-consumer-timeout")

    def allows_get(self) -> bool:
        return not self.single_active or self.type.allows_get_beside_single_active

    def rank(self, message: Message) -> int:
        """The priority that a message has in this queue."""
        if self._default_priority and not has_priority(message.properties):
            return self._default_priority
        return min(message.priority, self.max_priority)

    def deadline_ms(self, time_ms: int, ttl_ms: int, queue_ttl_ms: int) -> int:
        """When a message expires that came at this time, given its own TTL and the queue's then."""
        if ttl_ms == NO_TTL or self.type.is_log or 0 <= queue_ttl_ms < ttl_ms:
            ttl_ms = queue_ttl_ms
        return NEVER if ttl_ms < 0 else time_ms + ttl_ms

    def is_poison(self, failures: int) -> bool:
        """Whether a message has failed too often for a queue that sets no limit of its own."""
        return 0 <= self._poison_limit < failures

    def retry_delay_after(self, failures: int) -> int:
        if self.delayed_retry:
            return min(self.retry_delay_ms * max(1, failures), self.retry_max_delay_ms)
        if (failures - 1) * math.log2(self.retry_multiplier) > 64:  # Far past any maximum.
            return self.retry_max_delay_ms
        delay_ms = self.retry_delay_ms * math.pow(self.retry_multiplier, failures - 1)
        return min(round(delay_ms), self.retry_max_delay_ms)

    def is_exceeded_by(self, count: int, body_bytes: int) -> bool:
        return 0 <= self.max_length < count or 0 <= self.max_bytes < body_bytes


def _delayed_retry(arguments: Table) -> str:
    """It needs a minimum, which a policy may give later. Our own retry delay goes before it."""
    kind = text(arguments, "x-delayed-retry-type") or ""
    has_delay = number(arguments, "x-delayed-retry-min") > 0 and "x-retry-delay" not in arguments
    return kind if has_delay and kind in ("all", "failed", "returned") else ""


_PLAIN: Final = QueueOptions({})


def options_for(arguments: Table) -> QueueOptions:
    """Plain queues share theirs, which keeps them in the CPU's cache however many there are."""
    return QueueOptions(arguments) if arguments else _PLAIN
