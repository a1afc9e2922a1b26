from decimal import Decimal

import pytest

from leveret.broker.engine.messages.filters import MessageFilter
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.protocol.content.tables import Timestamp
from leveret.storage.formats.message import Message

HEADERS = {
    "order": 4711,
    "price": Decimal("9.50"),
    "rush": True,
    "raw": b"\xffbytes",
    "at": Timestamp(1700000000),
    "tags": ["red", 7],
    "nested": {"city": "Zürich"},
    "x-death": [{"queue": "work", "reason": "rejected"}, {"queue": "old", "reason": "expired"}],
}


def order():
    properties = Properties()
    given = {"headers": HEADERS, "message_id": "m-1", "correlation_id": "c-1", "app_id": "shop"}
    for name, value in given.items():
        properties.put(name, value)
    return Message(make_address("", "key"), properties.encode(), b"\x00two caf\xc3\xa9s", 1000)


@pytest.mark.parametrize(
    "conditions",
    [
        *[{"contains": text} for text in ("café", "m-1", "c-1", "471", "9.5", "true", "Zür")],
        *[{"contains": text} for text in ("nested", "bytes", "17000")],
        {"message_id": "m-1", "correlation_id": "c-1"},
        {"headers": {"order": "4711", "rush": "true", "price": "9.50", "tags": "7"}},
        {"died_in": "work", "reason": "rejected"},
        {"since_ms": 1000, "until_ms": 1001},
    ],
    ids=str,
)
def test_a_message_that_meets_every_condition_matches(conditions):
    assert MessageFilter(**conditions).matches(order())
    assert not MessageFilter(**conditions).is_empty()


@pytest.mark.parametrize(
    "conditions",
    [
        *[{"contains": text} for text in ("CAFÉ", "shop", "4712", "false", "S")],
        {"message_id": "m-"},
        {"message_id": "c-1"},
        {"message_id": "m-1", "correlation_id": "m-1"},
        {"headers": {"order": "471"}},
        {"headers": {"city": "Zürich"}},
        {"headers": {"red": "null"}},
        {"died_in": "old"},
        {"died_in": "work", "reason": "expired"},
        {"since_ms": 1001},
        {"until_ms": 1000},
    ],
    ids=str,
)
def test_a_message_that_misses_a_condition_does_not_match(conditions):
    assert not MessageFilter(**conditions).matches(order())


def test_no_conditions_match_everything():
    assert MessageFilter().is_empty()
    assert MessageFilter().matches(order())
