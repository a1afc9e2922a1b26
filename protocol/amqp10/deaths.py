"""A dead letter's past, as the header x-death and as the annotation x-opt-deaths.

Clients can write either, so an entry that is not well formed is left out.
"""

from typing import Final

from leveret.protocol.amqp10 import encoding, values
from leveret.protocol.amqp10.fields import read_table
from leveret.protocol.amqp10.values import Values
from leveret.protocol.content.tables import Table, Timestamp, decode_value, encode_table

X_DEATH: Final = b"x-death"
DEATHS: Final = b"x-opt-deaths"

_SHARED: Final = ("count", "reason", "queue", "exchange", "routing-keys")
_MOST: Final = 256


def to_x_death(annotation: Values) -> bytes:
    """The header, as an entry of a table."""
    history: list[object] = []
    if annotation.type in (values.ARRAY, values.LIST):
        items = annotation.items(annotation.type)
        while items.advance() and items.type == values.MAP and len(history) < _MOST:
            given = read_table(items)
            entry = {name: given.get(name) for name in _SHARED} | {"time": given.get("first-time")}
            if "ttl" in given:
                entry["original-expiration"] = str(given["ttl"])
            history.append(entry)
    return encode_table({X_DEATH.decode(): history}) if history else b""


def from_x_death(raw: bytes) -> bytes:
    """The annotation's value. The header has one time, in seconds, which stands for both here."""
    history = decode_value(raw)
    entries = history if isinstance(history, list) else []
    maps = [_death(entry) for entry in entries if isinstance(entry, dict)]
    return encoding.array_of(0xD1, [each for each in maps if each])


def _death(entry: Table) -> bytes:
    count, time, keys = entry.get("count"), entry.get("time"), entry.get("routing-keys")
    if not (isinstance(count, int) and isinstance(time, Timestamp) and isinstance(keys, list)):
        return b""
    when = encoding.timestamp(1000 * time.value)
    fields = {
        "queue": encoding.string(str(entry.get("queue"))),
        "reason": encoding.symbol(str(entry.get("reason"))),
        "count": encoding.ulong(max(0, count)),
        "first-time": when,
        "last-time": when,
        "exchange": encoding.string(str(entry.get("exchange"))),
        "routing-keys": encoding.strings([str(key) for key in keys]),
    }
    ttl = str(entry.get("original-expiration"))
    if ttl.isascii() and ttl.isdigit() and len(ttl) < 20:
        fields["ttl"] = encoding.uint(min(int(ttl), 0xFFFF_FFFF))
    entries = [(encoding.symbol(name), value) for name, value in fields.items()]
    return encoding.map_of([part for each in entries for part in each])
