"""The arguments of queues and exchanges: which are known, what they may be, and what they mean.

As in RabbitMQ, an unknown argument is kept and ignored, and a redeclare compares only known ones.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Final, NamedTuple

from leveret.broker.engine.arguments.queue_types import CLASSIC, QUORUM, STREAM, queue_type
from leveret.broker.engine.messages.delay_header import MAX_DELAY_MS
from leveret.protocol.content.errors import ChannelError, precondition_failed
from leveret.protocol.content.properties import MAX_TTL_MS
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes
from leveret.protocol.content.tables import Table

UNSET: Final = -1

_ABSENT: Final = object()
_MAX_INTEGER: Final = 2**63 - 1
_AGE: Final = re.compile(r"0{0,9}[1-9][0-9]{0,9}[YMDhms]")
_AGE_UNIT_SECONDS: Final = {
    "Y": 365 * 86400,
    "M": 30 * 86400,
    "D": 86400,
    "h": 3600,
    "m": 60,
    "s": 1,
}


class Rule(NamedTuple):
    expected: str
    allows: Callable[[object], bool]
    queue_types: tuple[str, ...] = (CLASSIC, QUORUM, STREAM)
    compared_for: tuple[str, ...] = (CLASSIC, QUORUM, STREAM)
    """The types whose redeclare must repeat the value."""

    def only(self, *queue_types: str) -> "Rule":
        return Rule(self.expected, self.allows, queue_types, queue_types)

    def compared(self, *queue_types: str) -> "Rule":
        return Rule(self.expected, self.allows, self.queue_types, queue_types)


def integer(low: int, high: int = _MAX_INTEGER) -> Rule:
    def allows(value: object) -> bool:
        return isinstance(value, int) and not isinstance(value, bool) and low <= value <= high

    bounds = f"of at least {low}" if high == _MAX_INTEGER else f"from {low} to {high}"
    return Rule(f"an integer {bounds}", allows)


def one_of(*choices: str) -> Rule:
    return Rule("one of " + ", ".join(choices), lambda value: value in choices)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(to_bytes(value)) <= MAX_SHORT_BYTES


def _is_age(value: object) -> bool:
    return isinstance(value, str) and _AGE.fullmatch(value) is not None


def age_ms(age: str) -> int:
    return int(age[:-1]) * _AGE_UNIT_SECONDS[age[-1]] * 1000


def _is_multiplier(value: object) -> bool:
    is_number = isinstance(value, (int, float, Decimal)) and not isinstance(value, bool)
    return is_number and 1 <= float(str(value)) <= 1000


AGE: Final = Rule("a number and one of Y, M, D, h, m, s", _is_age)
NAME: Final = Rule(f"a string of at most {MAX_SHORT_BYTES} bytes", _is_name)
STRING: Final = Rule("a string", lambda value: isinstance(value, str))
BOOLEAN: Final = Rule("a boolean", lambda value: isinstance(value, bool))
_LOCATOR: Final = one_of("client-local", "balanced", "random", "least-leaders", "min-masters")
_ANYTHING: Final = Rule("anything", lambda _: True)

QUEUE_RULES: Final = {
    "x-queue-type": one_of(CLASSIC, QUORUM, STREAM),
    "x-expires": integer(1, MAX_TTL_MS).only(CLASSIC, QUORUM),
    "x-message-ttl": integer(0, MAX_TTL_MS).only(CLASSIC, QUORUM),
    "x-dead-letter-exchange": STRING.only(CLASSIC, QUORUM),
    "x-dead-letter-routing-key": NAME.only(CLASSIC, QUORUM),
    "x-dead-letter-strategy": one_of("at-most-once", "at-least-once").only(QUORUM),
    "x-max-length": integer(0).only(CLASSIC, QUORUM),
    "x-max-length-bytes": integer(0),
    "x-overflow": one_of("drop-head", "reject-publish", "reject-publish-dlx").only(CLASSIC, QUORUM),
    "x-max-priority": integer(0, 255).only(CLASSIC),
    "x-single-active-consumer": BOOLEAN.only(CLASSIC, QUORUM),
    "x-delivery-limit": integer(-1).only(CLASSIC, QUORUM).compared(QUORUM),
    "x-consumer-timeout": integer(0).compared(),
    "x-max-age": AGE.only(STREAM),
    "x-retry-delay": integer(0, MAX_DELAY_MS).only(CLASSIC, QUORUM),
    "x-retry-multiplier": Rule("a number from 1 to 1000", _is_multiplier).only(CLASSIC, QUORUM),
    "x-retry-max-delay": integer(0, MAX_DELAY_MS).only(CLASSIC, QUORUM),
    "x-delayed-retry-type": one_of("all", "failed", "returned", "disabled").only(QUORUM).compared(),
    "x-delayed-retry-min": integer(1, MAX_DELAY_MS).only(QUORUM).compared(),
    "x-delayed-retry-max": integer(1, MAX_DELAY_MS).only(QUORUM).compared(),
    "x-message-deduplication": BOOLEAN,
    "x-cache-ttl": integer(1, MAX_TTL_MS),
    "x-cache-size": integer(1, 100_000_000),
    "x-history-age": AGE.only(CLASSIC, QUORUM),
    "x-history-bytes": integer(1).only(CLASSIC, QUORUM),
    # These tune RabbitMQ's storage and placement, and mean nothing here.
    "x-queue-mode": one_of("default", "lazy").only(CLASSIC),
    "x-queue-version": integer(1, 2).only(CLASSIC),
    "x-max-in-memory-length": integer(0).only(QUORUM),
    "x-max-in-memory-bytes": integer(0).only(QUORUM),
    "x-quorum-initial-group-size": integer(1).only(QUORUM),
    "x-initial-cluster-size": integer(1).only(STREAM),
    "x-stream-max-segment-size-bytes": integer(0).only(STREAM),
    "x-queue-leader-locator": _LOCATOR.compared(QUORUM, STREAM),
}
_UNCHECKED: Final = ("x-delivery-limit", "x-consumer-timeout")
"""RabbitMQ lets a client give these any value. One that is not a count has no effect."""
EXCHANGE_RULES: Final = {"alternate-exchange": STRING}
CONSUMER_RULES: Final = {
    "x-priority": integer(-_MAX_INTEGER - 1),
    # A stream checks these as it reads them.
    "x-stream-offset": _ANYTHING.only(STREAM),
    "x-stream-filter": _ANYTHING.only(STREAM),
    "x-stream-match-unfiltered": _ANYTHING.only(STREAM),
}


def invalid_argument(name: str, subject: str, problem: str) -> ChannelError:
    return precondition_failed(f"invalid arg '{name}' for {subject}: {problem}")


def check_arguments(rules: dict[str, Rule], arguments: Table, subject: str) -> None:
    for name, value in arguments.items():
        if name in rules and name not in _UNCHECKED and not rules[name].allows(value):
            problem = f"expected {rules[name].expected}, got {_show(value)}"
            raise invalid_argument(name, subject, problem)


def _check_for_type(rules: dict[str, Rule], arguments: Table, kind: str, subject: str) -> None:
    check_arguments(rules, arguments, subject)
    for name in arguments:
        if name in rules and kind not in rules[name].queue_types:
            raise invalid_argument(name, subject, f"a {kind} queue does not take it")


def check_consumer_arguments(arguments: Table, kind: str, subject: str) -> None:
    _check_for_type(CONSUMER_RULES, arguments, kind, subject)


def check_queue_arguments(arguments: Table, subject: str) -> None:
    kind = queue_type(arguments)
    _check_for_type(QUEUE_RULES, arguments, kind, subject)
    if kind == CLASSIC and "x-delivery-limit" in arguments:
        if "x-retry-delay" not in arguments:
            problem = "a classic queue takes it only with x-retry-delay"
            raise invalid_argument("x-delivery-limit", subject, problem)
        if not QUEUE_RULES["x-delivery-limit"].allows(arguments["x-delivery-limit"]):
            raise invalid_argument("x-delivery-limit", subject, "expected an integer")
    if "x-dead-letter-routing-key" in arguments and "x-dead-letter-exchange" not in arguments:
        problem = "routing_key_but_no_dlx_defined"
        raise invalid_argument("x-dead-letter-routing-key", subject, problem)


def check_equivalent(name: str, received: object, current: object, subject: str) -> None:
    if received != current or type(received) is not type(current):  # To Python, 1 == 1.0 == True.
        raise precondition_failed(
            f"inequivalent arg '{name}' for {subject}: "
            f"received {_show(received)} but current is {_show(current)}"
        )


def check_same_argument(name: str, received: Table, current: Table, subject: str) -> None:
    check_equivalent(name, received.get(name, _ABSENT), current.get(name, _ABSENT), subject)


def check_same_queue_arguments(received: Table, current: Table, subject: str) -> None:
    kind = queue_type(current)
    check_equivalent("x-queue-type", queue_type(received), kind, subject)
    for name, rule in QUEUE_RULES.items():
        if name != "x-queue-type" and kind in rule.compared_for:
            check_same_argument(name, received, current, subject)


def _show(value: object) -> str:
    if value is _ABSENT:
        return "none"
    if value is None:
        return "void"
    return f"'{str(value).lower()}'" if isinstance(value, bool) else f"'{value}'"


def number(arguments: Table, name: str, default: int = UNSET) -> int:
    value = arguments.get(name)
    return value if isinstance(value, int) and not isinstance(value, bool) else default


def limit(arguments: Table, name: str) -> int:
    """An unchecked argument's value, or UNSET if that is not a count."""
    return max(UNSET, number(arguments, name))


def text(arguments: Table, name: str) -> str | None:
    value = arguments.get(name)
    return value if isinstance(value, str) else None
