"""A message filter and its times, as a query string or a request's body gives them."""

import re
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from leveret.broker.engine.arguments.rules import AGE, age_ms
from leveret.broker.engine.messages.filters import MessageFilter, value_text
from leveret.broker.engine.messages.ids import parse_id
from leveret.broker.engine.queues.selection import READY, RETRYING, Ids, Selection
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.replies import bad_request
from leveret.storage.sizes import NEVER

Time = int | str
"""Milliseconds since 1970, an ISO 8601 time with its zone, or an interval before now."""

IdList = Annotated[list[str], Meta(min_length=1, max_length=10_000)]

HEADER_PREFIX = "header."
_MILLISECONDS = re.compile(r"[0-9]{1,15}")
_EARLIEST_MS = 10**11
"""A smaller number is seconds, a date or a bare interval, and would choose everything."""
_Text = Annotated[str, Meta(min_length=1, max_length=4096)]
_Headers = Annotated[dict[str, str | int | float | bool], Meta(max_length=32)]


class Conditions(Struct, kw_only=True, forbid_unknown_fields=True):
    """One that is misspelt or empty is refused, since it would otherwise choose everything."""

    contains: _Text | None = None
    message_id: _Text | None = None
    correlation_id: _Text | None = None
    headers: _Headers = {}
    died_in: _Text | None = None
    reason: _Text | None = None
    since: Time | None = None
    until: Time | None = None

    def to_filter(self, now_ms: int) -> MessageFilter:
        return MessageFilter(
            contains=self.contains,
            message_id=self.message_id,
            correlation_id=self.correlation_id,
            headers={name: value_text(value) for name, value in self.headers.items()},
            died_in=self.died_in,
            reason=self.reason,
            since_ms=0 if self.since is None else parse_time(self.since, now_ms),
            until_ms=NEVER if self.until is None else parse_time(self.until, now_ms),
        )


class _Query(Conditions, forbid_unknown_fields=False):
    """A query string has other fields too."""


def conditions_in_query(call: Call, *others: type[Struct]) -> Conditions:
    """There, a header is given as `header.NAME=VALUE`. `others` have the route's other fields."""
    known = set(Conditions.__struct_fields__).union(*(each.__struct_fields__ for each in others))
    for name in call.request.query:
        if name not in known and not name.startswith(HEADER_PREFIX):
            raise bad_request(f"invalid query string: unknown parameter '{name[:60]}'")
    conditions = call.query(_Query)
    conditions.headers = {
        name.removeprefix(HEADER_PREFIX): value
        for name, value in call.request.query.items()
        if name.startswith(HEADER_PREFIX)
    }
    return conditions


def selection_to_move(call: Call, ids: list[str] | None, given: Conditions | None) -> Selection:
    """A filter chooses among ready messages. An id may also name one that waits for a retry."""
    if ids is None:
        return Selection([READY], (given or Conditions()).to_filter(call.node.scheduler.now_ms))
    if given is not None:
        raise bad_request("give either ids or a filter, and not both")
    return Selection([READY, RETRYING], ids=Ids(call.node.store, [parse_id(each) for each in ids]))


def parse_time(given: Time, now_ms: int) -> int:
    text = str(given)
    if _MILLISECONDS.fullmatch(text):
        if 0 < int(text) < _EARLIEST_MS:
            raise bad_request(
                f"{text} is not a time: as milliseconds since 1970, it is before 1974; "
                "give an interval its unit, as in 30m, and multiply seconds since 1970 by 1000"
            )
        return int(text)
    if AGE.allows(text):
        return max(0, now_ms - age_ms(text))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise bad_request(
            f"'{text[:60]}' is not a time: expected an interval such as 2h, a time with its zone "
            "such as 2025-06-01T03:00:00Z, or milliseconds since 1970"
        )
    return round(moment.timestamp() * 1000)
