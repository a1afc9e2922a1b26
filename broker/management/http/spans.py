"""The spans of time that a request asks for, with RabbitMQ's `lengths_age` and the like."""

from collections.abc import Mapping

import msgspec

from leveret.broker.management.http.replies import bad_request
from leveret.broker.management.monitoring.past import KINDS, Span

_MOST_STEPS = 500
_LONGEST_S = 10**9


def spans_in(query: Mapping[str, str]) -> dict[str, Span]:
    """By kind. As in RabbitMQ, an age without its increment asks for nothing."""
    given = {kind: (query.get(f"{kind}_age"), query.get(f"{kind}_incr")) for kind in KINDS}
    return {kind: _span(kind, pair) for kind, pair in given.items() if all(pair)}


def _span(kind: str, pair: tuple[str | None, str | None]) -> Span:
    try:
        age_s, step_s = msgspec.convert(pair, tuple[int, int], strict=False)
    except msgspec.ValidationError:
        age_s = step_s = 0
    if not (0 < age_s <= _LONGEST_S and 0 < step_s <= _LONGEST_S) or age_s // step_s > _MOST_STEPS:
        raise bad_request(
            f"{kind}_age and {kind}_incr must be whole numbers of seconds above zero, "
            f"and the age at most {_MOST_STEPS} times the increment"
        )
    return Span(age_s * 1000, step_s * 1000)
