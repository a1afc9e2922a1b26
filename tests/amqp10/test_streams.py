"""Offsets and filters."""

import uuid

import pytest
from proton import Described, symbol, timestamp, ulong

from support.amqp10 import composite, message, symbolic
from support.sockless import publish_frames

ID = uuid.UUID(int=1)
MESSAGES = [
    message(b"0", subject="order.new", application={"n": 1, "colour": "red", "urgent": True}),
    message(b"1", subject="order.paid", message_id=ID, application={"n": 2.5, "a b": "it's"}),
    message(b"2", {"x-stream-filter-value": "eu"}, priority=9, subject="&refund_1"),
]


@pytest.fixture
def read(broker, client):
    """The numbers of the messages that these filters pass. The last came by AMQP 0-9-1."""
    address = client.declare("s", queue_type="stream")
    client.put(address, *MESSAGES)
    broker.wait(5000, step_ms=5000)
    broker.connect().write(publish_frames(1, "s", b"3", app_id="till", headers={"n": 3}))

    def run(*filters, start="first", **fields):
        named = {"rabbitmq:stream-offset-spec": start} | dict(filters)
        given = {name: Described(symbol(name), value) for name, value in named.items()}
        found = client.take_all(address, filters=given, **fields)
        assert client.attached.source.filters.keys() == given.keys()
        assert all(each.annotations["x-stream-offset"] == int(each.body) for each in found)
        return "".join(each.body.decode() for each in found)

    return run


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("first", "0123"),
        (symbol("last"), "3"),
        ("next", ""),
        (ulong(2), "23"),
        (timestamp(4000), "3"),
        ("2s", "3"),
    ],
)
def test_a_consumer_starts_where_it_asks(read, start, expected):
    assert read(start=start) == read(start=start, settle_mode=1) == expected


def test_filter_values(read):
    chosen = "rabbitmq:stream-filter", ["eu", "us"]
    assert (read(chosen), read(chosen, ("rabbitmq:stream-match-unfiltered", True))) == ("2", "0123")


@pytest.mark.parametrize(
    ("properties", "application", "expected"),
    [
        ({"subject": "order.new"}, {}, "0"),
        ({"subject": "&p:order."}, {}, "01"),
        ({"subject": "&s:paid", "message-id": ID}, {}, "1"),
        ({"subject": "&&refund_1"}, {}, "2"),
        ({"group-id": "till"}, {"n": 3.0}, "3"),
        ({}, {"n": None}, "013"),
        ({}, {"urgent": 1}, ""),
        ({"subject": "&p:order"}, {"colour": "red"}, "0"),
    ],
)
def test_filters_on_properties(read, properties, application, expected):
    filters = {"properties": symbolic(properties), "application-properties": application}
    assert read(*[(f"amqp:{name}-filter", each) for name, each in filters.items()]) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("n > 1", "13"),
        ("NOT n > 1", "0"),
        ("n IS NULL OR urgent", "02"),
        ("urgent = 1 OR colour < 5", ""),
        ("n * 2 - 1 = 4 OR -n % 2 = -1 AND a.n / 2 > 1.0", "13"),
        ("n / 0 = 1 OR NOT n / 0 = 1", ""),
        ("colour IN ('red', \"blue\") AND n NOT IN (2, 3)", "0"),
        ("[a b] = 'it''s'", "1"),
        ("p.subject LIKE 'o_der.%' AND properties.subject NOT LIKE '%n%w'", "1"),
        ("p.subject LIKE '%!_1' ESCAPE '!'", "2"),
        ("h.priority <> 4", "2"),
        ("p.message_id = 0x00000000000000000000000000000001", "1"),
        ("(UTC() > 5000) AND TRUE", "0123"),
    ],
)
def test_sql_filters(read, expression, expected):
    assert read(("amqp:sql-filter", expression)) == expected


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("amqp:sql-filter", "n >", "unexpected end"),
        ("amqp:sql-filter", "n = 1 and m = 2", "unexpected 'and'"),
        ("amqp:sql-filter", "n = 'open", 'unexpected "\'"'),
        ("amqp:sql-filter", "p.other = 1", "cannot ask for 'p.other'"),
        ("amqp:sql-filter", "(" * 40, "nested at most"),
        ("amqp:sql-filter", "1+" * 200, "at most 200 tokens"),
        ("amqp:sql-filter", "n LIKE 'a!' ESCAPE '!'", "ends with its ESCAPE"),
        ("amqp:sql-filter", " OR ".join([f"n LIKE '{'_' * 99}'"] * 3), "patterns may have"),
        ("amqp:properties-filter", symbolic({"other": 1}), "no property"),
        ("amqp:properties-filter", symbolic({"subject": "&x:"}), "must begin with"),
        ("apache.org:selector-filter:string", "n = 1", "JMS selectors"),
        ("rabbitmq:stream-offset-spec", "soon", "x-stream-offset"),
    ],
)
def test_a_filter_that_cannot_be_kept_to_is_refused(client, name, value, cause):
    filters = symbolic({"f": Described(symbol(name), value)})
    address = client.declare("s", queue_type="stream")
    client.attach(True, composite("source", address=address, filters=filters))
    assert client.error()[0] == "detach"
    assert cause in client.reason


def test_an_unknown_filter_is_left_out_of_the_answer(client):
    filters = {"own": Described(symbol("own"), 1)}
    client.receiver(client.declare("s", queue_type="stream"), filters=filters)
    assert client.attached.source.filters is None


def test_no_pattern_takes_long(client):
    address = client.declare("s", queue_type="stream")
    client.put(address, message(subject="a" * 50_000))
    sql = Described(symbol("amqp:sql-filter"), f"p.subject LIKE '{'%a' * 100}b'")
    filters = {"sql-filter": sql, "rabbitmq:stream-offset-spec": "first"}
    assert client.take_all(address, filters=filters) == []


def test_a_filter_takes_any_message_of_amqp091(broker, client):
    address = client.declare("s", queue_type="stream")
    broker.connect().write(publish_frames(1, "s", headers={"k": "v" * 130_000}))
    sql = Described(symbol("amqp:sql-filter"), "k IS NOT NULL")
    assert client.take_all(address, filters={"sql": sql, "rabbitmq:stream-offset-spec": "first"})
