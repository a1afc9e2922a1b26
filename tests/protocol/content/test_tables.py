from decimal import Decimal

import pytest
from hypothesis import given

from leveret.protocol.content.errors import ChannelError, ConnectionFault
from leveret.protocol.content.tables import Timestamp, decode_table, encode_table, split_table
from support import amqp_wire as wire
from support.wire_strategies import fields, quick, tables


def meaning(field):
    match field:
        case ("F", table):
            return {name: meaning(item) for name, item in table.items()}
        case ("A", items):
            return [meaning(item) for item in items]
        case ("D", (places, digits)):
            return Decimal(digits).scaleb(-places)
        case ("T", instant):
            return Timestamp(instant)
    return field.value


def entries(table):
    return wire.encode("table", table)[4:]


@quick
@given(tables)
def test_every_type_decodes_to_its_value_and_survives_a_round_trip(table):
    decoded = decode_table(entries(table))
    assert decoded == meaning(wire.Field("F", table))
    assert decode_table(encode_table(decoded)) == decoded


@quick
@given(tables)
def test_split_gives_each_values_own_bytes(table):
    expected = [(name, entries({"": field})[1:]) for name, field in table.items()]
    assert split_table(entries(table)) == expected


@quick
@given(fields)
def test_entry_cut_short_anywhere_is_a_syntax_error(field):
    raw = entries({"key": field})
    for size in range(1, len(raw)):
        with pytest.raises(ConnectionFault, match="SYNTAX_ERROR"):
            decode_table(raw[:size])


@pytest.mark.parametrize("value", [2**63, Decimal(2**31), Timestamp(-1), {1, 2}])
def test_value_that_no_table_can_hold_is_refused(value):
    with pytest.raises(ChannelError, match="field table"):
        encode_table({"key": value})
